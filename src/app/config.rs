//! `config`: the merged configuration, with each value's source.

use base::Format;
use base::text::printable;

use super::loaded::Loaded;
use super::{console, exit};
use crate::cli::native::CommandLine;

pub async fn main(request: &CommandLine) -> u8 {
    let loaded = Loaded::first(request).await;
    loaded
        .warnings
        .iter()
        .for_each(|warning| console::complain(&format!("warning: {}", printable(warning))));
    if let Err(errors) = loaded.plan(request) {
        return exit::with_errors(request, &errors);
    }
    let (settings, _) = loaded.settings(request);
    match request.format {
        Format::Text => exit::with_text(request, &settings.as_toml(), exit::YES),
        Format::Json => exit::with_text(request, &settings.as_json(), exit::YES),
        Format::Nagios | Format::Prometheus => {
            exit::with_errors(request, &["`config` prints text or json"])
        }
    }
}
