//! Unit names and patterns as users type them.

use std::collections::BTreeSet;

use glob::Pattern;

/// The unit in which cloud-init runs user data.
pub const USER_DATA_UNIT: &str = "cloud-final.service";
/// From cloud-init 24.3 on, this daemon runs every stage, and then exits.
pub const CLOUD_INIT_DAEMON: &str = "cloud-init-main.service";
/// The units of cloud-init's stages, in their order. The second was renamed in 24.3.
pub const CLOUD_INIT_STAGE_UNITS: [&str; 5] = [
    "cloud-init-local.service",
    "cloud-init.service",
    "cloud-init-network.service",
    "cloud-config.service",
    USER_DATA_UNIT,
];
/// The shipped unit that runs `run` at boot.
pub const AGENT_UNIT: &str = "cfn-ready.service";
/// The shipped unit that runs `check` at boot.
pub const BOOT_CHECK_UNIT: &str = "cfn-ready-boot-check.service";

const KINDS: [&str; 11] = [
    "service",
    "socket",
    "target",
    "device",
    "mount",
    "automount",
    "swap",
    "timer",
    "path",
    "slice",
    "scope",
];

/// A whole unit name, or a pattern for some.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Name(String),
    Glob(Pattern),
}

impl Selector {
    /// As `systemctl` does, takes a name without a suffix for a service and a path for a mount.
    pub fn parse(text: &str) -> Result<Selector, String> {
        let text = text.trim();
        let is_glob = text.contains(['*', '?', '[']);
        let name = if text.starts_with('/') && !is_glob {
            escape_path(text)
        } else {
            text.to_owned()
        };
        let allowed = |c: char| {
            c.is_ascii_alphanumeric() || ":-_.\\@".contains(c) || (is_glob && "*?[]!".contains(c))
        };
        if name.is_empty()
            || name.len() > 247
            || name.starts_with(['.', '@'])
            || !name.chars().all(allowed)
        {
            let hint = if name.contains([',', ' ']) {
                "; give each unit by itself"
            } else {
                ""
            };
            return Err(format!(
                "`{}` is not a unit name{hint}",
                base::text::truncate(text, 80)
            ));
        }
        if is_glob {
            return Pattern::new(&name)
                .map(Selector::Glob)
                .map_err(|error| format!("`{name}`: {}", error.msg));
        }
        let name = if KINDS.contains(&kind(&name)) {
            name
        } else {
            format!("{name}.service")
        };
        match name
            .rsplit_once('.')
            .and_then(|(stem, _)| stem.strip_suffix('@'))
        {
            Some(stem) => Err(format!(
                "{name} is a template; name an instance, or use `{stem}@*` for all of them"
            )),
            None => Ok(Selector::Name(name)),
        }
    }

    pub fn matches(&self, unit: &str) -> bool {
        match self {
            Selector::Name(name) => name == unit,
            Selector::Glob(pattern) => pattern.matches(unit),
        }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Selector::Name(name) => name,
            Selector::Glob(pattern) => pattern.as_str(),
        }
    }
}

/// Many selectors. Whole names are looked up, so that only the patterns are tried one by one.
#[derive(Debug, Default)]
pub struct SelectorSet {
    names: BTreeSet<String>,
    patterns: Vec<Pattern>,
}

impl SelectorSet {
    pub fn insert(&mut self, selector: Selector) {
        match selector {
            Selector::Name(name) => drop(self.names.insert(name)),
            Selector::Glob(pattern) => self.patterns.push(pattern),
        }
    }

    pub fn matches(&self, unit: &str) -> bool {
        self.names.contains(unit) || self.patterns.iter().any(|pattern| pattern.matches(unit))
    }
}

/// The suffix of a unit's name.
pub fn kind(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(_, suffix)| suffix)
}

/// The name of the mount or device unit for a path, as `systemd-escape --path` writes it.
fn escape_path(path: &str) -> String {
    let escape = |(index, byte): (usize, u8)| match byte {
        b'/' => "-".to_owned(),
        b'.' if index > 0 => ".".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b":_".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let stem: String = if parts.is_empty() {
        "-".into()
    } else {
        parts.join("/").bytes().enumerate().map(escape).collect()
    };
    format!(
        "{stem}.{}",
        if path.starts_with("/dev/") {
            "device"
        } else {
            "mount"
        }
    )
}

/// Where a unit is on the bus. Reading that object loads the unit, as `LoadUnit` does.
pub fn object_path(name: &str) -> String {
    let mut path = String::from("/org/freedesktop/systemd1/unit/");
    for (index, byte) in name.bytes().enumerate() {
        if byte.is_ascii_alphabetic() || (index > 0 && byte.is_ascii_digit()) {
            path.push(byte.into());
        } else {
            path += &format!("_{byte:02x}");
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_systemctl_completes_them() {
        let cases = [
            ("docker", "docker.service"),
            ("a.b", "a.b.service"),
            ("/var/lib/my-db/", r"var-lib-my\x2ddb.mount"),
        ];
        for (typed, name) in
            cases
                .into_iter()
                .chain([("/", "-.mount"), ("kube*", "kube*"), ("x.timer", "x.timer")])
        {
            assert_eq!(Selector::parse(typed).unwrap().as_str(), name);
        }
    }
}
