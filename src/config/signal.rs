//! `[signal]`: where the verdict goes, and how.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use aws::signal::{
    AuthChoice, DeliverySpec, HandleSpec, HeatSpec, HeatStyle, HookSpec, StackSpec, TargetSpec,
    region_of_arn,
};
use base::duration;

use super::key::{FlagGroup, key, path, switch};
use super::source::ConfigError;
use super::table::{Table, table};
use super::values;

table! {
    struct Signal = "signal" {
        stack: String = key("stack", values::aws_name)
            .names_target()
            .flag(FlagGroup::Aws, "--stack NAME|ARN", "The stack [from the instance's tags]");
        resource: String = key("resource", values::aws_name)
            .names_target()
            .flag(
                FlagGroup::Targets,
                "--resource ID",
                "Signal the stack's resource that has this logical id",
            );
        stack_from_tags: bool = switch("stack-from-tags").names_target().flag(
            FlagGroup::Targets,
            "--stack-from-tags",
            "Signal the stack and resource in the instance's tags",
        );
        region: String = key("region", values::region)
            .flag(FlagGroup::Aws, "--region REGION", "The AWS region [the instance's]");
        id: String = key("id", values::id)
            .flag(FlagGroup::Aws, "--id ID", "The unique id that signals carry [the instance id]");
        auth: AuthChoice = key("auth", values::auth)
            .default("auto")
            .flag(
                FlagGroup::Targets,
                "--auth MODE",
                "sigv4 (IAM credentials), instance (no role) or auto",
            );
        wait_handles: HandleSpec = key("wait-handles", HandleSpec::parse)
            .list()
            .names_target()
            .shown_as(|handle| values::without_query(&handle.url))
            .flag(
                FlagGroup::Targets,
                "--wait-handle URL",
                "Signal this wait condition's URL, plain or base64",
            );
        heat_url: HeatSpec = key("heat-url", HeatSpec::parse)
            .names_target()
            .shown_as(|heat| values::without_query(&heat.handle.url))
            .flag(
                FlagGroup::Targets,
                "--heat-url URL",
                "Signal this OpenStack Heat wait condition's URL",
            );
        heat_token_file: PathBuf = path("heat-token-file")
            .flag(
                FlagGroup::Targets,
                "--heat-token-file FILE",
                "Read the token for --heat-url from this file",
            );
        heat_style: HeatStyle = key("heat-style", values::heat_style).flag(
            FlagGroup::Targets,
            "--heat-style STYLE",
            "The JSON format that --heat-url expects: cfn or native",
        );
        handle_cacert: PathBuf = path("handle-cacert")
            .flag(
                FlagGroup::Targets,
                "--handle-cacert FILE",
                "The CA to trust for --wait-handle and --heat-url",
            );
        lifecycle_hook: String = key("lifecycle-hook", values::aws_name)
            .names_target()
            .flag(
                FlagGroup::Targets,
                "--lifecycle-hook NAME",
                "Complete this Auto Scaling launch hook",
            );
        failure_tag: String = key("failure-tag", values::tag_key).flag(
            FlagGroup::Delivery,
            "--failure-tag KEY",
            "Write a failure's reason to this instance tag",
        );
        delivery_timeout: Duration = key("delivery-timeout", duration::parse).flag(
            FlagGroup::Delivery,
            "--delivery-timeout D",
            "How long to retry a signal [until the deadline, at least 3m]",
        );
        dry_run: bool = switch("dry-run")
            .flag(FlagGroup::Delivery, "--dry-run", "Show what would be sent, and send nothing")
            .help_position(10);
        state_dir: PathBuf = path("state-dir")
            .default("/var/lib/cfn-ready")
            .flag(FlagGroup::State, "--state-dir DIR", "Where to keep state between runs");
    }
}

impl Signal {
    /// The region that is given, or else the one in the stack's ARN.
    pub fn region(&self) -> Option<String> {
        let of_stack = || region_of_arn(&self.stack.get()?).map(str::to_owned);
        self.region.get().or_else(of_stack)
    }

    pub fn delivery(&self, targets: Vec<TargetSpec>) -> DeliverySpec {
        DeliverySpec {
            targets,
            dry_run: self.dry_run.is_on(),
            state_dir: self.state_dir.get().unwrap_or_default(),
            budget: self.delivery_timeout.get(),
            failure_tag: self.failure_tag.get(),
            caller: None,
        }
    }

    /// The targets that are named, or else the stack in the instance's tags.
    pub fn targets(&self) -> Result<Vec<TargetSpec>, ConfigError> {
        if !self.heat_url.is_set() {
            if let Some(source) = self.heat_token_file.source() {
                return Err(source.error("a Heat token needs --heat-url"));
            }
            if let Some(source) = self.heat_style.source() {
                return Err(source.error("a Heat style needs --heat-url"));
            }
        }
        let named = self.named_targets();
        match self.stack_from_tags.source() {
            _ if !named.is_empty() => Ok(named),
            Some(off) => Err(off.error("`stack-from-tags` is off, and there is no other target")),
            None => Ok(vec![self.stack_target(None, None)]),
        }
    }

    /// The targets that flags name completely, and that no file could therefore have changed.
    pub fn targets_of_flags(&self) -> Vec<TargetSpec> {
        let mut flags = self.clone();
        for raw in flags.raw_fields_mut() {
            if raw.key().names_target {
                raw.entries.retain(|entry| entry.source.is_flag());
            }
        }
        // A file might hold the other half of the name, so the tags cannot stand in for it.
        if flags.stack.is_set() != flags.resource.is_set() {
            flags.stack.clear();
            flags.resource.clear();
            flags.stack_from_tags.clear();
        }
        flags.named_targets()
    }

    fn named_targets(&self) -> Vec<TargetSpec> {
        let mut targets = Vec::new();
        if let Some(hook) = self.lifecycle_hook.get() {
            targets.push(TargetSpec::Hook(HookSpec { hook }));
        }
        // Tags fill in half a name. Beside a whole name, `stack-from-tags` is a target of its own.
        if self.stack.is_set() || self.resource.is_set() {
            targets.push(self.stack_target(self.stack.get(), self.resource.get()));
        }
        if self.stack_from_tags.is_on() && self.stack.is_set() == self.resource.is_set() {
            targets.push(self.stack_target(None, None));
        }
        let mut seen = BTreeSet::new();
        for handle in self.wait_handles.all() {
            if seen.insert(handle.url.expose().as_str()) {
                targets.push(TargetSpec::Handle(HandleSpec {
                    cacert: self.handle_cacert.get(),
                    ..handle.clone()
                }));
            }
        }
        if let Some(mut heat) = self.heat_url.get() {
            heat.handle.cacert = self.handle_cacert.get();
            heat.token_file = self.heat_token_file.get();
            heat.style = self.heat_style.get();
            targets.push(TargetSpec::Heat(heat));
        }
        targets
    }

    fn stack_target(&self, stack: Option<String>, resource: Option<String>) -> TargetSpec {
        TargetSpec::Stack(StackSpec {
            stack,
            resource,
            auth: self.auth.get().unwrap_or(AuthChoice::Auto),
        })
    }
}
