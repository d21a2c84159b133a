//! The forms in which a template gives a boot: a script, cloud-config, a MIME archive of those,
//! Ignition, and cfn-init's metadata.

use host::yaml::{self, Node, Value};

use crate::boot::{Boot, MAX_TEXT, UserDataProblem, program_name};
use crate::item::Item;
use crate::resources::{Resource, Resources};
use crate::shell::Command;
use crate::text::{Text, fill, hides_signal, mark, reference, unknown_in};

impl Boot {
    /// The boot of an instance, or of a group's instances.
    pub fn of(resource: &Resource, resources: &Resources) -> Boot {
        let (mut boot, launcher) = (Boot::default(), resources.launcher_of(resource));
        let of_launcher = || {
            launcher?
                .property("LaunchTemplateData/UserData")
                .or(launcher?.property("UserData"))
        };
        if let Some(text) = resource
            .property("UserData")
            .or_else(of_launcher)
            .and_then(Item::text)
        {
            if text.as_str().len() > MAX_TEXT {
                boot.cannot_read(text.line(0), "more text than EC2 takes");
                return boot;
            }
            let is_base64 =
                |c: char| c.is_ascii_alphanumeric() || c.is_whitespace() || "+/=".contains(c);
            if !text.is_encoded
                && !fill(text.as_str(), |_| Some(String::new()))
                    .chars()
                    .all(is_base64)
            {
                boot.problems
                    .push((text.line(0), UserDataProblem::NotEncoded));
            }
            boot.read_user_data(&with_stand_ins(text, resources));
        } else if let (Some(source), None) = (resource.launch_source(), launcher) {
            boot.cannot_read(
                source.line,
                "a launch template or configuration outside this template",
            );
        }
        let runs_cfn_init = |command: &Command| {
            command
                .words
                .iter()
                .any(|word| program_name(word) == "cfn-init")
        };
        if boot.commands.iter().any(runs_cfn_init) {
            for owner in [Some(resource), launcher].into_iter().flatten() {
                let configs = owner
                    .body
                    .at("Metadata/AWS::CloudFormation::Init")
                    .map_or(&[][..], Item::entries);
                configs
                    .iter()
                    .for_each(|(_, config)| boot.read_cfn_init(config, resources));
            }
        }
        boot.forget_edited_files();
        boot.read_written_programs();
        boot.forget_edited_files();
        if !boot.starts_sender() {
            boot.problems
                .retain(|(_, problem)| *problem == UserDataProblem::OpenHereDocument);
        }
        boot
    }

    fn read_user_data(&mut self, text: &Text) {
        let (start, line) = (text.as_str().trim(), text.line(0));
        let packed: String = start.split_whitespace().collect();
        if let Some(name) = reference(start) {
            self.cannot_read(line, name);
        } else if let Ok(bytes) = aws_smithy_types::base64::decode(packed) {
            match String::from_utf8(bytes) {
                Ok(plain) => self.read_whole(&Text::at(line, &plain)),
                Err(_) => self.cannot_read(line, "compressed data"),
            }
        } else if start
            .to_ascii_lowercase()
            .contains("content-type: multipart/")
        {
            mime_parts(text)
                .iter()
                .for_each(|part| self.read_part(part));
        } else {
            self.read_whole(text);
        }
        if let Some((hidden, line)) = text.lines().find(|(line, _)| hides_signal(line)) {
            self.cannot_read(line, unknown_in(hidden).unwrap_or_default());
        }
    }

    /// Outside an archive, only its first line tells cloud-init what the user data is.
    fn read_whole(&mut self, text: &Text) {
        self.read_part(text);
        let first = text
            .as_str()
            .trim_start()
            .lines()
            .next()
            .unwrap_or_default();
        let starts = [
            "#!",
            "#cloud-",
            "## template:",
            "{",
            "content-type:",
            "mime-version:",
        ];
        let has_type = starts
            .iter()
            .any(|start| first.to_ascii_lowercase().starts_with(start));
        // A value that is not known may hold the first line.
        let is_hidden = unknown_in(first).is_some_and(|name| first.starts_with(&mark(name)))
            || hides_signal(first);
        if !has_type && !is_hidden {
            self.problems
                .push((text.line(0), UserDataProblem::NoShebang));
        }
    }

    fn read_part(&mut self, text: &Text) {
        let start = text.as_str().trim_start();
        // cloud-init skips blanks to tell the type, but runs the script as it is.
        if start.starts_with("#!") && !text.as_str().starts_with("#!") {
            self.problems
                .push((text.line(0), UserDataProblem::BlankBeforeShebang));
        }
        let is_cloud_config = start
            .lines()
            .take(2)
            .any(|line| line.starts_with("#cloud-config"));
        if is_cloud_config || start.starts_with('{') {
            match yaml::parse_single(text.as_str()) {
                Ok(root) if is_cloud_config => self.read_cloud_config(&root, text),
                Ok(root) => self.read_ignition(&root, text),
                Err(error) => {
                    let line = text.line(error.line().unwrap_or(1).saturating_sub(1));
                    self.cannot_read(
                        line,
                        &format!("YAML that does not parse ({})", error.cause()),
                    );
                }
            }
        } else if start.starts_with('<') {
            if start.contains("cfn-signal") {
                self.cannot_read(text.line(0), "a Windows script");
            }
        } else {
            self.read_script(text, 0);
        }
    }

    fn read_cloud_config(&mut self, root: &Node, source: &Text) {
        for file in list_at(root, &["write_files"]) {
            let (Some(path), Some(content)) = (text_at(file, "path"), file.get("content")) else {
                continue;
            };
            let content = embedded(content, source);
            let is_plain =
                text_at(file, "encoding").is_none_or(|encoding| encoding == "text/plain");
            // `Fn::Base64` is not carried out, so text that does not decode is the content itself.
            let content = match aws_smithy_types::base64::decode(content.as_str().trim())
                .map(String::from_utf8)
            {
                Ok(Ok(plain)) if !is_plain => Text::at(content.line(0), &plain),
                Ok(Err(_)) if !is_plain => Text::at(content.line(0), &mark("compressed-data")),
                _ => content,
            };
            self.write(path, &content, text_at(file, "append") == Some("true"));
        }
        for command in list_at(root, &["bootcmd"])
            .iter()
            .chain(list_at(root, &["runcmd"]))
        {
            let words = command
                .items()
                .iter()
                .filter_map(Node::text)
                .map(String::from)
                .collect();
            self.add(
                Command {
                    words,
                    line: source.line(command.line.saturating_sub(1)),
                    ..Command::default()
                },
                0,
            );
            self.read_script(&embedded(command, source), 0);
        }
        // CoreOS's own form of cloud-config.
        self.read_units(list_at(root, &["coreos", "units"]), source);
    }

    fn read_ignition(&mut self, root: &Node, source: &Text) {
        for file in list_at(root, &["storage", "files"]) {
            let url = file
                .get("contents")
                .and_then(|contents| text_at(contents, "source"));
            if let (Some(path), Some(url)) = (text_at(file, "path"), url) {
                let is_compressed = file
                    .get("contents")
                    .and_then(|contents| text_at(contents, "compression"))
                    == Some("gzip");
                let content = match data_in_url(url) {
                    Some(data) if !is_compressed => data,
                    _ => mark("remote-or-compressed-data"),
                };
                self.write(
                    path,
                    &Text::at(source.line(file.line.saturating_sub(1)), &content),
                    false,
                );
            }
        }
        self.read_units(list_at(root, &["systemd", "units"]), source);
    }

    fn read_units(&mut self, units: &[Node], source: &Text) {
        for (unit, name) in units
            .iter()
            .filter_map(|unit| Some((unit, text_at(unit, "name")?)))
        {
            if ["enabled", "enable", "command"]
                .iter()
                .any(|key| matches!(text_at(unit, key), Some("true" | "start")))
            {
                self.start(name, source.line(unit.line.saturating_sub(1)));
            }
            if let Some(content) = unit.get("contents").or(unit.get("content")) {
                self.write(
                    &format!("/etc/systemd/system/{name}"),
                    &embedded(content, source),
                    false,
                );
            }
        }
    }

    fn read_cfn_init(&mut self, config: &Item, resources: &Resources) {
        let section = |name| config.get(name).map_or(&[][..], Item::entries);
        let filled = |item: &Item| Some(with_stand_ins(item.text()?, resources));
        for (path, file) in section("files") {
            if let Some(content) = file.get("content").and_then(filled) {
                self.write(path, &content, false);
            }
        }
        for command in section("commands")
            .iter()
            .filter_map(|(_, entry)| entry.get("command"))
        {
            let words = command
                .items()
                .iter()
                .map(|word| resources.with_stand_ins(word.as_str()))
                .collect();
            self.add(
                Command {
                    words,
                    line: command.line,
                    ..Command::default()
                },
                0,
            );
            self.read_script(&filled(command).unwrap_or_default(), 0);
        }
        for (name, service) in section("services")
            .iter()
            .flat_map(|(_, manager)| manager.entries())
        {
            if ["enabled", "ensureRunning"].iter().any(|key| {
                service
                    .get(key)
                    .is_some_and(|on| on.is_true().unwrap_or(true))
            }) {
                self.start(name, service.line);
            }
        }
    }
}

fn with_stand_ins(text: &Text, resources: &Resources) -> Text {
    Text::with_lines(&resources.with_stand_ins(text.as_str()), |index| {
        text.line(index)
    })
}

/// The bodies of a MIME archive's parts.
fn mime_parts(archive: &Text) -> Vec<Text> {
    let declared = archive
        .as_str()
        .split_once("boundary=")
        .and_then(|(_, rest)| rest.split(['\n', ';']).next());
    let boundary = format!(
        "--{}",
        declared.unwrap_or_default().trim().trim_matches('"')
    );
    let (mut parts, mut is_in_body) = (Vec::<Text>::new(), false);
    for (text, line) in archive.lines() {
        if text.starts_with(&boundary) {
            parts.push(Text::default());
            is_in_body = false;
        } else if let (Some(part), true) = (parts.last_mut(), is_in_body) {
            part.push(&Text::at(line, text));
        } else {
            is_in_body = text.trim().is_empty();
        }
    }
    parts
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
fn embedded(node: &Node, source: &Text) -> Text {
    let step = usize::from(matches!(node.value, Value::Block(_)));
    Text::with_lines(node.text().unwrap_or_default(), |index| {
        source.line(node.line.saturating_sub(1) + index * step)
    })
}
