//! Has brush-parser read a script, and turns its tree into ours.

use std::sync::Arc;

use brush_parser::ast::{self, BinaryPredicate, ExtendedTestExpr, UnaryPredicate};
use brush_parser::word::{self, Parameter, ParameterExpr, WordPiece, WordPieceWithSource};
use brush_parser::{
    ParseError, ParserOptions, TokenizerError, parse_tokens, uncached_tokenize_str,
};

use super::programs::{is_signal, names_signal_program};
use super::syntax::{Node, Piece, Script, Simple, Word, WrittenSignal};
use crate::placeholders::Placeholders;
use crate::text::{Source, Text};

/// How deep a script's commands and expansions may nest.
const MAX_DEPTH: usize = 32;

pub enum ScriptError {
    /// The parser stops at this line of the template.
    Syntax(usize),
    /// The here-document that starts on this line never ends, and takes in a signal.
    OpenHereDocument(usize),
    TooComplex,
    TooSlow,
    Panic,
}

/// The parser may recurse deeply, take long or panic, so call this through `parse`.
pub fn convert(source: &Placeholders) -> Converted<Script> {
    let mut converter = Converter {
        source,
        first_line: 1,
        depth: 0,
        function: None,
        signals: Vec::new(),
    };
    let body = converter.script(&source.plain, 1)?;
    let signals = converter.signals;
    Ok(Script { body, signals })
}

/// A home directory is of no interest.
fn options() -> ParserOptions {
    ParserOptions {
        tilde_expansion_at_word_start: false,
        ..ParserOptions::default()
    }
}

type Converted<T> = Result<T, ScriptError>;

struct Converter<'a> {
    source: &'a Placeholders,
    /// The line of `source` on which the text starts that is being converted: that of a `$(...)` within it.
    first_line: usize,
    depth: usize,
    function: Option<String>,
    signals: Vec<WrittenSignal>,
}

impl Converter<'_> {
    fn script(&mut self, text: &str, first_line: usize) -> Converted<Node> {
        self.first_line = first_line;
        let program = self.program(text)?;
        let lists = program.complete_commands.iter().map(|list| self.list(list));
        lists.collect::<Converted<_>>().map(Node::List)
    }

    fn program(&self, text: &str) -> Converted<ast::Program> {
        // The parser takes the `;;` of this loop for that of a `case`.
        let text = &text.replace("((;;))", "((; ;))");
        let read = |end: &str| {
            let tokens =
                uncached_tokenize_str(&format!("{text}\n{end}\n"), &options().tokenizer_options());
            let tokens = tokens.map_err(|inner| ParseError::Tokenizing {
                inner,
                position: None,
            })?;
            parse_tokens(&tokens, &options())
        };
        let line = |number: usize| self.source.line(self.first_line + number.saturating_sub(1));
        let last = text.lines().count();
        read("").or_else(|error| match error {
            // The shell ends such a here-document at the end of the script.
            ParseError::Tokenizing {
                inner: TokenizerError::UnterminatedHereDocuments(word, position),
                ..
            } => {
                let number = position.split(',').next().and_then(|it| it.parse().ok());
                let number = number.unwrap_or(last);
                if text.lines().skip(number).any(names_signal_program) {
                    return Err(ScriptError::OpenHereDocument(line(number)));
                }
                read(&brush_parser::unquote_str(&word))
                    .map_err(|_| ScriptError::Syntax(line(number)))
            }
            ParseError::ParsingNear(position)
            | ParseError::Tokenizing {
                inner:
                    TokenizerError::UnterminatedSingleQuote(position)
                    | TokenizerError::UnterminatedDoubleQuote(position)
                    | TokenizerError::UnterminatedBackquote(position),
                ..
            } => Err(ScriptError::Syntax(line(position.line))),
            _ => Err(ScriptError::Syntax(line(last))),
        })
    }

    fn nested<T>(&mut self, convert: impl FnOnce(&mut Self) -> Converted<T>) -> Converted<T> {
        if self.depth >= MAX_DEPTH {
            return Err(ScriptError::TooComplex);
        }
        self.depth += 1;
        let converted = convert(self);
        self.depth -= 1;
        converted
    }

    /// The line of `source` on which a word stands.
    fn number_of(&self, word: &ast::Word) -> usize {
        let own = word.loc.as_ref().map_or(1, |span| span.start.line);
        self.first_line + own.saturating_sub(1)
    }

    fn command_at(&self, number: usize) -> Simple {
        Simple {
            line: self.source.line(number),
            ..Simple::default()
        }
    }

    fn list(&mut self, list: &ast::CompoundList) -> Converted<Node> {
        let mut nodes = Vec::new();
        for ast::CompoundListItem(commands, separator) in &list.0 {
            let mut node = self.pipeline(&commands.first)?;
            if !commands.additional.is_empty() {
                let later = commands.additional.iter().map(|next| match next {
                    ast::AndOr::And(pipeline) => Ok((true, self.pipeline(pipeline)?)),
                    ast::AndOr::Or(pipeline) => Ok((false, self.pipeline(pipeline)?)),
                });
                node = Node::AndOr(node.into(), later.collect::<Converted<_>>()?);
            }
            nodes.push(match separator {
                ast::SeparatorOperator::Async => Node::Background(node.into()),
                ast::SeparatorOperator::Sequence => node,
            });
        }
        Ok(Node::List(nodes))
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline) -> Converted<Node> {
        let node = match pipeline.seq.as_slice() {
            [only] => self.command(only)?,
            all => {
                let commands = all.iter().map(|command| self.command(command));
                Node::Pipeline(commands.collect::<Converted<_>>()?)
            }
        };
        Ok(if pipeline.bang {
            Node::Not(node.into())
        } else {
            node
        })
    }

    fn command(&mut self, command: &ast::Command) -> Converted<Node> {
        self.nested(|this| match command {
            ast::Command::Simple(simple) => this.simple(simple).map(Node::Simple),
            ast::Command::Compound(compound, redirects) => this.redirected(compound, redirects),
            ast::Command::ExtendedTest(test, _) => this.test(&test.expr),
            ast::Command::Function(ast::FunctionDefinition { fname, body }) => {
                let outer = this.function.replace(fname.value.clone());
                let body = this.redirected(&body.0, &body.1)?;
                this.function = outer;
                Ok(Node::Function(fname.value.clone(), Arc::new(body)))
            }
        })
    }

    fn redirected(
        &mut self,
        compound: &ast::CompoundCommand,
        redirects: &Option<ast::RedirectList>,
    ) -> Converted<Node> {
        let node = self.compound(compound)?;
        let Some(ast::RedirectList(redirects)) = redirects else {
            return Ok(node);
        };
        let mut command = self.command_at(self.first_line);
        for redirect in redirects {
            self.redirect(redirect, &mut command)?;
        }
        Ok(Node::Redirected(node.into(), command))
    }

    fn compound(&mut self, compound: &ast::CompoundCommand) -> Converted<Node> {
        use ast::CompoundCommand as Kind;
        Ok(match compound {
            Kind::BraceGroup(group) => self.list(&group.list)?,
            Kind::Subshell(subshell) => Node::Subshell(self.list(&subshell.list)?.into()),
            Kind::Coprocess(process) => Node::Background(self.command(&process.body)?.into()),
            Kind::Arithmetic(ast::ArithmeticCommand { expr, loc }) => {
                let number = self.first_line + loc.start.line.saturating_sub(1);
                let mut command = self.command_at(number);
                let sum = self.text(&expr.value, number, &mut command)?;
                let name = Piece::Literal(Text::at(command.line, "let"));
                command.words = vec![vec![name], vec![Piece::Quoted(sum)]];
                Node::Simple(command)
            }
            Kind::IfClause(clause) => {
                let mut branches = vec![(self.list(&clause.condition)?, self.list(&clause.then)?)];
                for other in clause.elses.iter().flatten() {
                    let condition = other.condition.as_ref().map(|list| self.list(list));
                    let condition = condition.transpose()?.unwrap_or(Node::List(Vec::new()));
                    branches.push((condition, self.list(&other.body)?));
                }
                Node::If(branches)
            }
            Kind::WhileClause(clause) => Node::While {
                condition: self.list(&clause.0)?.into(),
                body: self.list(&clause.1.list)?.into(),
            },
            Kind::UntilClause(clause) => Node::While {
                condition: Node::Not(self.list(&clause.0)?.into()).into(),
                body: self.list(&clause.1.list)?.into(),
            },
            Kind::ForClause(clause) => Node::For {
                variable: clause.variable_name.clone(),
                values: self.words(clause.values.iter().flatten())?,
                body: self.list(&clause.body.list)?.into(),
            },
            Kind::ArithmeticForClause(clause) => {
                let start = clause.initializer.as_ref().map_or("", |start| &start.value);
                Node::For {
                    variable: start.split('=').next().unwrap_or_default().trim().into(),
                    values: Simple::default(),
                    body: self.list(&clause.body.list)?.into(),
                }
            }
            Kind::CaseClause(clause) => {
                let mut items = Vec::new();
                for item in &clause.cases {
                    let body = item.cmd.as_ref().map(|list| self.list(list)).transpose()?;
                    let patterns = self.words(&item.patterns)?.words;
                    items.push((patterns, body.unwrap_or(Node::List(Vec::new()))));
                }
                let value = self.unsplit(&[&clause.value])?;
                Node::Case { value, items }
            }
        })
    }

    /// `[[ ... ]]`, as calls of `test`.
    fn test(&mut self, test: &ExtendedTestExpr) -> Converted<Node> {
        let (operator, operands) = match test {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                let is_and = matches!(test, ExtendedTestExpr::And(..));
                return self.nested(|this| {
                    let first = this.test(left)?.into();
                    Ok(Node::AndOr(first, vec![(is_and, this.test(right)?)]))
                });
            }
            ExtendedTestExpr::Not(inner) => {
                return self.nested(|this| Ok(Node::Not(this.test(inner)?.into())));
            }
            ExtendedTestExpr::Parenthesized(inner) => return self.nested(|this| this.test(inner)),
            ExtendedTestExpr::UnaryTest(UnaryPredicate::StringHasNonZeroLength, word) => {
                ("-n".into(), vec![word])
            }
            ExtendedTestExpr::UnaryTest(operator, word) => (operator.to_string(), vec![word]),
            ExtendedTestExpr::BinaryTest(BinaryPredicate::StringContainsSubstring, left, right) => {
                ("=~".into(), vec![left, right])
            }
            ExtendedTestExpr::BinaryTest(operator, left, right) => {
                (operator.to_string(), vec![left, right])
            }
        };
        let mut command = self.unsplit(&operands)?;
        let literal = |text: &str| vec![Piece::Literal(Text::at(command.line, text))];
        let (name, operator) = (literal("test"), literal(&operator));
        command.words.insert(operands.len() - 1, operator);
        command.words.insert(0, name);
        Ok(Node::Simple(command))
    }

    /// A command with just these words.
    fn words<'w>(&mut self, words: impl IntoIterator<Item = &'w ast::Word>) -> Converted<Simple> {
        let mut command = self.command_at(self.first_line);
        for word in words {
            let converted = self.word(word, &mut command)?;
            if command.words.is_empty() {
                command.line = self.source.line(self.number_of(word));
            }
            command.words.push(converted);
        }
        Ok(command)
    }

    /// Like `words`, where the shell splits no expansion.
    fn unsplit(&mut self, words: &[&ast::Word]) -> Converted<Simple> {
        let mut command = self.words(words.iter().copied())?;
        for word in &mut command.words {
            *word = vec![Piece::Quoted(std::mem::take(word))];
        }
        Ok(command)
    }

    fn simple(&mut self, simple: &ast::SimpleCommand) -> Converted<Simple> {
        use ast::CommandPrefixOrSuffixItem as Item;
        let mut command = self.words(&simple.word_or_name)?;
        let before = simple.prefix.iter().flat_map(|prefix| &prefix.0);
        let after = simple.suffix.iter().flat_map(|suffix| &suffix.0);
        let items = (before.map(|item| (item, true))).chain(after.map(|item| (item, false)));
        for (item, is_before_name) in items {
            let word = match item {
                Item::IoRedirect(redirect) => {
                    self.redirect(redirect, &mut command)?;
                    continue;
                }
                Item::AssignmentWord(assignment, word) => {
                    let number = self.number_of(word);
                    let (name, value) = self.assignment(assignment, number, &mut command)?;
                    if is_before_name {
                        if simple.word_or_name.is_none() {
                            command.line = self.source.line(number);
                        }
                        command.assignments.push((name, value));
                        continue;
                    }
                    let name = Piece::Literal(self.source.restore(&(name + "="), |_| number));
                    vec![name, Piece::Quoted(value)]
                }
                Item::Word(word) => self.word(word, &mut command)?,
                Item::ProcessSubstitution(..) => vec![Piece::unknown(command.line, OUTPUT)],
            };
            command.words.push(word);
        }
        let words: Vec<_> = command.words.iter().map(|word| literal(word)).collect();
        if is_signal(&words) {
            self.signals.push(WrittenSignal {
                line: command.line,
                words,
                function: self.function.clone(),
            });
        }
        Ok(command)
    }

    fn assignment(
        &mut self,
        assignment: &ast::Assignment,
        number: usize,
        command: &mut Simple,
    ) -> Converted<(String, Word)> {
        let name = assignment.name.to_string();
        let mut value = Vec::from_iter(
            assignment
                .append
                .then(|| Piece::Default(name.clone(), Vec::new())),
        );
        match &assignment.value {
            ast::AssignmentValue::Scalar(word) => {
                value.extend(self.text(&word.value, number, command)?);
            }
            ast::AssignmentValue::Array(_) => value.push(Piece::unknown(command.line, "an array")),
        }
        Ok((name, value))
    }

    fn redirect(&mut self, redirect: &ast::IoRedirect, command: &mut Simple) -> Converted<()> {
        use ast::{IoFileRedirectKind as Kind, IoFileRedirectTarget as Target, IoRedirect};
        match redirect {
            IoRedirect::File(None | Some(0), Kind::Read, _) => {
                command.input = Some(vec![Piece::unknown(command.line, "a file's content")]);
            }
            IoRedirect::File(None | Some(1), kind, target) => {
                let file = match target {
                    Target::Filename(file) => self.word(file, command)?,
                    _ => Vec::new(),
                };
                command.output = Some((file, matches!(kind, Kind::Append)));
            }
            IoRedirect::File(..) => {}
            IoRedirect::OutputAndError(file, appends) => {
                command.output = Some((self.word(file, command)?, *appends));
            }
            IoRedirect::HereString(_, word) => {
                let mut input = self.word(word, command)?;
                input.push(Piece::Literal(Text::at(command.line, "\n")));
                command.input = Some(input);
            }
            IoRedirect::HereDocument(_, document) => {
                let (text, number) = (&document.doc.value, self.number_of(&document.here_end) + 1);
                command.input = Some(if document.requires_expansion {
                    let pieces = word::parse_heredoc(text, &options());
                    let pieces = pieces.map_err(|_| ScriptError::Syntax(command.line))?;
                    self.pieces(&pieces, text, number, command)?
                } else {
                    vec![Piece::Literal(self.source.restore(text, |at| number + at))]
                });
            }
        }
        Ok(())
    }

    fn word(&mut self, word: &ast::Word, command: &mut Simple) -> Converted<Word> {
        self.text(&word.value, self.number_of(word), command)
    }

    /// The word `text`, which starts on the line `number` of `source`.
    fn text(&mut self, text: &str, number: usize, command: &mut Simple) -> Converted<Word> {
        let pieces = word::parse(text, &options());
        let pieces = pieces.map_err(|_| ScriptError::Syntax(self.source.line(number)))?;
        self.nested(|this| this.pieces(&pieces, text, number, command))
    }

    fn pieces(
        &mut self,
        pieces: &[WordPieceWithSource],
        text: &str,
        mut number: usize,
        command: &mut Simple,
    ) -> Converted<Word> {
        let mut word = Vec::new();
        for WordPieceWithSource {
            piece,
            start_index,
            end_index,
        } in pieces
        {
            let written = text.get(*start_index..*end_index).unwrap_or_default();
            let source = self.source;
            let literal = |text: &str| Piece::Literal(source.restore(text, |at| number + at));
            word.push(match piece {
                WordPiece::Text(text) => literal(text),
                WordPiece::SingleQuotedText(text) => Piece::Quoted(vec![literal(text)]),
                WordPiece::AnsiCQuotedText(text) => literal(&text.replace("\\n", "\n")),
                WordPiece::EscapeSequence(text) => literal(text.get(1..).unwrap_or_default()),
                WordPiece::TildeExpansion(_) => literal(written),
                WordPiece::DoubleQuotedSequence(inner)
                | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    Piece::Quoted(self.pieces(inner, text, number, command)?)
                }
                WordPiece::CommandSubstitution(inner)
                | WordPiece::BackquotedCommandSubstitution(inner) => {
                    match self.nested(|this| this.substitution(inner, number))? {
                        Some(node) => {
                            command.substitutions.push(node);
                            Piece::Substitution(command.substitutions.len() - 1)
                        }
                        None => Piece::unknown(source.line(number), OUTPUT),
                    }
                }
                WordPiece::ArithmeticExpression(sum) => {
                    Piece::Arithmetic(self.text(&sum.value, number, command)?)
                }
                // It stays as it is written, so that the missing `Fn::Sub` can be reported.
                WordPiece::ParameterExpansion(_) if written.starts_with("${AWS::") => {
                    literal(written)
                }
                WordPiece::ParameterExpansion(ParameterExpr::Parameter {
                    parameter,
                    indirect: false,
                }) => Piece::Parameter(name_of(parameter)),
                WordPiece::ParameterExpansion(ParameterExpr::UseDefaultValues {
                    parameter,
                    indirect: false,
                    default_value,
                    ..
                }) => {
                    let default = default_value.as_deref().unwrap_or_default();
                    Piece::Default(name_of(parameter), self.text(default, number, command)?)
                }
                WordPiece::ParameterExpansion(_) => {
                    Piece::unknown(source.line(number), "a part of a shell variable")
                }
            });
            number += written.matches('\n').count();
        }
        Ok(word)
    }

    /// A syntax error in `$(...)` or in backquotes ends only that command.
    fn substitution(&mut self, text: &str, number: usize) -> Converted<Option<Node>> {
        let outer = self.first_line;
        let node = self.script(text, number);
        self.first_line = outer;
        match node {
            Err(ScriptError::Syntax(_)) if !names_signal_program(text) => Ok(None),
            node => node.map(Some),
        }
    }
}

/// What an unknown value is called that a command prints.
pub const OUTPUT: &str = "a command's output";

fn name_of(parameter: &Parameter) -> String {
    let written = parameter.to_string();
    let name = written.strip_prefix('$').unwrap_or(&written);
    name.trim_matches(['{', '}']).into()
}

/// A word as far as it can be told without running anything.
fn literal(word: &[Piece]) -> Text {
    let mut text = Text::default();
    for piece in word {
        match piece {
            Piece::Literal(part) => text.push(part),
            Piece::Quoted(inner) => text.push(&literal(inner)),
            _ => text.push(&Text::unknown(1, Source::other("an expansion"))),
        }
    }
    text
}
