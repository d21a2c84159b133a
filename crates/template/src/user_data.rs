//! The forms in which a template gives a boot: a script, cloud-config, a MIME archive of those, and
//! Ignition.

use std::string::FromUtf8Error;

use host::yaml::{self, Node, Value};

use crate::boot::{Boot, BootPath, UserDataProblem};
use crate::cfn_init::quoted;
use crate::placeholders::Placeholders;
use crate::resources::{Resource, Resources};
use crate::script::{Budget, Context, Interpreter, Jump, MAX_SCRIPT, State, names_signal_program};
use crate::text::{Source, Text};

/// What the user data asks for, in the order in which it is done.
#[derive(Default)]
struct Stages {
    early_scripts: Vec<Text>,
    /// Each path and content, with whether it is appended.
    files: Vec<(Text, Text, bool)>,
    /// With their lines. Ignition and CoreOS start them in this boot.
    units: Vec<(String, usize)>,
    scripts: Vec<Text>,
    packages: Vec<String>,
    reboots: bool,
}

impl Boot {
    /// The boot of an instance, or of a group's instances.
    pub fn of(resource: &Resource, resources: &Resources, budget: &mut Budget) -> Boot {
        let mut interpreter = Interpreter::new(resources, budget);
        let mut reader = Reader {
            boot: &mut interpreter.boot,
            stages: Stages::default(),
        };
        let user_data = resources.user_data_of(resource);
        if let Some(text) = user_data {
            reader.read(text);
        } else if let (Some(source), None) =
            (resource.launch_source(), resources.launcher_of(resource))
        {
            let outside = "a launch template or configuration outside this template";
            reader.boot.cannot_read(source.line, outside);
        }
        let stages = reader.stages;
        interpreter.spend(user_data.map_or(0, Text::size) / 16);
        let states = run(&mut interpreter, stages);
        let mut boot = interpreter.boot;
        boot.add_paths(states);
        if !user_data.is_some_and(|text| names_signal_program(text.as_str()))
            && boot.calls.is_empty()
        {
            boot.problems
                .retain(|(_, problem)| *problem == UserDataProblem::OpenHereDocument);
        }
        boot
    }

    fn add_paths(&mut self, states: Vec<State>) {
        let is_good = |state: &&State| state.failure.is_none();
        let has_signal = states
            .iter()
            .filter(is_good)
            .any(|state| !state.signals.is_empty());
        let mut good = (states.iter().filter(is_good))
            .filter(|state| state.signals.is_empty() != has_signal)
            .cloned();
        if let Some(mut common) = good.next() {
            good.for_each(|other| common.absorb(other));
            self.files = common.files;
        }
        let hangs = |state: &State| {
            let end = state
                .notes
                .end
                .as_ref()
                .filter(|_| state.jump == Some(Jump::Halt));
            end.is_some_and(|end| ["sleep", "tail", "cloud-init"].contains(&&*end.program))
        };
        let path = |state: State| BootPath {
            hangs: hangs(&state),
            goes_down: state.jump == Some(Jump::Halt) && !hangs(&state),
            signals: state.signals,
            failure: state.failure,
            end: state.notes.end,
            branch: state.notes.branch,
        };
        self.paths = states.into_iter().map(path).collect();
    }
}

fn run(interpreter: &mut Interpreter, stages: Stages) -> Vec<State> {
    let context = Context::default();
    let mut states = vec![State::default()];
    let mut on_each_path =
        |interpreter: &mut Interpreter, work: &dyn Fn(&mut Interpreter, State) -> Vec<State>| {
            let each = |state: State| match state.jump {
                None => work(interpreter, state.with_status(0)),
                Some(_) => vec![state],
            };
            let next = std::mem::take(&mut states)
                .into_iter()
                .flat_map(each)
                .collect();
            states = interpreter.merge(next, context);
        };
    interpreter.boot.reboots = stages.reboots;
    interpreter.boot.installs_helper_scripts = stages.packages.iter().any(|it| it.contains("cfn"));
    for script in &stages.early_scripts {
        on_each_path(interpreter, &|this, state| {
            this.run_file(script, state, context)
        });
    }
    for (path, content, appends) in &stages.files {
        on_each_path(interpreter, &|this, mut state| {
            this.write(&mut state, path, content, *appends);
            vec![state]
        });
    }
    for (unit, line) in &stages.units {
        let context = Context {
            is_in_background: true,
            ..context
        };
        on_each_path(interpreter, &|this, state| {
            this.use_unit(unit, true, *line, state, context)
        });
    }
    let is_run = |path: &Text| path.as_str().starts_with("/var/lib/cloud/scripts/per-");
    let written = stages.files.iter().filter(|(path, ..)| is_run(path));
    for script in written
        .map(|(_, content, _)| content)
        .chain(&stages.scripts)
    {
        on_each_path(interpreter, &|this, state| {
            this.run_file(script, state, context)
        });
    }
    states
}

struct Reader<'a> {
    boot: &'a mut Boot,
    stages: Stages,
}

impl Reader<'_> {
    fn read(&mut self, text: &Text) {
        let (known, line) = (text.without_unknowns(), text.line(0));
        if text.as_str().len() > MAX_SCRIPT {
            return self.boot.cannot_read(line, "more text than EC2 takes");
        }
        let is_base64 =
            |c: char| c.is_ascii_alphanumeric() || c.is_whitespace() || "+/=".contains(c);
        if !text.is_encoded && !known.chars().all(is_base64) {
            self.boot.problems.push((line, UserDataProblem::NotEncoded));
        }
        // Any other unknown part is a value in a line. These may be whole lines.
        let hiding = text
            .unknowns()
            .find(|source| known.trim().is_empty() || matches!(source, Source::Condition(..)));
        if let Some(source) = hiding {
            self.boot.unread = Some(source.clone().at(line));
        }
        match from_base64(text) {
            Some(Ok(plain)) => self.read_whole(&plain),
            Some(Err(_)) => self.boot.cannot_read(line, "compressed data"),
            None => self.read_whole(text),
        }
    }

    /// Outside an archive, only its first line tells cloud-init what the user data is.
    fn read_whole(&mut self, text: &Text) {
        let lowercase = text.as_str().trim_start().to_ascii_lowercase();
        if lowercase.contains("content-type: multipart/") && !lowercase.starts_with("#!") {
            return mime_parts(text)
                .iter()
                .for_each(|(kind, part)| self.read_part(part, kind));
        }
        self.read_part(text, "");
        let starts = [
            "#!",
            "#cloud-",
            "#include",
            "## template:",
            "{",
            "<",
            "[",
            "content-type:",
            "mime-version:",
        ];
        let has_type = starts.iter().any(|start| lowercase.starts_with(start));
        // A value that is not known may hold the first line.
        if !has_type && text.leading_unknown().is_none() {
            self.boot
                .problems
                .push((text.line(0), UserDataProblem::NoShebang));
        }
    }

    /// `headers` are those of a MIME part, in lower case.
    fn read_part(&mut self, text: &Text, headers: &str) {
        let (start, line) = (text.as_str().trim_start(), text.line(0));
        // cloud-init skips blanks to tell the type, but runs the script as it is.
        if start.starts_with("#!") && !text.as_str().starts_with("#!") {
            self.boot
                .problems
                .push((line, UserDataProblem::BlankBeforeShebang));
        }
        let is_cloud_config = headers.contains("text/cloud-config")
            || start
                .lines()
                .take(2)
                .any(|line| line.starts_with("#cloud-config"));
        if is_cloud_config || start.starts_with('{') {
            let source = Placeholders::new(text);
            match yaml::parse_single(&source.plain) {
                Ok(root) if is_cloud_config => self.read_cloud_config(&root, &source),
                Ok(root) => self.read_ignition(&root, &source),
                Err(yaml::YamlError::Empty) => {}
                Err(error) => self.boot.cannot_read(
                    source.line(error.line().unwrap_or(1)),
                    &format!("YAML that does not parse ({})", error.cause()),
                ),
            }
        } else if start.starts_with('<') {
            self.boot.cannot_read(line, "a Windows script");
        } else if start.starts_with("#include") {
            self.boot.note_unseen(line, "an included file");
        } else if headers.contains("text/cloud-boothook") {
            self.stages.early_scripts.push(text.clone());
        } else if start.starts_with("#cloud-boothook") {
            self.stages.early_scripts.push(lines_after_first(text));
        } else if start.starts_with("## template:") {
            self.stages.scripts.push(lines_after_first(text));
        } else if !start.starts_with('[')
            && (start.starts_with('#')
                || names_signal_program(start)
                || text.leading_unknown().is_some())
        {
            self.stages.scripts.push(text.clone());
        }
    }

    fn read_cloud_config(&mut self, root: &Node, source: &Placeholders) {
        for file in list_at(root, &["write_files"]) {
            let (Some(path), Some(content)) = (file.get("path"), file.get("content")) else {
                continue;
            };
            let (content, line) = (embedded(content, source), source.line(content.line));
            let is_plain =
                text_at(file, "encoding").is_none_or(|encoding| encoding == "text/plain");
            // `Fn::Base64` is not carried out, so text that does not decode is the content itself.
            let content = match from_base64(&content).filter(|_| !is_plain) {
                Some(Ok(plain)) => plain,
                Some(Err(_)) => Text::unknown(line, Source::other("compressed data")),
                _ => content,
            };
            let appends = text_at(file, "append") == Some("true");
            self.stages
                .files
                .push((embedded(path, source), content, appends));
        }
        // cloud-init makes one script of each list.
        let script = |key| {
            let line = |command: &Node| match command.items() {
                [] => embedded(command, source),
                words => quoted(words.iter().map(|word| embedded(word, source))),
            };
            let lines: Vec<_> = list_at(root, &[key]).iter().map(line).collect();
            (!lines.is_empty()).then(|| Text::join(&lines, "\n"))
        };
        self.stages.early_scripts.extend(script("bootcmd"));
        self.stages.scripts.extend(script("runcmd"));
        let packages = list_at(root, &["packages"]).iter().filter_map(Node::text);
        self.stages.packages.extend(packages.map(String::from));
        self.stages.reboots |= root.get("power_state").is_some();
        let mut modules = list_at(root, &["cloud_final_modules"])
            .iter()
            .flat_map(Node::items);
        self.boot.runs_in_each_boot |= modules.any(|word| word.text() == Some("always"));
        // CoreOS's own form of cloud-config.
        self.read_units(list_at(root, &["coreos", "units"]), source);
    }

    fn read_ignition(&mut self, root: &Node, source: &Placeholders) {
        if let Some(other) = root
            .get("ignition")
            .and_then(|it| it.get("config"))
            .filter(|it| !it.entries().is_empty())
        {
            self.boot
                .note_unseen(source.line(other.line), "another Ignition config");
        }
        for file in list_at(root, &["storage", "files"]) {
            let in_contents = |key| text_at(file.get("contents")?, key);
            if let (Some(path), Some(url)) = (file.get("path"), in_contents("source")) {
                let content = match data_in_url(url) {
                    Some(data) if in_contents("compression") != Some("gzip") => {
                        source.restore(&data, |_| file.line)
                    }
                    _ => Text::unknown(
                        source.line(file.line),
                        Source::other("remote or compressed data"),
                    ),
                };
                self.stages
                    .files
                    .push((embedded(path, source), content, false));
            }
        }
        self.read_units(list_at(root, &["systemd", "units"]), source);
    }

    fn read_units(&mut self, units: &[Node], source: &Placeholders) {
        for unit in units {
            let (Some(name), line) = (text_at(unit, "name"), source.line(unit.line)) else {
                continue;
            };
            let is_on = |key| matches!(text_at(unit, key), Some("true" | "start"));
            if ["enabled", "enable", "command"].into_iter().any(is_on) {
                self.stages.units.push((name.into(), line));
            }
            if let Some(content) = unit.get("contents").or(unit.get("content")) {
                let path = Text::at(line, &format!("/etc/systemd/system/{name}"));
                self.stages
                    .files
                    .push((path, embedded(content, source), false));
            }
        }
    }
}

fn lines_after_first(text: &Text) -> Text {
    Text::join(&text.lines().skip(1).collect::<Vec<_>>(), "")
}

/// The headers, in lower case, and the body of each part of a MIME archive.
fn mime_parts(archive: &Text) -> Vec<(String, Text)> {
    let declared = (archive.as_str().split_once("boundary="))
        .and_then(|(_, rest)| rest.split(['\n', ';']).next());
    let boundary = format!(
        "--{}",
        declared.unwrap_or_default().trim().trim_matches('"')
    );
    let (mut parts, mut is_in_body) = (Vec::<(String, Text)>::new(), false);
    for line in archive.lines() {
        match parts.last_mut() {
            _ if line.as_str().starts_with(&boundary) => {
                parts.push(Default::default());
                is_in_body = false;
            }
            Some((_, body)) if is_in_body => body.push(&line),
            Some((headers, _)) => {
                *headers += &line.as_str().to_ascii_lowercase();
                is_in_body = line.as_str().trim().is_empty();
            }
            None => {}
        }
    }
    for (_, body) in parts
        .iter_mut()
        .filter(|(headers, _)| headers.contains("encoding: base64"))
    {
        if let Some(Ok(plain)) = from_base64(body) {
            *body = plain;
        }
    }
    parts
}

/// `None` if it is not base64, and an error if it does not decode to text.
fn from_base64(text: &Text) -> Option<Result<Text, FromUtf8Error>> {
    let packed: String = text.as_str().split_whitespace().collect();
    let bytes = aws_smithy_types::base64::decode(packed).ok()?;
    Some(String::from_utf8(bytes).map(|plain| Text::at(text.line(0), &plain)))
}

fn data_in_url(url: &str) -> Option<String> {
    let (kind, data) = url.strip_prefix("data:")?.split_once(',')?;
    let data = percent_encoding::percent_decode_str(data)
        .decode_utf8()
        .ok()?;
    match aws_smithy_types::base64::decode(&data) {
        Ok(bytes) if kind.ends_with(";base64") => String::from_utf8(bytes).ok(),
        _ => Some(data.into_owned()),
    }
}

fn list_at<'a>(root: &'a Node, path: &[&str]) -> &'a [Node] {
    path.iter()
        .try_fold(root, |node, key| node.get(key))
        .map_or(&[], Node::items)
}

fn text_at<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.get(key)?.text()
}

/// A scalar of YAML that is itself the text `source`, with the lines of the template.
fn embedded(node: &Node, source: &Placeholders) -> Text {
    let step = usize::from(matches!(node.value, Value::Block(_)));
    source.restore(node.text().unwrap_or_default(), |index| {
        node.line + index * step
    })
}
