//! One TOML file to settings. Nothing is skipped in silence, and no error quotes a line, which may
//! hold a secret.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::hints;
use super::key::{Repeat, Syntax};
use super::settings::{CheckName, Settings, TableId};
use super::source::{ConfigError, Source};
use super::table::{RawField, Table};

const MAX_ERRORS: usize = 10;

/// A configuration file as it was read.
#[derive(Clone, PartialEq, Eq)]
pub struct File {
    pub path: Arc<Path>,
    /// The text, or why it could not be read.
    pub text: Result<String, String>,
}

impl File {
    /// In bytes: about forty times a configuration of 1,000 units.
    pub const LIMIT: usize = 1024 * 1024;
}

/// What a text holds. If it has errors, `settings` has the values that were valid in themselves.
#[derive(Default)]
pub struct Parsed {
    pub settings: Settings,
    pub errors: Vec<ConfigError>,
    pub has_syntax_error: bool,
    /// Whether an error is inside `[signal]`, or in something that looks like a target.
    pub has_error_in_target: bool,
}

/// Parses `text`, which starts at `first_line` of the file at `path`.
pub fn parse(path: &Arc<Path>, text: &str, first_line: usize) -> Parsed {
    let mut reader = Reader {
        path,
        first_line,
        line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        blank: Settings::blank(),
        values_read: 0,
        errors: Vec::new(),
        has_error_in_target: false,
    };
    let mut settings = Settings::default();
    let (document, syntax_errors) = DeTable::parse_recoverable(text);
    for (name, value) in document.get_ref() {
        reader.read_top_entry(&mut settings, name, value);
    }
    let first_syntax_error = syntax_errors
        .iter()
        .min_by_key(|error| error.span().map(|span| span.start));
    // Whatever else is wrong may only follow from a syntax error.
    if let Some(error) = first_syntax_error {
        let span = error.span().unwrap_or_default();
        let line = text.lines().nth(reader.lines_before(&span));
        let hint = hints::for_syntax_error(line.unwrap_or_default());
        let cause = format!("{}{hint}", error.message());
        reader.errors = vec![reader.source(&span).error(cause)];
    }
    Parsed {
        settings,
        errors: reader.errors,
        has_syntax_error: first_syntax_error.is_some(),
        has_error_in_target: reader.has_error_in_target,
    }
}

type Name<'a> = Spanned<DeString<'a>>;
type Item<'a> = Spanned<DeValue<'a>>;

struct Reader<'a> {
    path: &'a Arc<Path>,
    first_line: usize,
    /// The offsets at which lines end.
    line_ends: Vec<usize>,
    /// The tables and keys that exist.
    blank: Settings,
    values_read: usize,
    /// The first few, by line.
    errors: Vec<ConfigError>,
    has_error_in_target: bool,
}

impl Reader<'_> {
    fn lines_before(&self, span: &Range<usize>) -> usize {
        self.line_ends.partition_point(|end| *end < span.start)
    }

    fn source(&self, span: &Range<usize>) -> Source {
        Source::File {
            path: self.path.clone(),
            line: Some(self.first_line + self.lines_before(span)),
        }
    }

    fn report(&mut self, error: ConfigError) {
        let line = error.place.line();
        let place = self.errors.partition_point(|old| old.place.line() <= line);
        self.errors.insert(place, error);
        self.errors.truncate(MAX_ERRORS);
    }

    /// Reports an entry that has no place where it stands.
    fn refuse_entry(&mut self, name: &Name<'_>, value: &Item<'_>, cause: String) {
        self.has_error_in_target |= holds_target(name, value);
        self.report(self.source(&name.span()).error(cause));
    }

    fn read_top_entry(&mut self, settings: &mut Settings, name: &Name<'_>, value: &Item<'_>) {
        let mut tables = self.blank.tables().into_iter();
        let known = tables.find(|(.., table)| {
            !table.name().is_empty() && table.name() == name.get_ref().as_ref()
        });
        let Some((id, table)) = known.map(|(id, _, table)| (id, table.name())) else {
            return self.read_key(&mut settings.top, name, value);
        };
        let header = match id {
            TableId::Single(_) => format!("[{table}]"),
            TableId::Kind(_) => format!("[{table}.NAME]"),
        };
        let Some(entries) = value.get_ref().as_table() else {
            let cause = format!("`{table}` is a table; start it with {header}");
            return self.refuse_entry(name, value, cause);
        };
        let kind = match id {
            TableId::Single(position) => {
                return self.read_table(settings.single_mut(position), name, entries);
            }
            TableId::Kind(kind) => kind,
        };
        let needs_name = format!("each such check needs a name: {header}");
        if entries.is_empty() {
            self.refuse_entry(name, value, needs_name.clone());
        }
        for (check, value) in entries {
            match value.get_ref().as_table() {
                Some(entries) => {
                    let name = CheckName::Given(check.get_ref().to_string());
                    self.read_table(settings.check_mut(kind, name), check, entries);
                }
                None => self.refuse_entry(check, value, needs_name.clone()),
            }
        }
    }

    fn read_table(&mut self, table: Option<&mut dyn Table>, name: &Name<'_>, keys: &DeTable<'_>) {
        let Some(table) = table else { return };
        table.open(&self.source(&name.span()));
        for (name, value) in keys {
            self.read_key(table, name, value);
        }
    }

    fn read_key(&mut self, table: &mut dyn Table, name: &Name<'_>, value: &Item<'_>) {
        let table_name = table.name();
        let is_signal = table_name == self.blank.signal.header().name;
        let mut raw_fields = table.raw_fields_mut().into_iter();
        let is_meant = |raw: &&mut RawField| raw.key().in_files && raw.key().name == name.get_ref();
        let Some(raw) = raw_fields.find(is_meant) else {
            self.has_error_in_target |= is_signal;
            let cause = hints::for_unknown_key(&self.blank, table_name, name.get_ref());
            return self.refuse_entry(name, value, cause);
        };
        let key = raw.key();
        let mut results = Vec::new();
        match value.get_ref() {
            DeValue::Array(items) if key.repeat != Repeat::LastWins => {
                if items.is_empty() && key.repeat == Repeat::ReplaceList {
                    let cause = format!("`{}` is empty", key.name);
                    results.push(Err(self.source(&name.span()).error(cause)));
                }
                for item in items.iter() {
                    results.push(self.read_value(raw, "", item));
                }
            }
            DeValue::Table(items) if key.accepts_table => {
                for (name, item) in items {
                    results.push(self.read_value(raw, &format!("{}: ", name.get_ref()), item));
                }
            }
            _ => results.push(self.read_value(raw, "", value)),
        }
        for error in results.into_iter().filter_map(Result::err) {
            self.has_error_in_target |= is_signal;
            self.report(error);
        }
    }

    /// A number or a switch may be in quotes, as templates write them, and a text may be a bare
    /// number.
    fn read_value(
        &mut self,
        raw: &mut RawField,
        prefix: &str,
        value: &Item<'_>,
    ) -> Result<(), ConfigError> {
        let (key, source) = (raw.key(), self.source(&value.span()));
        let text = match value.get_ref() {
            DeValue::String(text) => text.as_ref(),
            DeValue::Integer(number) if number.radix() == 10 => number.as_str(),
            DeValue::Float(number) => number.as_str(),
            DeValue::Boolean(true) if key.syntax == Syntax::Switch => "true",
            DeValue::Boolean(false) if key.syntax == Syntax::Switch => "false",
            other => {
                let cause = format!("`{}` cannot be this {}", key.name, other.type_str());
                return Err(source.error(cause));
            }
        };
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(source.error("the line is not UTF-8; save the file as UTF-8"));
        }
        self.values_read += 1;
        raw.set(&format!("{prefix}{text}"), source, self.values_read)
    }
}

/// Whether the entry's name, or a key inside it, looks like a target. The TOML parser limits how
/// deep this goes.
fn holds_target(name: &Name<'_>, value: &Item<'_>) -> bool {
    fn inside(value: &Item<'_>) -> bool {
        match value.get_ref() {
            DeValue::Table(entries) => entries.iter().any(|(name, item)| holds_target(name, item)),
            DeValue::Array(items) => items.iter().any(inside),
            _ => false,
        }
    }
    hints::looks_like_target(name.get_ref()) || inside(value)
}
