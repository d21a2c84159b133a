//! What each release offered still works. `tests/cases/0.1.0` and `0.2.0` hold what each added, taken from
//! its binary and its manual.
//!
//! These tests pass on 0.2.0 too: `CFN_READY_BIN=OLD_BINARY scripts/run-suite compatibility --skip upgrade`.
//! Add to them; change none.

mod flags;
mod outputs;
mod upgrade;
mod variables;
