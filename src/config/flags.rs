//! The flags that stand for keys, and the settings that a command line's values make.

use super::commands::Purpose;
use super::key::{Flag, KeyInfo};
use super::settings::{CheckName, Settings, TableId};
use super::source::{ConfigError, Source};
use super::table::Table;

/// The flag of one key.
pub struct KeyFlag {
    /// Without its dashes.
    pub name: &'static str,
    /// What `--help` calls its value. A switch has none.
    pub value_name: Option<&'static str>,
    flag: Flag,
    key: &'static KeyInfo,
    table: TableId,
    table_name: &'static str,
    /// The key's position in its table.
    raw: usize,
}

impl KeyFlag {
    pub fn heading(&self) -> &'static str {
        self.flag.group.heading()
    }

    pub fn help(&self) -> String {
        match self.key.default {
            Some(default) if !self.key.default_is_per_command => {
                format!("{} [{default}]", self.flag.help)
            }
            _ => self.flag.help.into(),
        }
    }

    fn set(&self, table: &mut dyn Table, text: &str, place: usize) -> Result<(), ConfigError> {
        let source = Source::Flag(self.name);
        table.open(&source);
        match table.raw_fields_mut().get_mut(self.raw) {
            Some(raw) => raw.set(text, source, place),
            None => Ok(()),
        }
    }
}

/// The flags of one command.
pub struct FlagSet {
    /// In the order of `--help`.
    pub flags: Vec<KeyFlag>,
    /// The defaults that are this command's own, as in `--timeout 15m --stable-for 10s`.
    pub defaults: String,
}

impl FlagSet {
    pub fn of(purpose: Purpose) -> FlagSet {
        let blank = Settings::blank();
        let own_table = blank.commands.table(purpose).name();
        let commands = blank.commands.tables();
        let (mut flags, mut defaults) = (Vec::new(), Vec::new());
        for (id, _, table) in blank.tables() {
            let is_a_commands = commands.iter().any(|other| other.name() == table.name());
            if is_a_commands && table.name() != own_table {
                continue;
            }
            for (raw, key) in table.raw_fields().iter().map(|raw| raw.key()).enumerate() {
                let Some(flag) = key.flag else { continue };
                let usage = flag.usage.trim_start_matches('-');
                let (name, value_name) = match usage.split_once(' ') {
                    Some((name, value_name)) => (name, Some(value_name)),
                    None => (usage, None),
                };
                if let (Some(default), true) = (key.default, key.default_is_per_command) {
                    defaults.push(format!("--{name} {default}"));
                }
                let Some(group) = purpose.groups().iter().position(|g| *g == flag.group) else {
                    continue;
                };
                let order = (group, key.help_position);
                let flag = KeyFlag {
                    name,
                    value_name,
                    flag,
                    key,
                    table: id,
                    table_name: table.name(),
                    raw,
                };
                let place = flags.partition_point(|(earlier, _)| *earlier <= order);
                flags.insert(place, (order, flag));
            }
        }
        FlagSet {
            flags: flags.into_iter().map(|(_, flag)| flag).collect(),
            defaults: defaults.join(" "),
        }
    }

    /// Parses the values that `given` returns for each flag. A switch that is set gives `true`.
    pub fn read(&self, given: &dyn Fn(&KeyFlag) -> Vec<String>) -> Result<Settings, ConfigError> {
        let mut settings = Settings::default();
        let mut place = 0;
        for flag in &self.flags {
            for (nth, text) in given(flag).iter().enumerate() {
                place += 1;
                let kind = match flag.table {
                    TableId::Kind(kind) => kind,
                    TableId::Single(position) => {
                        if let Some(table) = settings.single_mut(position) {
                            flag.set(table, text, place)?;
                        }
                        continue;
                    }
                };
                let checks = match flag.raw {
                    0 => nth..nth + 1,
                    _ => 0..self.checks_refined_by(flag, given)?,
                };
                for nth in checks {
                    if let Some(table) = settings.check_mut(kind, CheckName::Nth(nth)) {
                        flag.set(table, text, place)?;
                    }
                }
            }
        }
        Ok(settings)
    }

    /// How many checks a flag such as `--http-status` applies to. None is an error.
    fn checks_refined_by(
        &self,
        flag: &KeyFlag,
        given: &dyn Fn(&KeyFlag) -> Vec<String>,
    ) -> Result<usize, ConfigError> {
        let adds_check = |other: &&KeyFlag| other.table == flag.table && other.raw == 0;
        match self.flags.iter().find(adds_check).map(given) {
            Some(values) if !values.is_empty() => Ok(values.len()),
            _ => Err(Source::Flag(flag.name).error(format!(
                "it applies to --{0}, which is not given; a file has it in [{0}.NAME]",
                flag.table_name
            ))),
        }
    }
}
