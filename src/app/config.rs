//! `config`: the merged configuration, with each value's source.

use base::Format;
use base::text::printable;

use super::loaded::Loaded;
use super::{console, exit};
use crate::cli::native::CommandLine;

pub async fn main(command_line: &CommandLine) -> u8 {
    let loaded = Loaded::first(command_line).await;
    loaded
        .warnings
        .iter()
        .for_each(|warning| console::complain(&format!("warning: {}", printable(warning))));
    if let Err(errors) = loaded.plan(command_line) {
        return exit::with_errors(command_line, &errors);
    }
    let (settings, _) = loaded.settings(command_line);
    match command_line.format {
        Format::Text => exit::with_text(command_line, &settings.as_toml(), exit::YES),
        Format::Json => exit::with_text(command_line, &settings.as_json(), exit::YES),
        Format::Nagios | Format::Prometheus => {
            exit::with_errors(command_line, &["`config` prints text or json"])
        }
    }
}
