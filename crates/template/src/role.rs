//! What the IAM role of an instance or a group allows.

use crate::item::Item;
use crate::resources::{Resource, Resources};
use crate::text::{Source, Unknown};

/// Words in the names of AWS's managed policies that are known to allow nothing that is asked about.
const NARROW_POLICIES: [&str; 5] = [
    "AmazonSSMManaged",
    "CloudWatchLogs",
    "ContainerRegistry",
    "EBSCSIDriver",
    "XRay",
];

/// The policies of the role that an instance or a group's instances have.
pub struct Role<'a> {
    /// `None` if they have no instance profile.
    pub resource: Option<&'a Resource>,
    statements: Vec<&'a Item>,
    /// Whether it has policies that the template does not show.
    has_other_policies: bool,
    stack_name: Option<&'a str>,
}

impl<'a> Role<'a> {
    /// It is unknown if the role is not in the template.
    pub fn of(resources: &'a Resources, owner: &'a Resource) -> Result<Role<'a>, Unknown> {
        let elsewhere = |what: &str| {
            Source::other(&format!("{what} outside this template")).at(owner.body.line)
        };
        let Some(profile) = resources.launch_setting(owner, "IamInstanceProfile") else {
            if resources.launcher_of(owner).is_none() && owner.launch_source().is_some() {
                return Err(elsewhere("a launch template"));
            }
            return Ok(Role {
                resource: None,
                statements: Vec::new(),
                has_other_policies: false,
                stack_name: None,
            });
        };
        let profile = profile
            .entries()
            .first()
            .map_or(profile, |(_, value)| value);
        let role = (resources.referred_to(profile))
            .and_then(|profile| resources.referred_to(profile.property("Roles")?.items().first()?))
            .ok_or_else(|| elsewhere("a role"))?;
        let (documents, has_other_policies) = policy_documents(resources, role, owner);
        let statements = documents
            .iter()
            .flat_map(|document| one_or_many(document.get("Statement")));
        Ok(Role {
            resource: Some(role),
            statements: statements.collect(),
            has_other_policies,
            stack_name: resources.stack_name.as_deref(),
        })
    }

    /// Whether it allows all of `actions` on its own stack.
    pub fn allows_on_stack(&self, actions: &[&str]) -> Result<bool, Unknown> {
        let Some(role) = self.resource else {
            return Ok(false);
        };
        let unknown = |what: &str| Err(Source::other(what).at(role.body.line));
        let grants: Vec<_> = actions.iter().map(|action| grant(self, action)).collect();
        if role.property("PermissionsBoundary").is_some() {
            unknown("a permissions boundary outside this template")
        } else if grants.iter().all(|grant| *grant == Some(true)) {
            Ok(true)
        } else if self.has_other_policies {
            unknown(OTHER_POLICY)
        } else if grants.contains(&Some(false)) {
            Ok(false)
        } else {
            unknown(&format!("a statement in a policy of {}", role.name))
        }
    }

    /// Whether any statement is about the action, on whatever resource.
    pub fn names(&self, action: &str) -> Result<bool, Unknown> {
        match (grant(self, action), self.resource) {
            (Some(false), Some(role)) if self.has_other_policies => {
                Err(Source::other(OTHER_POLICY).at(role.body.line))
            }
            (grant, _) => Ok(grant != Some(false)),
        }
    }
}

const OTHER_POLICY: &str = "a policy that is conditional or outside this template";

/// IAM takes a single value in place of a list.
fn one_or_many(item: Option<&Item>) -> &[Item] {
    match item {
        Some(item) if item.items().is_empty() => std::slice::from_ref(item),
        Some(list) => list.items(),
        None => &[],
    }
}

/// The role's policies that are in the template, and whether it has others that may matter.
fn policy_documents<'a>(
    resources: &'a Resources,
    role: &'a Resource,
    owner: &Resource,
) -> (Vec<&'a Item>, bool) {
    let names_role = |item: &Item| item.reference() == Some(&role.name);
    let mut policies: Vec<_> = (resources.all.iter())
        .filter(|policy| {
            let roles = policy.property("Roles").or(policy.property("RoleName"));
            one_or_many(roles).iter().any(names_role)
        })
        .collect();
    let mut has_others = false;
    for arn in role.property("ManagedPolicyArns").map_or(&[][..], |arns| {
        if arns.known().is_ok() {
            arns.items()
        } else {
            std::slice::from_ref(arns)
        }
    }) {
        let is_narrow = arn.as_str().contains(":iam::aws:policy/")
            && NARROW_POLICIES
                .iter()
                .any(|word| arn.as_str().contains(word));
        match resources.referred_to(arn) {
            Some(policy) => policies.push(policy),
            None => has_others |= !is_narrow,
        }
    }
    // A policy that depends on the resource is created only after that resource's wait.
    let names_owner = |policy: &Resource| {
        let mut is_named = false;
        policy.body.for_each_unknown(&mut |source| {
            is_named |= source.name().and_then(|name| name.split('.').next()) == Some(&owner.name);
        });
        is_named
    };
    policies.retain(|policy| {
        let depends_on = one_or_many(policy.body.get("DependsOn"));
        !names_owner(policy) && !depends_on.iter().any(|name| name.as_str() == owner.name)
    });
    let count = policies.len();
    policies.retain(|policy| policy.body.get("Condition").is_none());
    has_others |= policies.len() < count;
    let inline = one_or_many(role.property("Policies")).iter();
    let documents = inline
        .filter_map(|policy| policy.get("PolicyDocument"))
        .chain(
            policies
                .iter()
                .filter_map(|policy| policy.property("PolicyDocument")),
        );
    (documents.collect(), has_others)
}

/// Whether the statements allow the action on this stack. `None` if that depends on a condition,
/// a denial or a value that is not known.
fn grant(role: &Role, action: &str) -> Option<bool> {
    let matches = |pattern: &Item| {
        pattern.known().is_err()
            // The matcher backtracks for each `*`.
            || pattern.as_str().matches('*').count() > 3
            || glob::Pattern::new(&pattern.as_str().to_lowercase())
                .is_ok_and(|pattern| pattern.matches(&action.to_lowercase()))
    };
    let is_this_stack = |resource: &Item| {
        let text = resource.as_str();
        text == "*"
            || resource.reference() == Some("AWS::StackId")
            || (resource.known().is_err() && text.ends_with(":stack/${AWS::StackName}/*"))
            || role
                .stack_name
                .is_some_and(|name| text.ends_with(&format!(":stack/{name}/*")))
            || text.ends_with(":stack/*")
    };
    let is_allow = |statement: &Item| {
        statement
            .get("Effect")
            .is_some_and(|it| it.as_str() == "Allow")
    };
    let is_plain = |statement: &Item| {
        statement.get("Condition").is_none()
            && one_or_many(statement.get("Action"))
                .iter()
                .any(|pattern| pattern.known().is_ok() && matches(pattern))
            && one_or_many(statement.get("Resource"))
                .iter()
                .any(is_this_stack)
    };
    let relevant: Vec<_> = (role.statements.iter())
        .filter(|statement| {
            statement.get("NotAction").is_some()
                || one_or_many(statement.get("Action")).iter().any(matches)
        })
        .collect();
    if relevant.is_empty() {
        return Some(false);
    }
    let is_granted = relevant.iter().all(|statement| is_allow(statement))
        && relevant.iter().any(|statement| is_plain(statement));
    is_granted.then_some(true)
}
