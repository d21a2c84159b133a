//! Finds the signals in a boot, and reports the command lines that cannot work.

use std::collections::HashSet;
use std::rc::Rc;

use aws::signal::{HandleSpec, TargetSpec};
use template::boot::{Boot, Call, CallKind};
use template::resources::{HANDLE_URL, Resource, Resources, THIS_REGION, THIS_STACK};
use template::script::{Budget, program_name};
use template::text::{Source, Text};

use super::agent::{self, Agent, Image, PLACEHOLDER};
use super::call::{Meaning, read_call};
use super::findings::Findings;
use super::placeholders::{ParsableLine, flag_value, parsable};
use super::rules::Rule;
use super::signal::{
    BootSignals, Program, SentSignal, SentStatus, SignalTarget, is_own_stack, resource_target,
    targets_of,
};
use crate::cli::UsageError;
use crate::config::Settings;

/// What parsing one command line, or loading one configuration, counts for in the template's budget.
const WORK_OF_CALL: usize = 200;

pub struct Reader<'a, 'f> {
    pub owner: &'a Resource,
    pub resources: &'a Resources,
    pub boot: &'a Rc<Boot>,
    pub image: &'a Image,
    /// The agent of the instance on which `doctor` runs.
    pub running: Option<&'a Agent>,
    pub budget: &'a mut Budget,
    pub findings: &'a mut Findings<'f>,
}

impl Reader<'_, '_> {
    pub fn read(&mut self) -> BootSignals {
        let boot = self.boot;
        for (line, problem) in &boot.problems {
            let (text, fix) = problem.describe();
            (self.findings).add(*line, Rule::USER_DATA.fault(text).fix(fix));
        }
        let written = agent::written_files(&boot.files, &[]);
        let settings = written.iter().flat_map(|(_, text)| text.lines());
        for text in settings.filter(|text| !text.as_str().trim_start().starts_with('#')) {
            self.check_substituted(&text, text.line(0));
        }
        let unit = boot.units.get("cfn-ready").map(|unit| unit.line);
        let first_file = written.first().map(|(_, text)| text.line(0));
        let start = unit.or(first_file).unwrap_or(self.owner.body.line);
        let is_configured =
            self.running.is_some() || self.image.is_described || !written.is_empty();
        let waits = boot.calls.iter().any(|call| call.waits_for_checks);
        let configured = (is_configured || unit.is_some() || waits)
            .then(|| self.load(&written, &self.image.flags.clone(), start))
            .flatten();
        let mut all = Vec::new();
        for (index, call) in boot.calls.iter().enumerate() {
            let signal = self.signal(call, configured.as_ref(), is_configured);
            all.extend(signal.map(|signal| SentSignal {
                call: Some(index),
                ..signal
            }));
        }
        // `enable` starts the unit itself, with its flags added.
        if all.iter().any(|signal| signal.program == Program::Enable) {
            all.retain(|signal| signal.program != Program::Unit);
        }
        let is_started = unit.is_some()
            || (all.iter())
                .any(|signal| signal.program != Program::Script || signal.agent.is_some());
        if is_configured && !is_started && !waits {
            let program = self.running.map_or(Program::Configured, |_| Program::Unit);
            all.insert(0, self.with_agent(program, start, configured.clone(), true));
        }
        BootSignals {
            boot: boot.clone(),
            unreached: self.unreached(),
            uses_cfn_ready: boot.mentions_cfn_ready || is_configured || waits,
            all,
            configured,
        }
    }

    /// Where such a signal would go is worked out as for any other, but its command line is not judged.
    fn unreached(&mut self) -> Vec<(SentSignal, Option<String>)> {
        let boot = self.boot;
        let reached: HashSet<_> = boot
            .calls
            .iter()
            .map(|call| (call.line, call.words.len()))
            .collect();
        let written = (boot.written.iter())
            .filter(|written| !reached.contains(&(written.line, written.words.len())))
            .filter(|written| written.function.is_none() || !boot.shares_shell);
        let was_muted = std::mem::replace(&mut self.findings.is_muted, true);
        let signals = written.filter_map(|written| {
            let call = Call::new(CallKind::Signal, written.line, written.words.clone());
            Some((self.signal(&call, None, true)?, written.function.clone()))
        });
        let signals = signals.collect();
        self.findings.is_muted = was_muted;
        signals
    }

    fn load(&mut self, written: &[(&str, &Text)], flags: &Settings, line: usize) -> Option<Agent> {
        if let Some(running) = self.running {
            return Some(running.clone());
        }
        let bytes: usize = written.iter().map(|(_, text)| text.size()).sum();
        (self.budget.spend(WORK_OF_CALL + bytes)).then_some(())?;
        agent::load(
            written,
            self.image,
            flags,
            self.resources,
            line,
            self.findings,
        )
    }

    /// `is_visible` is false if all of the configuration must be in the image.
    fn with_agent(
        &mut self,
        program: Program,
        line: usize,
        agent: Option<Agent>,
        is_visible: bool,
    ) -> SentSignal {
        let agent = agent.filter(|_| is_visible);
        let mut signal = SentSignal {
            targets: (agent.as_ref()).map_or(vec![SignalTarget::Unknown], |it| {
                targets_of(it, self.resources)
            }),
            status: SentStatus::Checked,
            ..script_signal(line)
        };
        if !is_visible {
            let text = format!(
                "{} starts with a configuration that the template does not show",
                program.name()
            );
            let finding = Rule::CONFIG
                .not_checked(text)
                .fix("give the image's files with --config");
            self.findings.add(line, finding);
        }
        if let (Some(agent), None) = (&agent, self.running) {
            if agent.has_no_check() && !self.image.is_described {
                let text =
                    "no check that decides is configured here, and without one `run` sends nothing";
                let fix = "add one, or give the image's files with --config";
                self.findings.add(line, Rule::CONFIG.warning(text).fix(fix));
                signal.is_in_doubt = true;
            }
            if agent.plan.delivery.dry_run {
                let finding = Rule::CONFIG.fault("dry-run is on, so `run` sends nothing");
                self.findings.add(line, finding.fix("turn it off"));
                signal.is_in_doubt = true;
            }
            check_region(
                agent.plan.region.as_deref(),
                line,
                self.resources,
                self.findings,
            );
            for target in &agent.plan.delivery.targets {
                if let TargetSpec::Stack(spec) = target {
                    let names = [&spec.stack, &spec.resource, &agent.plan.id].map(Option::as_deref);
                    signal.is_in_doubt |= !self.check_names(names, line);
                }
            }
        }
        SentSignal {
            program,
            agent,
            ..signal
        }
    }

    fn signal(
        &mut self,
        call: &Call,
        configured: Option<&Agent>,
        is_configured: bool,
    ) -> Option<SentSignal> {
        let line = call.line;
        (self.budget.spend(WORK_OF_CALL)).then_some(())?;
        match call.kind {
            CallKind::Init => None,
            CallKind::StartUnit | CallKind::EnableUnit => {
                Some(self.with_agent(Program::Unit, line, configured.cloned(), is_configured))
            }
            CallKind::Hidden => {
                let program = program_of(&call.words);
                let source = match call.words.first().and_then(Text::sole_unknown) {
                    Some(source) => format!("a program whose name is in {source}"),
                    None => format!("{program}, which is given a signal or a wait handle"),
                };
                let status = SentStatus::Unknown(Source::other(&source).at(line));
                Some(SentSignal {
                    status,
                    ..script_signal(line)
                })
            }
            CallKind::Put => Some(self.put(call)),
            CallKind::Signal | CallKind::Other => {
                let mut signal = self.command_line(call)?;
                if call.waits_for_checks
                    && signal.program == Program::Script
                    && signal.status != SentStatus::Failure
                {
                    (signal.agent, signal.status) = (configured.cloned(), SentStatus::Checked);
                }
                Some(signal)
            }
        }
    }

    /// curl's request to a wait handle.
    fn put(&self, call: &Call) -> SentSignal {
        let mut sources = call.words.iter().flat_map(Text::unknowns);
        let handle = sources.find(|source| self.resources.is_handle(source));
        let url = handle.and_then(|handle| format!("{HANDLE_URL}{handle}").parse().ok());
        let says = |status| call.words.iter().any(|word| word.as_str().contains(status));
        SentSignal {
            targets: vec![url.map_or(SignalTarget::Unknown, SignalTarget::Handle)],
            status: match (says("SUCCESS"), says("FAILURE")) {
                (true, false) => SentStatus::Success,
                (false, true) => SentStatus::Failure,
                _ => SentStatus::Unknown(Source::other("the body of curl's request").at(call.line)),
            },
            ..script_signal(call.line)
        }
    }

    fn command_line(&mut self, call: &Call) -> Option<SentSignal> {
        let (line, words) = (call.line, as_own_command_line(&call.words));
        let mut signal = script_signal(line);
        if let Some(file) =
            flag_value(&words, "--cli-input-json").or(flag_value(&words, "--cli-input-yaml"))
        {
            let text = format!(
                "the signal takes its resource and its status from {}, so nothing here shows that it is right",
                file.as_str()
            );
            let fix = "give --stack-name, --logical-resource-id, --unique-id and --status";
            self.findings
                .add(line, Rule::COMMAND_LINE.warning(text).fix(fix));
            return Some(SentSignal {
                status: SentStatus::Checked,
                ..signal
            });
        }
        signal.is_in_doubt = !self.check_substituted(&Text::join(&words, " "), line);
        let parsed = parsable(&words, self.resources, |name| {
            self.findings.is_parameter(name)
        });
        let program = program_of(&words);
        let is_aws = program_of(&call.words) == "aws";
        let what = format!(
            "the command line of {}",
            if is_aws { "aws" } else { program }
        );
        let meaning = match read_call(&parsed.words) {
            Ok(meaning) => meaning,
            Err(UsageError { cause, .. }) => {
                let cause = cause.replace("\nhint: ", "; ");
                let is_signal = call.kind == CallKind::Signal;
                let is_about_unknown = |_: &Source| cause.contains(PLACEHOLDER);
                match parsed
                    .doubt
                    .or(parsed.first_unknown.filter(is_about_unknown))
                {
                    Some(source) if is_signal => {
                        self.findings
                            .not_checked(Rule::COMMAND_LINE, &what, &source.at(line))
                    }
                    Some(_) => {}
                    None => (self.findings).add(
                        line,
                        Rule::COMMAND_LINE.fault(format!("{what} does not parse: {cause}")),
                    ),
                }
                return is_signal.then_some(SentSignal {
                    status: SentStatus::Checked,
                    ..signal
                });
            }
        };
        let is_in_doubt = signal.is_in_doubt;
        let status = |is_failure| match &parsed.unknown_status {
            _ if is_failure => SentStatus::Failure,
            Some(source) => SentStatus::Unknown(source.clone().at(line)),
            None => SentStatus::Success,
        };
        match meaning {
            Meaning::Other => return None,
            Meaning::Run { flags, config } => {
                let written = agent::written_files(&call.config, &config);
                let is_visible = !written.is_empty()
                    || self.image.is_described
                    || config.iter().all(|path| path.ends_with("null"));
                let code = flag_value(&words, "--exit-code");
                let has_failed =
                    code.is_some_and(|code| code.known().is_ok_and(|code| code != "0"));
                let agent = self.load(&written, &flags, line);
                signal = self.with_agent(Program::Run, line, agent, is_visible);
                if has_failed {
                    signal.status = SentStatus::Failure;
                }
            }
            Meaning::Enable(flags) => {
                let written = agent::written_files(&self.boot.files, &[]);
                let agent = self.load(&written, &flags.over(&self.image.flags), line);
                signal = self.with_agent(Program::Enable, line, agent, true);
            }
            Meaning::Signal(options) => {
                signal.status = status(options.is_failure);
                if parsed.doubt.is_none() {
                    if options.needs_region {
                        check_helper_region(
                            "cfn-signal",
                            options.region.as_deref(),
                            line,
                            self.resources,
                            self.findings,
                        );
                    }
                    let names =
                        [&options.stack, &options.resource, &options.id].map(Option::as_deref);
                    signal.is_in_doubt |=
                        options.resource.is_some() && !self.check_names(names, line);
                    signal.targets =
                        vec![self.target(options.stack, options.resource, options.handle, line)];
                }
            }
        }
        // After a failure, the script may not have got as far as setting a variable.
        if signal.status != SentStatus::Failure {
            signal.is_in_doubt |= is_in_doubt | !self.check_unknowns(&parsed, &what, line);
        }
        Some(signal)
    }

    /// False if the command line cannot be judged.
    fn check_unknowns(&mut self, parsed: &ParsableLine, what: &str, line: usize) -> bool {
        // The image, or a file that the script reads, may yet set it.
        let unset = parsed.unset.as_ref().filter(|_| !self.boot.shares_shell);
        match (unset, &parsed.doubt) {
            (Some(name), _) => {
                let is_of_template =
                    self.findings.is_parameter(name) || self.resources.named(name).is_some();
                let mut finding = Rule::COMMAND_LINE.not_checked(format!(
                    "{what} uses the variable {name}, and nothing visible sets it"
                ));
                finding.fix = is_of_template
                    .then(|| format!("for the template's {name}, write ${{{name}}} in Fn::Sub"));
                self.findings.add(line, finding);
            }
            (None, Some(source)) => {
                self.findings
                    .not_checked(Rule::COMMAND_LINE, what, &source.clone().at(line))
            }
            (None, None) => return true,
        }
        false
    }

    fn target(
        &mut self,
        stack: Option<String>,
        resource: Option<String>,
        handle: Option<String>,
        line: usize,
    ) -> SignalTarget {
        let cause = match (stack, resource, handle) {
            (Some(stack), Some(resource), None) => {
                return resource_target(Some(&stack), Some(&resource), self.resources);
            }
            (_, None, Some(handle)) => match HandleSpec::parse(&handle) {
                Ok(handle) => return SignalTarget::Handle(handle.url.expose().clone()),
                Err(_) => "has a word that is no option and no handle's URL",
            },
            (_, Some(_), Some(_)) => {
                "has both --resource and a word that it takes for a handle's URL"
            }
            (None, Some(_), None) => "has --resource, but no --stack",
            (_, None, None) => "has neither --resource nor a handle's URL",
        };
        let fix = "give --stack, --resource and --region, or only a handle's URL";
        (self.findings).add(
            line,
            Rule::COMMAND_LINE
                .fault(format!("cfn-signal {cause}"))
                .fix(fix),
        );
        SignalTarget::Unknown
    }

    /// False if the stack or the id keeps the signal from counting, or may.
    fn check_names(&mut self, [stack, resource, id]: [Option<&str>; 3], line: usize) -> bool {
        let Some(receiver) = resource.map_or(Some(self.owner), |name| self.resources.named(name))
        else {
            return true;
        };
        let is_right_stack = stack
            .is_none_or(|stack| check_stack(stack, receiver, line, self.resources, self.findings));
        let is_wrong = |id: &&str| {
            !id.starts_with("i-") && !id.starts_with(PLACEHOLDER) && receiver.runs_instances()
        };
        let Some(id) = id.filter(is_wrong) else {
            return is_right_stack;
        };
        let text = format!(
            "{} counts only a signal whose id is the instance's id, and this one has the id {id}",
            receiver.name
        );
        let fix = "give the instance's id, which cfn-signal and cfn-ready take by default";
        let fix = if self.boot.mentions_cfn_ready {
            fix
        } else {
            "give the instance's id, which cfn-signal takes by default"
        };
        self.findings.add(
            line,
            Rule::SIGNAL_ID
                .fault(text.replace(THIS_STACK, "${AWS::StackName}"))
                .fix(fix),
        );
        false
    }

    /// Outside `Fn::Sub`, a pseudo parameter stays as it is written, or the shell makes it empty.
    fn check_substituted(&mut self, text: &Text, line: usize) -> bool {
        let is_literal = text.without_unknowns().contains("${AWS::");
        if is_literal {
            let text = "${AWS::...} reaches the instance as it is written, without its value";
            (self.findings).add(
                line,
                Rule::USER_DATA.fault(text).fix("put the text in Fn::Sub"),
            );
        }
        !is_literal
    }
}

fn script_signal(line: usize) -> SentSignal {
    SentSignal {
        program: Program::Script,
        line,
        targets: vec![SignalTarget::Unknown],
        status: SentStatus::Success,
        is_in_doubt: false,
        agent: None,
        call: None,
    }
}

fn program_of(words: &[Text]) -> &str {
    words.first().map_or("", |it| program_name(it.as_str()))
}

/// The words as our parsers take them: without `python3`, and with `cfn-ready` for `aws cloudformation`.
fn as_own_command_line(words: &[Text]) -> Vec<Text> {
    let program = program_of(words);
    let verb = words
        .iter()
        .position(|word| word.as_str() == "signal-resource");
    match verb.filter(|_| program == "aws") {
        Some(verb) => {
            let options =
                (words.iter().take(verb).skip(1)).filter(|it| it.as_str() != "cloudformation");
            let rest = words.iter().skip(verb).chain(options).cloned();
            [Text::at(1, "cfn-ready")].into_iter().chain(rest).collect()
        }
        None => (words
            .iter()
            .skip(usize::from(program.starts_with("python")))
            .cloned())
        .collect(),
    }
}

/// False if the stack of a resource of this template has a name that is written out. The CDK writes
/// out the right one.
pub fn check_stack(
    stack: &str,
    resource: &Resource,
    line: usize,
    resources: &Resources,
    findings: &mut Findings,
) -> bool {
    let is_unknown = [PLACEHOLDER, THIS_STACK, "${AWS::"]
        .iter()
        .any(|it| stack.contains(it));
    if is_own_stack(stack, resources)
        || is_unknown
        || (resource.is_from_cdk() && resources.stack_name.is_none())
    {
        return true;
    }
    let text = match &resources.stack_name {
        Some(own) => format!("this line names the stack {stack}, but this stack is {own}"),
        None => {
            format!("this line names the stack {stack}, so it works only in a stack of that name")
        }
    };
    findings.add(
        line,
        Rule::TARGET.warning(text).fix("use ${AWS::StackName}"),
    );
    false
}

/// cfn-signal and cfn-init never detect the region.
pub fn check_helper_region(
    program: &str,
    region: Option<&str>,
    line: usize,
    resources: &Resources,
    findings: &mut Findings,
) {
    if region.is_none() && resources.region.as_deref() != Some("us-east-1") {
        let text = format!("{program} has no --region, so it finds the stack only in us-east-1");
        findings.add(
            line,
            Rule::REGION.fault(text).fix("add --region ${AWS::Region}"),
        );
    }
    check_region(region, line, resources, findings);
}

fn check_region(given: Option<&str>, line: usize, resources: &Resources, findings: &mut Findings) {
    let text = match (given, resources.region.as_deref()) {
        (Some(THIS_STACK), _) => "the stack's name is given as the region".into(),
        (Some(given), Some(own))
            if ![own, THIS_REGION].contains(&given) && !given.contains(PLACEHOLDER) =>
        {
            format!("this line names the region {given}, but the stack is in {own}")
        }
        _ => return,
    };
    findings.add(line, Rule::REGION.fault(text).fix("use ${AWS::Region}"));
}
