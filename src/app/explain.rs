//! `explain`: why did the stack's last failed operation fail? It runs anywhere, and only reads.

use aws::signal::region_of_arn;
use aws::{Api, AwsError, AwsSettings};
use base::explanation::Conclusion;
use tracing::level_filters::LevelFilter;

use super::interrupt::{INTERRUPTED, Interrupt};
use super::{console, exit, log};
use crate::cli::explain::ExplainOptions;
use crate::diagnose;
use crate::report::{explanation_as_json, explanation_as_text};

pub async fn main(options: &ExplainOptions) -> u8 {
    log::start_at(LevelFilter::ERROR, options.verbose);
    let code = Interrupt::listen().or(explain(options)).await;
    code.unwrap_or_else(|| {
        console::error(INTERRUPTED);
        exit::UNKNOWN
    })
}

async fn explain(options: &ExplainOptions) -> u8 {
    let region = options.region.as_deref().or(region_of_arn(&options.stack));
    let api = Api::new(AwsSettings {
        region: region.map(String::from),
        profile: options.profile.clone(),
        ..AwsSettings::from_environment()
    });
    if let Err(error) = check_settings(&api).await {
        console::error(&error.to_string());
        return exit::USAGE;
    }
    let explanation = diagnose::explain(&api, &options.stack, options.failure_tag.as_deref()).await;
    console::print(&if options.is_json {
        explanation_as_json(&explanation)
    } else {
        explanation_as_text(&explanation, console::stdout_style())
    });
    match explanation.conclusion() {
        Conclusion::Explained | Conclusion::NothingFailed => exit::YES,
        Conclusion::Unknown => exit::UNKNOWN,
    }
}

/// Away from an instance, a metadata service that does not answer only means that no region is set.
async fn check_settings(api: &Api) -> Result<(), AwsError> {
    api.require_profile().await?;
    match api.region().await {
        Err(AwsError::MetadataDown { .. }) => Err(AwsError::Setup(
            "cannot tell the region; give --region".into(),
        )),
        region => region.map(drop),
    }
}
