//! The shell's quoting and expansion, as far as they can be done without running anything.

use std::collections::HashMap;

use crate::text::{looks_like_signal, mark, mark_hiding_signal};

/// The shell variables that are known so far. An unknown one holds a mark.
pub type Variables = HashMap<String, String>;

/// A longer value counts as unknown, so that a script cannot double one over and over.
pub const MAX_VALUE_LENGTH: usize = 256;

/// A place in a script.
pub struct Cursor<'a> {
    rest: &'a str,
    /// The index of the line, from 0.
    pub line: usize,
    /// The index of the line of a quote or a bracket that is never closed.
    pub unclosed: Option<usize>,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Cursor {
            rest: text,
            line: 0,
            unclosed: None,
        }
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    /// Moves past `start`, if that comes next.
    pub fn eat(&mut self, start: &str) -> bool {
        let is_next = self.rest.starts_with(start);
        if is_next {
            self.advance(start.len());
        }
        is_next
    }

    pub fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len()))
    }

    pub fn take_one(&mut self) -> &'a str {
        self.advance(self.peek().map_or(0, char::len_utf8))
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        self.line += taken.matches('\n').count();
        taken
    }

    /// Reads up to `end`, and moves past it.
    pub fn take_through(&mut self, end: char) -> &'a str {
        let (start, taken) = (self.line, self.take_while(|c| c != end));
        self.close(start);
        taken
    }

    /// Moves past the character that closes what was opened on the line `start`.
    fn close(&mut self, start: usize) {
        if self.take_one().is_empty() {
            self.unclosed.get_or_insert(start);
        }
    }

    /// Reads up to the bracket that closes one which was just read, and moves past it.
    pub fn take_bracketed(&mut self, open: char, close: char) -> &'a str {
        let (start, mut depth) = (self.line, 1);
        let end = self.rest.find(|c| {
            depth += i32::from(c == open) - i32::from(c == close);
            depth == 0
        });
        let inner = self.advance(end.unwrap_or(self.rest.len()));
        self.close(start);
        inner
    }

    /// Reads one word. The second result is whether any part of it was quoted.
    pub fn word(&mut self, variables: &Variables) -> (String, bool) {
        let (mut word, mut is_quoted) = (String::new(), false);
        while let Some(next) = self.peek().filter(|c| !" \t\n;&|<>()".contains(*c)) {
            if self.eat("\\\n") {
                continue;
            }
            is_quoted |= "'\"\\".contains(next);
            if self.eat("'") {
                word += self.take_through('\'');
            } else if self.eat("\"") {
                word += &self.expand(Some('"'), variables);
            } else if self.eat("\\") {
                word += self.take_one();
            } else {
                word += &self.piece(variables);
            }
        }
        (word, is_quoted)
    }

    /// Reads text in double quotes up to `end`, or without one the body of a here-document.
    pub fn expand(&mut self, end: Option<char>, variables: &Variables) -> String {
        let (start, mut text) = (self.line, String::new());
        while self.peek().is_some() && self.peek() != end {
            if !self.eat("\\") {
                text += &self.piece(variables);
            } else if !self.eat("\n") {
                let is_escape = self.peek() == end || matches!(self.peek(), Some('$' | '`' | '\\'));
                text += if is_escape { self.take_one() } else { "\\" };
            }
        }
        self.close(start);
        text
    }

    /// One character, or the result of one expansion.
    fn piece(&mut self, variables: &Variables) -> String {
        let value_of = |name: &str| {
            variables
                .get(name)
                .cloned()
                .unwrap_or_else(|| mark(&format!("shell:{name}")))
        };
        if self.eat("$(") {
            let inner = self.take_bracketed('(', ')');
            let sum = inner
                .strip_prefix('(')
                .and_then(|sum| sum.strip_suffix(')'));
            sum.map_or_else(|| output_of(inner), |sum| calculate(sum, variables))
        } else if self.eat("`") {
            output_of(self.take_through('`'))
        } else if self.eat("${") {
            value_of(self.take_bracketed('{', '}'))
        } else if !self.eat("$") {
            self.take_one().into()
        } else if self.peek().is_some_and(|c| "?@*#$!".contains(c)) {
            value_of(self.take_one())
        } else {
            match self.take_while(|c| c.is_ascii_alphanumeric() || c == '_') {
                "" => "$".into(),
                name => value_of(name),
            }
        }
    }
}

/// What a command prints. That is known only of one which looks up a program.
pub fn output_of(command: &str) -> String {
    match command.split_whitespace().collect::<Vec<_>>()[..] {
        ["which", program] | ["command", "-v", program] | ["type", "-p" | "-P", program]
            if !program.contains(['$', '"', '\'']) =>
        {
            format!("/{program}")
        }
        _ if looks_like_signal(command) => mark_hiding_signal("shell:"),
        _ => mark("shell:"),
    }
}

/// Arithmetic with one operator, as in `$((20 - 5))`. Anything more is unknown.
fn calculate(sum: &str, variables: &Variables) -> String {
    let operand = |text: &str| {
        let name = text.trim().trim_matches(['$', '{', '}']);
        variables
            .get(name)
            .map_or(name, String::as_str)
            .parse::<i64>()
            .ok()
    };
    let result = || {
        let (left, right) = sum.split_once(['+', '-', '*', '/'])?;
        let (left_value, right_value) = (operand(left)?, operand(right)?);
        match sum.strip_prefix(left)?.chars().next()? {
            '+' => left_value.checked_add(right_value),
            '-' => left_value.checked_sub(right_value),
            '*' => left_value.checked_mul(right_value),
            _ => left_value.checked_div(right_value),
        }
    };
    let unknown = || mark(crate::text::unknown_in(sum).unwrap_or("shell:"));
    result().map_or_else(unknown, |number| number.to_string())
}
