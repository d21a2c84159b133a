//! Splits a shell script into its simple commands. It does not follow the control flow: a command
//! in a branch or a function counts like any other.

use crate::text::{Text, mark};
use crate::words::{Cursor, MAX_VALUE_LENGTH, Variables, output_of};

/// Words that may come before a command's name.
const KEYWORDS: [&str; 9] = [
    "if", "then", "elif", "else", "while", "until", "do", "!", "time",
];

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub words: Vec<String>,
    /// In the template.
    pub line: usize,
    /// Whether it follows `||`, and so runs only after a failure.
    pub is_fallback: bool,
    /// Whether it reads the output of the command before it.
    pub is_piped: bool,
    /// A here-document.
    pub input: Option<Text>,
    /// Whether the here-document runs to the script's end, past a delimiter with blanks around it.
    pub misses_delimiter: bool,
    /// The file that its output goes to, and whether that is appended to.
    pub output: Option<(String, bool)>,
}

/// A here-document whose body starts on the next line.
struct Pending {
    command: usize,
    delimiter: String,
    is_quoted: bool,
    /// `<<-` lets tabs come before the delimiter.
    strips_tabs: bool,
}

struct Scanner<'a> {
    script: &'a Text,
    cursor: Cursor<'a>,
    variables: &'a mut Variables,
    done: Vec<Command>,
    current: Command,
    pending: Vec<Pending>,
    /// For each bracket that is open, whether it follows `||`.
    groups: Vec<bool>,
    /// Whether a label of a `case` comes next.
    expects_label: bool,
}

/// The second result is the template's line of a quote, bracket or here-document that is never
/// closed. Nothing after that is read.
pub fn commands(script: &Text, variables: &mut Variables) -> (Vec<Command>, Option<usize>) {
    let mut scanner = Scanner {
        script,
        cursor: Cursor::new(script.as_str()),
        variables,
        done: Vec::new(),
        current: Command::default(),
        pending: Vec::new(),
        groups: Vec::new(),
        expects_label: false,
    };
    while scanner.cursor.peek().is_some() {
        scanner.step();
    }
    let unclosed = scanner.cursor.unclosed.map(|index| script.line(index));
    if unclosed.is_none() {
        scanner.end_command();
    }
    (scanner.done, unclosed)
}

/// The name and the value of a word such as `A=b`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    word.split_once('=').filter(|(name, _)| is_name(name))
}

impl Scanner<'_> {
    fn step(&mut self) {
        let cursor = &mut self.cursor;
        if cursor.eat(" ") || cursor.eat("\t") || cursor.eat("\\\n") {
            return;
        }
        if cursor.eat("#") {
            cursor.take_while(|c| c != '\n');
        } else if cursor.eat("\n") {
            self.end_command();
            self.read_here_documents();
        } else if std::mem::take(&mut self.expects_label) {
            if !cursor.eat("esac") {
                cursor.take_through(')');
            }
        } else if cursor.eat(";;&") || cursor.eat(";;") || cursor.eat(";&") {
            self.end_command();
            self.expects_label = true;
        } else if cursor.eat("||") {
            self.end_command();
            self.current.is_fallback = true;
        } else if cursor.eat("|") {
            self.end_command();
            self.current.is_piped = true;
        } else if cursor.eat("<<<") {
            let line = self.script.line(cursor.line);
            self.current.input = Some(Text::at(line, &self.operand().0));
        } else if cursor.eat("<<") {
            let strips_tabs = cursor.eat("-");
            let (delimiter, is_quoted) = self.operand();
            self.pending.push(Pending {
                command: self.done.len(),
                delimiter,
                is_quoted,
                strips_tabs,
            });
        } else if cursor.eat(">&") || cursor.eat("<&") || cursor.eat("<") {
            self.operand();
        } else if cursor.eat(">") || cursor.eat("&>") {
            let appends = cursor.eat(">");
            self.current.output = Some((self.operand().0, appends));
        } else if cursor.eat("(") {
            self.open_bracket();
        } else if cursor.eat(")") {
            self.end_command();
            self.groups.pop();
        } else if cursor.eat("&") || cursor.eat(";") {
            self.end_command();
        } else {
            self.read_word();
        }
    }

    fn operand(&mut self) -> (String, bool) {
        self.cursor.take_while(|c| c == ' ' || c == '\t');
        self.cursor.word(self.variables)
    }

    /// What follows `(`: arithmetic, the `)` of a function's definition, or a subshell.
    fn open_bracket(&mut self) {
        if self.cursor.peek() == Some('(') {
            self.current.line = self.script.line(self.cursor.line);
            self.current.words = vec![output_of(self.cursor.take_bracketed('(', ')'))];
            return self.end_command();
        }
        self.cursor.take_while(|c| c == ' ');
        if self.cursor.eat(")") {
            self.define_function();
        } else {
            self.open_group();
        }
    }

    /// A function is kept among the variables, so that a trap or `sh -c` knows it too.
    fn define_function(&mut self) {
        if let Some(name) = std::mem::take(&mut self.current.words).pop() {
            self.variables.insert(name + "()", String::new());
        }
    }

    fn open_group(&mut self) {
        let is_fallback = self.current.is_fallback || self.groups.last() == Some(&true);
        self.end_command();
        self.groups.push(is_fallback);
    }

    fn starts_with(&self, word: &str) -> bool {
        self.current
            .words
            .first()
            .is_some_and(|first| first == word)
    }

    fn read_word(&mut self) {
        let line = self.script.line(self.cursor.line);
        let (mut word, is_quoted) = self.cursor.word(self.variables);
        // An array's items are no command.
        if word.ends_with('=') && self.cursor.eat("(") {
            self.cursor.take_bracketed('(', ')');
            word += &mark("shell:");
        }
        let is_first = self.current.words.is_empty();
        let is_descriptor = matches!(word.as_str(), "1" | "2") && self.cursor.peek() == Some('>');
        match word.as_str() {
            // Errors go to that file, and not the output.
            "2" if is_descriptor => {
                self.cursor.take_while(|c| c == '>' || c == '&');
                self.operand();
            }
            _ if is_descriptor => {}
            "{" if !is_quoted => {
                if self.starts_with("function") {
                    self.define_function();
                }
                self.open_group();
            }
            "in" if self.starts_with("case") => {
                self.current.words.clear();
                self.expects_label = true;
            }
            "}" if is_first => drop(self.groups.pop()),
            "" if !is_quoted => {}
            keyword if is_first && KEYWORDS.contains(&keyword) => {}
            _ => {
                if is_first {
                    self.current.line = line;
                }
                // An expansion outside quotes is split into words.
                if is_quoted || assignment(&word).is_some() {
                    self.current.words.push(word);
                } else {
                    self.current.words.extend(
                        word.split([' ', '\t', '\n'])
                            .filter(|part| !part.is_empty())
                            .map(String::from),
                    );
                }
            }
        }
    }

    /// A line may end after `||` or `|`, so an empty command keeps what those have set.
    fn end_command(&mut self) {
        if self.current.words.is_empty() && self.current.output.is_none() {
            return;
        }
        // A function with a sender's name runs in its place. Its body has been read already.
        let is_function = |name: &&str| self.variables.contains_key(&format!("{name}()"));
        if ["cfn-signal", "cfn-ready"]
            .iter()
            .any(|name| self.starts_with(name) && is_function(name))
        {
            self.current.words = vec![":".into()];
        }
        let mut command = std::mem::take(&mut self.current);
        command.is_fallback |= self.groups.last() == Some(&true);
        let declares = command.words.first().is_some_and(|word| {
            ["export", "local", "readonly", "declare"].contains(&word.as_str())
        });
        // These give a variable a value that is not known here.
        if let [program, names @ ..] = &command.words[..]
            && matches!(program.as_str(), "read" | "for")
        {
            for name in names.iter().take_while(|word| *word != "in") {
                self.variables
                    .insert(name.clone(), mark(&format!("shell:{name}")));
            }
        }
        let assignments = command
            .words
            .iter()
            .skip(usize::from(declares))
            .skip_while(|word| word.starts_with('-'));
        for (name, value) in assignments.map_while(|word| assignment(word)) {
            // Which of two assignments holds depends on the control flow.
            let is_certain = value.len() <= MAX_VALUE_LENGTH
                && self.variables.get(name).is_none_or(|known| known == value);
            let value = if is_certain {
                value.into()
            } else {
                mark(&format!("shell:{name}"))
            };
            self.variables.insert(name.into(), value);
        }
        self.done.push(command);
    }

    fn read_here_documents(&mut self) {
        for Pending {
            command,
            delimiter,
            is_quoted,
            strips_tabs,
        } in std::mem::take(&mut self.pending)
        {
            let (first, mut body) = (self.cursor.line, String::new());
            let (mut misses_delimiter, mut is_closed) = (false, false);
            while self.cursor.peek().is_some() {
                let line = self.cursor.take_while(|c| c != '\n');
                self.cursor.take_one();
                let bare = if strips_tabs {
                    line.trim_start_matches('\t')
                } else {
                    line
                };
                // cloud-init turns CRLF into LF.
                if bare.trim_end_matches('\r') == delimiter.trim_end_matches('\r') {
                    (misses_delimiter, is_closed) = (false, true);
                    break;
                }
                misses_delimiter |= line.trim() == delimiter;
                body.extend([line, "\n"]);
            }
            if !is_closed && !misses_delimiter {
                self.cursor.unclosed.get_or_insert(first.saturating_sub(1));
            }
            if !is_quoted {
                body = Cursor::new(&body).expand(None, self.variables);
            }
            if let Some(command) = self.done.get_mut(command) {
                command.misses_delimiter = misses_delimiter;
                command.input = Some(Text::with_lines(&body, |index| {
                    self.script.line(first + index)
                }));
            }
        }
    }
}
