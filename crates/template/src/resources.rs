//! The resources that a template creates, and how they refer to each other.

use std::collections::{BTreeSet, HashMap};

use crate::document::Document;
use crate::evaluate::{Evaluator, Parameters};
use crate::item::Item;
use crate::text::{Source, Text};

pub const GROUP: &str = "AWS::AutoScaling::AutoScalingGroup";
pub const INSTANCE: &str = "AWS::EC2::Instance";
pub const WAIT_CONDITION: &str = "AWS::CloudFormation::WaitCondition";
const HANDLE: &str = "AWS::CloudFormation::WaitConditionHandle";
const LAUNCHERS: [&str; 2] = [
    "AWS::EC2::LaunchTemplate",
    "AWS::AutoScaling::LaunchConfiguration",
];
const SIZES_AND_TIMEOUTS: [&str; 5] = ["MinSize", "MaxSize", "DesiredCapacity", "Count", "Timeout"];
const HOOK: &str = "AWS::AutoScaling::LifecycleHook";

/// These stand in for values that a deploy makes, so that a command line or a configuration that
/// holds them can be parsed, and the value be recognised afterwards.
pub const THIS_STACK: &str = "the-stack-of-this-template";
pub const THIS_REGION: &str = "xx-this-1";
/// A handle's logical id follows it.
pub const HANDLE_URL: &str = "https://handle.invalid/";
const TARGET_GROUP_ARN: &str = "arn:aws:elasticloadbalancing:xx-this-1:123456789012:targetgroup/";

/// CloudFormation's own limit.
pub const MAX_RESOURCES: usize = 500;

pub struct Resource {
    pub name: String,
    pub body: Item,
}

impl Resource {
    pub fn is(&self, kind: &str) -> bool {
        self.body
            .get("Type")
            .is_some_and(|own| own.as_str() == kind)
    }

    pub fn property(&self, path: &str) -> Option<&Item> {
        self.body.get("Properties")?.at(path)
    }

    /// Whether it is an instance or a group.
    pub fn runs_instances(&self) -> bool {
        self.is(GROUP) || self.is(INSTANCE)
    }

    /// Whether it is a launch template or a launch configuration.
    pub fn is_launcher(&self) -> bool {
        LAUNCHERS.iter().any(|kind| self.is(kind))
    }

    /// Where the CDK has made it, the path of its construct.
    pub fn construct_path(&self) -> Option<&str> {
        self.body.get("Metadata")?.get("aws:cdk:path")?.known().ok()
    }

    /// The CDK ends each logical id with a hash, whether or not it writes the construct's path.
    pub fn is_from_cdk(&self) -> bool {
        let is_hash = |length: usize, is_digit: fn(&u8) -> bool| {
            self.name.len() > length && self.name.as_bytes().iter().rev().take(length).all(is_digit)
        };
        self.construct_path().is_some()
            || is_hash(8, |byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'))
            || is_hash(16, u8::is_ascii_hexdigit)
    }

    /// The property that says what its instances are launched from.
    pub fn launch_source(&self) -> Option<&Item> {
        let paths = [
            "LaunchConfigurationName",
            "LaunchTemplate",
            "MixedInstancesPolicy",
            "InstanceId",
        ];
        paths.iter().find_map(|path| self.property(path))
    }

    /// The number of instances that a group starts with.
    pub fn capacity(&self) -> Option<&Item> {
        self.property("DesiredCapacity")
            .or(self.property("MinSize"))
    }
}

/// A lifecycle hook of a group.
pub struct Hook<'a> {
    /// `None` if it is unknown.
    pub name: Option<&'a str>,
    pub properties: &'a Item,
    /// Whether it is a resource of its own, and not part of the group.
    pub is_separate: bool,
}

pub struct Resources {
    pub all: Vec<Resource>,
    /// Those that a false condition leaves out.
    pub left_out: Vec<String>,
    /// A condition that depends on itself.
    pub circular_condition: Option<String>,
    /// The parameters without a value on which a policy, a size or a timeout depends.
    pub missing_parameters: BTreeSet<String>,
    /// The pseudo parameters `AWS::StackName` and `AWS::Region`, where they are given.
    pub stack_name: Option<String>,
    pub region: Option<String>,
    /// About the bytes that the values take.
    pub size: usize,
    /// Indices of `all`, by logical id.
    by_name: HashMap<String, usize>,
    /// Indices of `all` for the wait conditions, by the logical id of their handle.
    by_handle: HashMap<String, usize>,
    /// For each reference, the first resource that has it and is no wait condition.
    users: HashMap<Source, usize>,
}

impl Resources {
    /// `None` if the template is past a limit.
    pub fn of(document: &Document, parameters: &Parameters) -> Option<Resources> {
        let mut evaluator = Evaluator::new(document, parameters);
        for condition in document.entries("Conditions") {
            let _ = evaluator.condition(&condition.key);
        }
        let mut resources = Resources {
            all: Vec::new(),
            left_out: Vec::new(),
            circular_condition: evaluator.circular.take(),
            missing_parameters: BTreeSet::new(),
            stack_name: parameters.values.get("AWS::StackName").cloned(),
            region: parameters.values.get("AWS::Region").cloned(),
            size: 0,
            by_name: HashMap::new(),
            by_handle: HashMap::new(),
            users: HashMap::new(),
        };
        let entries = document.entries("Resources");
        for entry in entries.iter().take(MAX_RESOURCES) {
            let condition = entry.value.get("Condition").and_then(|name| name.text());
            let name = entry.key.clone();
            if condition.is_some_and(|condition| evaluator.condition(condition) == Ok(false)) {
                resources.left_out.push(name);
            } else if let Some(body) = evaluator.item(&entry.value) {
                let property = |key| entry.value.get("Properties")?.get(key);
                let policies = ["CreationPolicy", "UpdatePolicy"].map(|key| entry.value.get(key));
                let is_judged =
                    policies.iter().any(Option::is_some) || property("Handle").is_some();
                let sizes = SIZES_AND_TIMEOUTS
                    .into_iter()
                    .filter(|_| is_judged)
                    .map(property);
                for node in policies.into_iter().chain(sizes).flatten() {
                    evaluator.add_missing_parameters(node, &mut resources.missing_parameters);
                }
                let index = resources.all.len();
                if let Some(handle) = body.at("Properties/Handle").and_then(Item::reference) {
                    resources.by_handle.entry(handle.into()).or_insert(index);
                } else {
                    body.for_each_unknown(&mut |source| {
                        resources.users.entry(source.clone()).or_insert(index);
                    });
                }
                resources.by_name.insert(name.clone(), index);
                resources.all.push(Resource {
                    name,
                    body: Item {
                        line: entry.line,
                        ..body
                    },
                });
            }
        }
        resources.size = evaluator.spent;
        (!evaluator.is_over_budget() && entries.len() <= MAX_RESOURCES).then_some(resources)
    }

    pub fn named(&self, name: &str) -> Option<&Resource> {
        self.all.get(*self.by_name.get(name)?)
    }

    /// The resource that a value is a `Ref` to, or an attribute of.
    pub fn referred_to(&self, item: &Item) -> Option<&Resource> {
        self.named(item.reference()?.split('.').next()?)
    }

    /// The wait condition that has the handle with this logical id.
    pub fn condition_with_handle(&self, handle: &str) -> Option<&Resource> {
        self.all.get(*self.by_handle.get(handle)?)
    }

    /// A resource that is given a wait condition's handle and is no wait condition itself.
    pub fn other_user_of_handle(&self, condition: &Resource) -> Option<&Resource> {
        let handle = condition.property("Handle")?.text()?.sole_unknown()?;
        self.all.get(*self.users.get(handle)?)
    }

    /// Whether the value is the URL of one of the template's wait handles.
    pub fn is_handle(&self, source: &Source) -> bool {
        matches!(source, Source::Reference(name) if self.named(name).is_some_and(|it| it.is(HANDLE)))
    }

    /// The launch template or launch configuration that a value is a `Ref` to, or an attribute of.
    fn launcher_named_by(&self, item: &Item) -> Option<&Resource> {
        self.referred_to(item).filter(|found| found.is_launcher())
    }

    /// The launch template or launch configuration of an instance or a group, if it is here.
    pub fn launcher_of(&self, resource: &Resource) -> Option<&Resource> {
        if let Some(name) = resource
            .property("LaunchConfigurationName")
            .filter(|name| self.launcher_named_by(name).is_some())
        {
            return self.launcher_named_by(name);
        }
        let template =
            resource.property("LaunchTemplate").or(resource
                .property("MixedInstancesPolicy/LaunchTemplate/LaunchTemplateSpecification"))?;
        let by_name = || {
            let wanted = template.get("LaunchTemplateName")?;
            self.all.iter().find(|other| {
                other
                    .property("LaunchTemplateName")
                    .is_some_and(|name| name.is_same_as(wanted))
            })
        };
        template
            .entries()
            .iter()
            .find_map(|(_, value)| self.launcher_named_by(value))
            .or_else(by_name)
    }

    /// A setting of an instance or of a group's instances, wherever the template has it.
    pub fn launch_setting<'a>(&'a self, resource: &'a Resource, path: &str) -> Option<&'a Item> {
        resource.property(path).or_else(|| {
            let launcher = self.launcher_of(resource)?;
            let in_template = launcher
                .property("LaunchTemplateData")
                .and_then(|data| data.at(path));
            in_template.or(launcher.property(path))
        })
    }

    pub fn user_data_of<'a>(&'a self, resource: &'a Resource) -> Option<&'a Text> {
        self.launch_setting(resource, "UserData")?.text()
    }

    /// The first override in a group's `MixedInstancesPolicy` that launches from another template than its own.
    pub fn other_launch_template<'a>(&self, group: &'a Resource) -> Option<&'a Item> {
        let own = self.launcher_of(group).map(|launcher| &launcher.name);
        let is_own = |(_, value): &(String, Item)| {
            own.is_some() && self.launcher_named_by(value).map(|it| &it.name) == own
        };
        let overrides = group
            .property("MixedInstancesPolicy/LaunchTemplate/Overrides")?
            .items();
        let mut templates = overrides
            .iter()
            .filter_map(|it| it.get("LaunchTemplateSpecification"));
        templates.find(|template| !template.entries().iter().any(is_own))
    }

    /// A group's hooks for one transition: `LAUNCHING` or `TERMINATING`.
    pub fn hooks_of<'a>(&'a self, group: &'a Resource, transition: &str) -> Vec<Hook<'a>> {
        let name_in =
            |properties: &'a Item| Some(properties.get("LifecycleHookName")?.known().ok());
        // An unknown list counts as one hook, of which nothing is known.
        let listed = group
            .property("LifecycleHookSpecificationList")
            .map_or(&[][..], |list| match list.known() {
                Ok(_) => list.items(),
                Err(_) => std::slice::from_ref(list),
            });
        let inline = listed.iter().map(|properties| Hook {
            name: name_in(properties).unwrap_or(Some("")),
            properties,
            is_separate: false,
        });
        let separate = self
            .all
            .iter()
            .filter(|hook| hook.is(HOOK))
            .filter_map(|hook| {
                let properties = hook.body.get("Properties")?;
                let owner = properties.get("AutoScalingGroupName")?;
                let has_its_name = group
                    .property("AutoScalingGroupName")
                    .is_some_and(|name| name.is_same_as(owner));
                let name = name_in(properties).unwrap_or(Some(&hook.name));
                (has_its_name || owner.reference() == Some(&group.name)).then_some(Hook {
                    name,
                    properties,
                    is_separate: true,
                })
            });
        let is_wanted = |hook: &Hook| {
            let own = hook.properties.get("LifecycleTransition");
            own.is_some_and(|own| own.known().map_or(true, |own| own.ends_with(transition)))
        };
        inline.chain(separate).filter(is_wanted).collect()
    }

    /// A stand-in for a value whose meaning is known although its text is not.
    pub fn stand_in(&self, source: &Source) -> Option<String> {
        let Source::Reference(name) = source else {
            return None;
        };
        match (&**name, self.named(name)) {
            ("AWS::StackName" | "AWS::StackId", _) => Some(THIS_STACK.into()),
            ("AWS::Region", _) => Some(THIS_REGION.into()),
            ("AWS::Partition", _) => Some("aws".into()),
            ("AWS::URLSuffix", _) => Some("amazonaws.com".into()),
            ("AWS::AccountId", _) => Some("123456789012".into()),
            (_, Some(handle)) if handle.is(HANDLE) => Some(format!("{HANDLE_URL}{name}")),
            (_, Some(hook)) if hook.is(HOOK) => {
                let own = hook.property("LifecycleHookName").map(Item::known);
                own.unwrap_or(Ok(name)).ok().map(String::from)
            }
            (_, Some(group)) if group.is("AWS::ElasticLoadBalancingV2::TargetGroup") => {
                Some(format!("{TARGET_GROUP_ARN}{name}/0123456789abcdef"))
            }
            _ => None,
        }
    }
}
