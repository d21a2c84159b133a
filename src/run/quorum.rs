//! Decides whether etcd's quorum needs this member. Pure.

use aws::signal::Ledger;
use base::{MemberAnswer, Memory, QuorumAnswer, StateChange};

use super::request::RepeatedRequest;

/// Keeps the evidence on whether quorum needs this member. A FAILURE gets the instance terminated,
/// so no FAILURE is sent while `reason_to_withhold` returns a reason.
#[derive(Default)]
pub(super) struct QuorumGuard {
    pub request: RepeatedRequest,
    /// This member's last answer to this process.
    own_answer: Option<MemberAnswer>,
    /// The instance that saved this member's last answer in the state directory, and that answer.
    stored: Option<(Option<String>, MemberAnswer)>,
    /// The newest evidence of any kind.
    latest: Option<QuorumAnswer>,
    /// The reason from the last `AskQuorum`, if its answer was `MustStay`. The checks' own
    /// polls say nothing about the lock, and do not change this field.
    must_stay: Option<String>,
}

impl QuorumGuard {
    pub fn load(&mut self, memory: &Memory) {
        if self.own_answer.is_none() && memory.member.is_some() {
            self.stored = memory.member.clone();
        }
    }

    /// Records the answer to `Action::AskQuorum`.
    pub fn take_answer(&mut self, answer: QuorumAnswer) {
        self.request.answer(None);
        self.must_stay = match &answer {
            QuorumAnswer::MustStay(reason) => Some(reason.clone()),
            _ => None,
        };
        self.observe(answer);
    }

    pub fn observe(&mut self, answer: QuorumAnswer) {
        if let QuorumAnswer::Own(own) = &answer {
            self.own_answer = Some(own.clone());
        }
        self.latest = Some(answer);
    }

    pub fn last_answer(&self, ledger: &Ledger) -> Option<&MemberAnswer> {
        let stored = self
            .stored
            .as_ref()
            .filter(|(instance, _)| ledger.is_ours(instance.as_deref()));
        self.own_answer
            .as_ref()
            .or(stored.map(|(_, answer)| answer))
    }

    /// The write that saves this member's last answer, if it has changed. A change only in the
    /// wording of `needed` does not count.
    pub fn take_change(&mut self, ledger: &Ledger) -> Option<StateChange> {
        let (own_answer, instance) = (
            self.own_answer.as_ref()?,
            ledger.instance().map(str::to_owned),
        );
        let without_wording = |answer: &MemberAnswer| MemberAnswer {
            needed: answer.needed.as_ref().map(|_| String::new()),
            ..answer.clone()
        };
        if self.stored.as_ref().is_some_and(|(writer, stored)| {
            *writer == instance && without_wording(stored) == without_wording(own_answer)
        }) {
            return None;
        }
        self.stored = Some((instance.clone(), own_answer.clone()));
        Some(StateChange::Member {
            instance,
            answer: own_answer.clone(),
        })
    }

    /// Why a FAILURE must be withheld, if it must. A current answer from the cluster overrides this
    /// member's remembered answer.
    pub fn reason_to_withhold(&self, ledger: &Ledger) -> Option<String> {
        let remembered = || {
            let needed = self.last_answer(ledger)?.needed.as_ref()?;
            Some(format!("at this member's last answer {needed}"))
        };
        match &self.latest {
            _ if self.must_stay.is_some() => self.must_stay.clone(),
            Some(
                QuorumAnswer::Own(MemberAnswer { needed, .. }) | QuorumAnswer::Cluster { needed },
            ) => needed.clone(),
            Some(QuorumAnswer::CannotTell(cause)) => remembered().or_else(|| {
                Some(format!(
                    "an etcd member runs on this host, and quorum may need it: {cause}"
                ))
            }),
            Some(QuorumAnswer::NoMember | QuorumAnswer::MustStay(_)) | None => remembered(),
        }
    }
}
