//! A person with credentials, on a host that is in no group.

use super::group::ScalingGroup;
use crate::{Ran, Running, binary, pause};

impl ScalingGroup {
    /// Starts `recover` with nothing but the store.
    pub fn spawn_recover(&self, flags: &str) -> Running {
        let store = self.template.store.as_ref().unwrap();
        let agent = self.operator.agent().envs(store.variables.clone());
        let line = format!("recover --config /dev/null --store {} {flags}", store.url);
        self.lan.switch.visit(|| agent.spawn(&line))
    }

    /// A person who, after this many seconds, pastes each `--confirm` command that `recover` shows.
    pub fn spawn_person(&self, seconds: u64) -> Running {
        let store = self.template.store.as_ref().unwrap();
        let agent = self.operator.agent().envs(store.variables.clone());
        let recover = format!(
            "{} recover --config /dev/null --store {}",
            binary().display(),
            store.url
        );
        let script = format!(
            "sleep {seconds}; while sleep 2; do \
               token=$({recover} | sed -n 's/.*--confirm //p'); [ -z \"$token\" ] || {recover} --confirm $token; \
             done"
        );
        self.lan
            .switch
            .visit(|| agent.through(["sh", "-c", &script]).spawn(""))
    }

    /// `recover --format json`.
    #[track_caller]
    pub fn recover(&mut self, flags: &str) -> Ran {
        let running = self.spawn_recover(&format!("--format json {flags}"));
        self.wait_for(running)
    }

    /// Runs `recover` until its report has these words.
    #[track_caller]
    pub fn recover_until(&mut self, words: &str) -> Ran {
        let began = std::time::Instant::now();
        loop {
            let ran = self.recover("");
            if ran.has(words) || began.elapsed() > 2 * crate::TIMEOUT {
                return ran.says(words);
            }
            pause(0.5);
        }
    }

    /// Confirms the plan that this report shows.
    #[track_caller]
    pub fn confirm(&mut self, plan: &Ran) -> Ran {
        let token = plan.report()["recovery"]["token"].clone();
        self.recover(&format!("--confirm {}", token.as_str().unwrap()))
    }

    /// Waits for a plan, once every active instance has reported, and confirms it.
    #[track_caller]
    pub fn order_recovery(&mut self) -> Ran {
        loop {
            let plan = self.recover_until("--confirm").exits(1);
            let ordered = self.confirm(&plan);
            if !ordered.has("the token is not that of the present plan") {
                ordered.exits(0);
                return plan;
            }
        }
    }

    /// Waits until the active instances, and no others, are the voters of one cluster.
    #[track_caller]
    pub fn run_until_whole(&mut self) {
        let is_whole = |group: &ScalingGroup| {
            let active = group.active();
            let sees_them =
                |number: &usize| group.voters_seen_by(*number).as_ref() == Some(&active);
            !active.is_empty() && active.iter().all(sees_them)
        };
        assert!(
            self.run_for(3 * crate::TIMEOUT, is_whole),
            "the cluster never became whole"
        );
    }
}
