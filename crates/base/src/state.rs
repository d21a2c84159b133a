//! The four states of a check.

/// The state of a check, ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// Will not get better unless someone acts.
    Broken,
    /// May get better.
    Pending,
    /// Could not poll.
    Unknown,
    Ready,
}

impl State {
    pub const ALL: [State; 4] = [State::Ready, State::Pending, State::Broken, State::Unknown];

    pub fn as_str(self) -> &'static str {
        match self {
            State::Broken => "broken",
            State::Pending => "pending",
            State::Unknown => "unknown",
            State::Ready => "ready",
        }
    }
}
