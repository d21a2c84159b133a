//! Environment variables.

/// A variable's value. Templates often set one to the empty string, which counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether a variable is `true`, as AWS's switches are written.
pub fn switch(name: &str) -> bool {
    variable(name).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}
