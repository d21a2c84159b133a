//! What a panic does.

use std::io::Write;

use base::text::printable;

/// Makes a panic on any thread print its message and place, and abort the process. A unit can tell
/// an abort from a verdict, and start the program again.
pub fn abort_with_message() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string);
        let line = format!(
            "cfn-ready {} panicked at {}: {}",
            env!("CARGO_PKG_VERSION"),
            place.unwrap_or_default(),
            panic.payload_as_str().unwrap_or_default()
        );
        // Not through the console's thread, which may be the one that has panicked.
        let _ = writeln!(std::io::stderr(), "error: {}", printable(&line));
        std::process::abort();
    }));
}
