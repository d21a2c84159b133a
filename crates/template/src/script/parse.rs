//! Parses a script within limits of size, stack and time, on a thread whose panic is contained.

use std::cell::OnceCell;
use std::sync::{Once, mpsc};
use std::time::Duration;

use super::convert::{ScriptError, convert};
use super::syntax::Script;
use crate::placeholders::Placeholders;
use crate::text::Text;

/// EC2 takes 16 KiB of user data. cfn-init's metadata may hold longer scripts.
pub const MAX_SCRIPT: usize = 128 * 1024;
/// The parser backtracks, and takes several times longer for each level of brackets in a word.
const MAX_BRACKETS_IN_LINE: usize = 8;
/// The parser recurses without a limit. This many brackets and keywords fit `STACK`, however they nest.
const MAX_OPENINGS: usize = 4000;
const STACK: usize = 64 << 20;
/// For nesting that spans lines. An ordinary script takes about a millisecond.
const TIME_LIMIT: Duration = Duration::from_secs(3);

pub fn parse(script: &Text) -> Result<Script, ScriptError> {
    if !is_within_limits(script.as_str()) {
        return Err(ScriptError::TooComplex);
    }
    let (source, (sender, receiver)) = (Placeholders::new(script), mpsc::channel());
    static HOOK: Once = Once::new();
    HOOK.call_once(contain_panics);
    let work = move || {
        let _ = RESULT.with(|result| result.set(sender.clone()));
        let _ = sender.send(convert(&source));
    };
    let thread = std::thread::Builder::new().stack_size(STACK).spawn(work);
    thread.map_err(|_| ScriptError::TooComplex)?;
    (receiver.recv_timeout(TIME_LIMIT)).unwrap_or(Err(ScriptError::TooSlow))
}

fn is_within_limits(script: &str) -> bool {
    let keywords = (script.split(|c: char| !c.is_ascii_alphabetic()))
        .filter(|word| ["if", "for", "while", "until", "case", "coproc"].contains(word));
    let openings = script.matches(['(', '{', '[', '!']).count() + keywords.count();
    let is_shallow = |line: &str| {
        let (mut depth, mut previous) = (0_usize, 0);
        line.bytes().all(|byte| {
            match (std::mem::replace(&mut previous, byte), byte) {
                (_, b'(') | (b'$', b'{' | b'[') => depth += 1,
                (_, b')' | b'}' | b']') => depth = depth.saturating_sub(1),
                _ => {}
            }
            depth <= MAX_BRACKETS_IN_LINE
        })
    };
    script.len() <= MAX_SCRIPT && openings <= MAX_OPENINGS && script.lines().all(is_shallow)
}

thread_local! {
    /// On the parser's thread, where its result goes.
    static RESULT: OnceCell<mpsc::Sender<Result<Script, ScriptError>>> = const { OnceCell::new() };
}

/// The parser panics on some scripts, such as one with a huge number before a redirection. A panic aborts the
/// process once its hook returns, so on the parser's thread the hook reports it and never returns.
fn contain_panics() {
    let previous = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let Some(sender) = RESULT.with(|result| result.get().cloned()) else {
            return previous(panic);
        };
        let _ = sender.send(Err(ScriptError::Panic));
        // Where panics unwind, as in tests, the thread can end, and must free the hook's lock.
        if cfg!(panic = "abort") {
            loop {
                std::thread::park();
            }
        }
    }));
}
