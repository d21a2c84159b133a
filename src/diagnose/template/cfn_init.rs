//! Whether the helper scripts are there, and whether cfn-init finds what it is told to carry out.

use base::text::nearest;
use template::boot::{Boot, Call, CallKind};
use template::cfn_init::{InitError, InitOptions, configs};
use template::document::Document;
use template::resources::{Resource, Resources};
use template::script::program_name;
use template::text::{Source, Text};

use super::agent::PLACEHOLDER;
use super::findings::Findings;
use super::reader::{check_helper_region, check_stack};
use super::rules::Rule;
use super::signal::is_own_stack;

/// Parts of the names in Systems Manager of images that do not have the helper scripts.
const IMAGES_WITHOUT_HELPERS: [(&str, &str); 2] = [
    ("/aws/service/canonical/", "Ubuntu"),
    ("/aws/service/debian/", "Debian"),
];

/// False if a call of cfn-init is sure to fail.
pub fn judge(boot: &Boot, resources: &Resources, findings: &mut Findings) -> bool {
    let calls = boot.calls.iter().filter(|call| call.kind == CallKind::Init);
    let failing = calls.filter(|call| !judge_call(call, resources, findings));
    failing.count() == 0
}

fn judge_call(call: &Call, resources: &Resources, findings: &mut Findings) -> bool {
    let (options, line) = (InitOptions::read(&call.words), call.line);
    let filled = |text: &Text| text.fill(|it| resources.stand_in(it).unwrap_or(PLACEHOLDER.into()));
    let has_unknown_word = (call.words.iter().skip(1).zip(&call.words)).any(|(word, previous)| {
        word.leading_unknown().is_some() && !previous.as_str().starts_with('-')
    });
    // The metadata may come from a file, and an unknown word may be any option.
    let (Some(stack), Some(name), false) = (&options.stack, &options.resource, has_unknown_word)
    else {
        return true;
    };
    if !options.has_endpoint {
        let region = options.region.as_ref().map(filled);
        check_helper_region("cfn-init", region.as_deref(), line, resources, findings);
    }
    let (stack, Ok(name)) = (filled(stack), name.known()) else {
        return true;
    };
    let with_metadata = || {
        let all = resources.all.iter();
        all.filter(|it| it.body.at("Metadata/AWS::CloudFormation::Init").is_some())
            .map(|it| it.name.as_str())
    };
    let other_resource = || {
        let meant = nearest(name, with_metadata()).or_else(|| {
            with_metadata()
                .next()
                .filter(|_| with_metadata().count() == 1)
        });
        meant.map(|meant| format!("give --resource {meant}"))
    };
    let Some(resource) = resources.named(name) else {
        if is_own_stack(&stack, resources) {
            let mut fault = Rule::CFN_INIT.fault(format!(
                "cfn-init reads the resource {name}, which the stack does not have, and so fails"
            ));
            fault.fix = other_resource();
            findings.add(line, fault);
        }
        return !is_own_stack(&stack, resources);
    };
    check_stack(&stack, resource, line, resources, findings);
    let (line, text, fix) = match configs(resource, &options) {
        Ok(_) | Err(InitError::Unknown(_)) => return true,
        Err(InitError::NoMetadata) => (
            line,
            format!(
                "cfn-init reads {name}, which has no AWS::CloudFormation::Init in its Metadata, and so sets nothing up"
            ),
            other_resource().or(Some("add the metadata, or remove this line".into())),
        ),
        Err(InitError::NoConfigSet(set, sets)) => (
            line,
            format!("{name} has no config set {set}, so cfn-init fails"),
            Some(if sets.is_empty() {
                "add it under configSets, or leave out -c".into()
            } else {
                format!("give -c one of: {}", sets.join(", "))
            }),
        ),
        Err(InitError::NoConfig { line, name: config }) => (
            line,
            format!(
                "a config set of {name} lists the config {config}, which is not there, so cfn-init fails"
            ),
            None,
        ),
        Err(InitError::Circular) => (
            line,
            format!("a config set of {name} includes itself, so cfn-init fails"),
            None,
        ),
    };
    let mut fault = Rule::CFN_INIT.fault(text);
    fault.fix = fix;
    findings.add(line, fault);
    false
}

/// False if the image is known to lack a helper script that the boot runs and does not install.
pub fn has_helper_scripts(
    owner: &Resource,
    boot: &Boot,
    document: &Document,
    resources: &Resources,
    findings: &mut Findings,
) -> bool {
    let system = || {
        let name = match resources
            .launch_setting(owner, "ImageId")?
            .text()?
            .sole_unknown()?
        {
            Source::DynamicReference(name) => name,
            source => document
                .section("Parameters")?
                .get(source.name()?)?
                .get("Default")?
                .text()?,
        };
        IMAGES_WITHOUT_HELPERS
            .iter()
            .find(|(part, _)| name.contains(part))
    };
    let helper = |call: &Call| {
        let program = program_name(call.words.first()?.as_str());
        // A script may try cfn-signal first, and then another way.
        let has_fallback = program == "cfn-signal" && call.is_tested;
        ["cfn-signal", "cfn-init"]
            .into_iter()
            .find(|it| *it == program && !call.is_linked && !has_fallback)
            .zip(Some(call.line))
    };
    let may_install = boot.installs_helper_scripts || boot.runs_unseen_code;
    let (Some((program, line)), false) = (boot.calls.iter().find_map(helper), may_install) else {
        return true;
    };
    let Some((_, system)) = system() else {
        return true;
    };
    let text = format!("{system}'s images have no {program}, and nothing here installs it");
    let fix = "install aws-cfn-bootstrap before this line";
    findings.add(line, Rule::HELPER_SCRIPTS.warning(text).fix(fix));
    false
}
