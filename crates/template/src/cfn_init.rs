//! cfn-init: the metadata that a command line selects, and what carrying it out does.

use crate::boot::Step;
use crate::item::Item;
use crate::resources::Resource;
use crate::script::{Context, Interpreter, Jump, State};
use crate::text::{Text, Unknown};

const METADATA: &str = "Metadata/AWS::CloudFormation::Init";
/// Sets that name sets can multiply their configs.
const MAX_STEPS: usize = 1000;

/// The options of a cfn-init command line that say what it carries out.
pub struct InitOptions {
    pub stack: Option<Text>,
    pub resource: Option<Text>,
    pub config_sets: Option<Text>,
    pub region: Option<Text>,
    pub has_endpoint: bool,
}

impl InitOptions {
    pub fn read(words: &[Text]) -> InitOptions {
        // As in Python's optparse, a long option may be cut short, and the last one counts.
        let value = |short: &str, long: &str, shortest: usize| {
            let is_long = |name: &str| name.len() >= shortest && long.starts_with(name);
            let mut values = words.iter().enumerate().filter_map(|(index, word)| {
                let text = word.as_str();
                match word.split_once("=") {
                    Some((name, value)) if is_long(name.as_str()) => Some(value),
                    _ if text == short || is_long(text) => words.get(index + 1).cloned(),
                    _ => (text.starts_with(short)).then(|| word.slice(short.len()..text.len())),
                }
            });
            values.next_back()
        };
        InitOptions {
            stack: value("-s", "--stack", 4),
            resource: value("-r", "--resource", 5),
            config_sets: value("-c", "--configsets", 4),
            region: value("--region=", "--region", 5),
            has_endpoint: value("-u", "--url", 3).is_some(),
        }
    }
}

pub enum InitError {
    NoMetadata,
    /// With the names of those that there are.
    NoConfigSet(String, Vec<String>),
    /// A set names a config that is not there. cfn-init refuses that even in a set that it is not to run.
    NoConfig {
        line: usize,
        name: String,
    },
    Circular,
    Unknown(Unknown),
}

/// The configs that cfn-init carries out for these options, in order.
pub fn configs<'a>(
    resource: &'a Resource,
    options: &InitOptions,
) -> Result<Vec<&'a Item>, InitError> {
    let metadata = resource.body.at(METADATA).ok_or(InitError::NoMetadata)?;
    metadata.known().map_err(InitError::Unknown)?;
    let wanted = match &options.config_sets {
        Some(names) => {
            (names.known()).map_err(|source| InitError::Unknown(source.at(names.line(0))))?
        }
        None => "default",
    };
    let mut wanted = wanted.split(',');
    let Some(sets) = metadata.get("configSets") else {
        return match wanted.find(|name| *name != "default") {
            Some(name) => Err(InitError::NoConfigSet(name.into(), Vec::new())),
            None => Ok(metadata.get("config").into_iter().collect()),
        };
    };
    sets.known().map_err(InitError::Unknown)?;
    let mut resolver = Resolver {
        metadata,
        sets,
        steps: 0,
        configs: Vec::new(),
    };
    for (_, set) in sets.entries() {
        resolver.add(set, 0)?;
    }
    resolver.configs.clear();
    for name in wanted {
        resolver.add(resolver.set(name)?, 0)?;
    }
    Ok(resolver.configs)
}

struct Resolver<'a> {
    metadata: &'a Item,
    sets: &'a Item,
    steps: usize,
    configs: Vec<&'a Item>,
}

impl<'a> Resolver<'a> {
    fn set(&self, name: &str) -> Result<&'a Item, InitError> {
        self.sets.get(name).ok_or_else(|| {
            let names = self.sets.entries().iter().map(|(name, _)| name.clone());
            InitError::NoConfigSet(name.into(), names.collect())
        })
    }

    /// `entry` is a config's name, `{ConfigSet: NAME}`, or a list of those.
    fn add(&mut self, entry: &'a Item, depth: usize) -> Result<(), InitError> {
        self.steps += 1;
        if depth > 64 {
            return Err(InitError::Circular);
        }
        if self.steps > MAX_STEPS {
            let source = crate::text::Source::other("config sets with too many entries");
            return Err(InitError::Unknown(source.at(entry.line)));
        }
        // A config that depends on a condition is left out: it cannot be told whether it is there.
        let Ok(name) = entry.known() else {
            return Ok(());
        };
        if let Some(set) = entry.get("ConfigSet") {
            return match set.known() {
                Ok(name) => self.add(self.set(name)?, depth + 1),
                Err(_) => Ok(()),
            };
        }
        if entry.text().is_some() {
            let missing = || InitError::NoConfig {
                line: entry.line,
                name: name.into(),
            };
            self.configs
                .push(self.metadata.get(name).ok_or_else(missing)?);
        }
        entry
            .items()
            .iter()
            .try_for_each(|item| self.add(item, depth + 1))
    }
}

impl Interpreter<'_> {
    /// cfn-init fails at once, or carries out all its configs.
    pub(crate) fn cfn_init(
        &mut self,
        words: &[Text],
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        let line = state.notes.last.as_ref().map_or(1, |step| step.line);
        let (options, step) = (InitOptions::read(words), Step::new(line, "cfn-init"));
        state.notes.last = Some(step.clone());
        self.last_init = Some((self.order, step.clone()));
        let (mut states, failed): (Vec<_>, Vec<_>) =
            (self.may_fail(state, context).into_iter()).partition(|state| state.status == 0);
        let resources = self.resources;
        let resource = (options.resource.as_ref()).and_then(|name| resources.named(name.as_str()));
        let Some(Ok(configs)) = resource.map(|resource| configs(resource, &options)) else {
            self.boot.unseen = Some((line, "cfn-init".into()));
            return states.into_iter().chain(failed).collect();
        };
        let context = Context {
            never_fails: true,
            ..context
        };
        for config in configs {
            let each = |state| self.carry_out(config, state, context);
            states = states.into_iter().flat_map(each).collect();
            states = self.merge(states, context);
        }
        for state in &mut states {
            state.notes.last = Some(step.clone());
        }
        states.extend(failed);
        states
    }

    fn carry_out(&mut self, config: &Item, mut state: State, context: Context) -> Vec<State> {
        let section = |name| config.get(name).map_or(&[][..], Item::entries);
        if let Err(unknown) = config.known() {
            self.boot
                .note_unseen(config.line, &format!("a config from {}", unknown.source));
        }
        for (path, file) in section("files") {
            let source = || Text::unknown(file.line, crate::text::Source::other("a download"));
            let content = file.get("content").and_then(Item::text).cloned();
            self.write(
                &mut state,
                &Text::at(file.line, path),
                &content.unwrap_or_else(source),
                false,
            );
        }
        let mut commands: Vec<_> = section("commands").iter().collect();
        commands.sort_by_key(|(name, _)| name);
        let mut states = vec![state];
        for (_, command) in commands {
            let each = |state| self.run_command(command, state, context);
            states = states.into_iter().flat_map(each).collect();
            states = self.merge(states, context);
        }
        for (name, service) in section("services")
            .iter()
            .flat_map(|(_, manager)| manager.entries())
        {
            let is_on = |key| {
                service
                    .get(key)
                    .is_some_and(|on| on.is_true().unwrap_or(true))
            };
            let starts = is_on("ensureRunning");
            if starts || is_on("enabled") {
                let each = |state| self.use_unit(name, starts, service.line, state, context);
                states = states.into_iter().flat_map(each).collect();
                states = self.merge(states, context);
            }
        }
        states
    }

    /// The failure of cfn-init as a whole stands for that of each of its commands.
    fn run_command(&mut self, entry: &Item, mut state: State, context: Context) -> Vec<State> {
        let Some(command) = entry
            .get("command")
            .filter(|_| state.jump != Some(Jump::Halt))
        else {
            return vec![state];
        };
        let script = match command.text() {
            Some(script) => script.clone(),
            None => quoted(command.items().iter().filter_map(Item::text).cloned()),
        };
        let variables = entry.get("env").map_or(&[][..], Item::entries).iter();
        let environment: Vec<_> = variables
            .filter_map(|(name, value)| Some((name.clone(), value.text()?.clone())))
            .collect();
        let mut skipped = Vec::new();
        if let Some(test) = entry.get("test") {
            state.notes.branch = Some(test.line);
            skipped.push(state.clone());
        }
        let has_failed = state.failure.is_some();
        let mut states = self.in_child(&[], &environment, state, |this, state| {
            this.run_shell(&script, &[], state, context)
        });
        // An answer that ends a command early is one of the ways in which cfn-init fails.
        if !has_failed && states.iter().any(|state| state.failure.is_none()) {
            states.retain(|state| state.failure.is_none());
        }
        states
            .into_iter()
            .chain(skipped)
            .map(|state| state.with_status(0))
            .collect()
    }
}

/// A command that is given as a list of words, as a line of shell.
pub(crate) fn quoted(words: impl Iterator<Item = Text>) -> Text {
    let quote = |word: Text| {
        let mark = Text::at(word.line(0), "'");
        let parts: Vec<_> = word.split(|byte| byte == b'\'').collect();
        Text::join(&[mark.clone(), Text::join(&parts, "'\\''"), mark], "")
    };
    Text::join(&words.map(quote).collect::<Vec<_>>(), " ")
}
