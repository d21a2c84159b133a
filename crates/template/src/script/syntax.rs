//! The tree that the interpreter walks: brush-parser's, with its words parsed and with only what
//! bears on a signal.

use std::sync::Arc;

use crate::text::{Source, Text};

pub struct Script {
    pub body: Node,
    /// The signals that it spells out, whether or not it gets to them.
    pub signals: Vec<WrittenSignal>,
}

#[derive(Clone)]
pub struct WrittenSignal {
    pub line: usize,
    /// Each expansion in them is unknown.
    pub words: Vec<Text>,
    /// The function whose body holds it.
    pub function: Option<String>,
}

pub enum Node {
    List(Vec<Node>),
    Background(Box<Node>),
    /// The first command, and each later one with whether `&&` comes before it, and not `||`.
    AndOr(Box<Node>, Vec<(bool, Node)>),
    Not(Box<Node>),
    Pipeline(Vec<Node>),
    Subshell(Box<Node>),
    /// Each condition with its branch. An `else` has an empty list as its condition.
    If(Vec<(Node, Node)>),
    While {
        condition: Box<Node>,
        body: Box<Node>,
    },
    /// The command's words are the loop's values.
    For {
        variable: String,
        values: Simple,
        body: Box<Node>,
    },
    /// The command's one word is the value that the patterns are held against.
    Case {
        value: Simple,
        items: Vec<(Vec<Word>, Node)>,
    },
    Function(String, Arc<Node>),
    /// The command has only the redirections.
    Redirected(Box<Node>, Simple),
    Simple(Simple),
}

#[derive(Default)]
pub struct Simple {
    /// In the template.
    pub line: usize,
    pub assignments: Vec<(String, Word)>,
    pub words: Vec<Word>,
    /// A here-document or a here-string.
    pub input: Option<Word>,
    /// The file that its output goes to, and whether that is appended to.
    pub output: Option<(Word, bool)>,
    /// The commands in `$(...)` of all its words, in order.
    pub substitutions: Vec<Node>,
}

pub type Word = Vec<Piece>;

pub enum Piece {
    Literal(Text),
    Quoted(Word),
    /// A variable, an argument such as `1`, or one of `?`, `#`, `@` and `*`.
    Parameter(String),
    /// `${NAME:-WORD}`
    Default(String, Word),
    /// An index into the command's `substitutions`.
    Substitution(usize),
    Arithmetic(Word),
}

impl Piece {
    pub fn unknown(line: usize, description: &str) -> Piece {
        Piece::Literal(Text::unknown(line, Source::other(description)))
    }
}
