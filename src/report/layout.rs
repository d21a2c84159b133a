//! Lines for a terminal: colour, columns and wrapping.

use anstyle::AnsiColor;
use base::State;
use base::text::printable;
use textwrap::core::Word;
use textwrap::{Options, WordSeparator, WordSplitter};

/// What the output can show.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Style {
    pub colour: bool,
    /// `None` where the output is no terminal: then no line is broken, so that `grep` finds it.
    pub width: Option<usize>,
}

/// What a piece of text means, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tone {
    Plain,
    Good,
    Caution,
    Bad,
    Quiet,
}

impl From<State> for Tone {
    fn from(state: State) -> Tone {
        match state {
            State::Ready => Tone::Good,
            State::Pending | State::Unknown => Tone::Caution,
            State::Broken => Tone::Bad,
        }
    }
}

impl Tone {
    fn style(self) -> anstyle::Style {
        match self {
            Tone::Plain => anstyle::Style::new(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Caution => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default(),
            Tone::Quiet => anstyle::Style::new().dimmed(),
        }
    }
}

/// How many columns the text takes on a page. A wide character takes two.
pub(crate) fn width_of(text: &str) -> usize {
    textwrap::core::display_width(&printable(text))
}

/// Splits at spaces, except between backticks: a command there must stay whole to be pasted.
fn words_and_commands(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let (mut is_quoted, mut ticks_left) = (false, line.matches('`').count());
    let pieces = line.split_inclusive(move |c| {
        if c == '`' {
            ticks_left -= 1;
            // A last backtick, as outside text may have, opens nothing.
            is_quoted = !is_quoted && ticks_left > 0;
        }
        c == ' ' && !is_quoted
    });
    Box::new(pieces.map(Word::from))
}

/// A report being written. It escapes all text, so that only its own methods can begin a line.
pub(crate) struct Page {
    style: Style,
    text: String,
    column: usize,
}

impl Page {
    pub(crate) fn new(style: Style) -> Page {
        Page {
            style,
            text: String::new(),
            column: 0,
        }
    }

    /// Writes nothing if there are no rows.
    pub(super) fn table<const N: usize>(
        &mut self,
        indent: usize,
        headings: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = [headings.map(String::from)]
            .into_iter()
            .chain(rows)
            .collect();
        let mut widths = [0; N];
        for (index, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            if let Some(width) = widths.get_mut(index) {
                *width = width_of(cell).max(*width);
            }
        }
        for (number, row) in rows.iter().enumerate().filter(|_| rows.len() > 1) {
            let tone = if number == 0 {
                Tone::Quiet
            } else {
                Tone::Plain
            };
            let mut column = indent;
            for (cell, width) in row.iter().zip(widths) {
                self.put(column, tone, cell);
                column += width + 2;
            }
            self.end();
        }
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }

    /// Whether a line of this many columns fits the terminal.
    pub(crate) fn fits(&self, columns: usize) -> bool {
        self.style.width.is_none_or(|width| columns <= width)
    }

    /// Writes at `column`, or where the line has got to if that is further.
    pub(crate) fn put(&mut self, column: usize, tone: Tone, text: &str) -> &mut Page {
        let (text, gap) = (printable(text), column.saturating_sub(self.column));
        let style = if self.style.colour { tone } else { Tone::Plain }.style();
        self.text += &format!("{}{style}{text}{style:#}", " ".repeat(gap));
        self.column += gap + width_of(&text);
        self
    }

    /// Writes words from `column` on, in as many lines as they need, and ends the line.
    pub(crate) fn flow(&mut self, column: usize, tone: Tone, text: &str) {
        let room = self
            .style
            .width
            .map_or(usize::MAX, |width| width.saturating_sub(column).max(20));
        // A name or a URL is never split, so that it can be copied.
        let options = Options::new(room)
            .break_words(false)
            .word_separator(WordSeparator::Custom(words_and_commands))
            .word_splitter(WordSplitter::NoHyphenation);
        for line in textwrap::wrap(&printable(text), options) {
            self.put(column, tone, &line).end();
        }
    }

    /// Ends the line.
    pub(crate) fn end(&mut self) {
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
        self.column = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flowed(text: &str) -> String {
        let mut page = Page::new(Style {
            colour: false,
            width: Some(24),
        });
        page.flow(0, Tone::Plain, text);
        page.finish()
    }

    #[test]
    fn a_quoted_command_is_never_broken_but_a_stray_backtick_holds_nothing() {
        assert_eq!(
            flowed("start it with `systemctl start --no-block app` and wait"),
            "start it with\n`systemctl start --no-block app`\nand wait\n"
        );
        assert_eq!(
            flowed("no `such file or directory here"),
            "no `such file or\ndirectory here\n"
        );
    }
}
