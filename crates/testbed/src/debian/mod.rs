//! Whole Debian hosts, with their stock units, dbus and real cloud-init, which install our real deb.
//!
//! Tests that use them live in `tests/suite/hosts`, since `scripts/run-suite` packs the deb only for that module.

mod boot;
mod disk;
mod examples;
mod package;
mod slots;

pub use boot::DebianBoot;
pub use disk::{Debian, Release};
pub use examples::Example;
pub use package::Package;
