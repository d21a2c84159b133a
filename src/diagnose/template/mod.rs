//! Whether a template's resources will hear the signals that they wait for, and whether its
//! updates spare etcd. Pure: the caller brings the text.
//!
//! `reader` finds the signals in what each instance runs at boot. `judge` and `receivers` take them
//! through the rules, which are listed in `rules` and live in the other modules.

mod agent;
mod call;
mod cfn_init;
mod counts;
mod findings;
mod flow;
mod judge;
mod placeholders;
mod quorum;
mod reader;
mod receivers;
mod role;
mod rules;
mod setup;
mod signal;
mod targets;
mod update_policy;
mod waits;

pub(crate) use agent::Image;
pub(crate) use judge::{Instance, TemplateFile, judge_file, judge_on_instance};
pub(crate) use rules::Rule;
pub(crate) use waits::hook_outlasts;

/// Takes any text through the whole check, for the fuzzer. Returns the number of findings.
pub fn judge_text(text: &str) -> usize {
    let parameters = template::evaluate::Parameters {
        use_defaults: true,
        ..Default::default()
    };
    template::document::Document::parse(text).map_or(0, |document| {
        let file = TemplateFile {
            name: "template",
            document: &document,
            parameters: &parameters,
            only: None,
            image: &Image::default(),
        };
        judge_file(&file).len()
    })
}
