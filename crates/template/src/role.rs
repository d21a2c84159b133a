//! What the IAM role of an instance or a group allows on its own stack.

use crate::item::{Item, Unknown};
use crate::resources::{Resource, Resources};
use crate::text::{mark, reference, unknown_in, unknowns_in};

/// Words in the names of AWS's managed policies that may allow reading a stack.
const BROAD_POLICIES: [&str; 5] = [
    "Administrator",
    "PowerUser",
    "policy/ReadOnlyAccess",
    "CloudFormation",
    "SecurityAudit",
];

/// Whether the role of `owner`'s instances allows all of `actions`. It is unknown if the role, or
/// a policy that may settle the matter, is not in the template.
pub fn allows(resources: &Resources, owner: &Resource, actions: &[&str]) -> Result<bool, Unknown> {
    let launcher = resources.launcher_of(owner);
    let profile = owner.property("IamInstanceProfile").or_else(|| {
        let launcher = launcher?;
        (launcher.property("IamInstanceProfile"))
            .or(launcher.property("LaunchTemplateData/IamInstanceProfile"))
    });
    let elsewhere = |what: &str| Unknown {
        line: owner.body.line,
        name: format!("{what} outside this template"),
    };
    let Some(profile) = profile else {
        let is_launched_from_elsewhere = launcher.is_none() && owner.launch_source().is_some();
        return if is_launched_from_elsewhere {
            Err(elsewhere("a launch template"))
        } else {
            Ok(false)
        };
    };
    let profile = profile
        .entries()
        .first()
        .map_or(profile, |(_, value)| value);
    let role = referred_to(resources, profile)
        .and_then(|profile| referred_to(resources, profile.property("Roles")?.items().first()?))
        .ok_or_else(|| elsewhere("a role"))?;

    if role.property("PermissionsBoundary").is_some() {
        return Err(elsewhere("a permissions boundary"));
    }
    let (documents, has_other_policies) = policy_documents(resources, role, owner);
    let statements: Vec<_> = documents
        .iter()
        .flat_map(|document| one_or_many(document.get("Statement")))
        .collect();
    let grants: Vec<_> = actions
        .iter()
        .map(|action| grant(&statements, action))
        .collect();
    if grants.iter().all(|grant| *grant == Some(true)) {
        Ok(true)
    } else if has_other_policies {
        Err(Unknown {
            line: role.body.line,
            name: "a policy that is conditional or outside this template".into(),
        })
    } else if grants.contains(&Some(false)) {
        Ok(false)
    } else {
        Err(Unknown {
            line: role.body.line,
            name: format!("a statement in a policy of {}", role.name),
        })
    }
}

fn referred_to<'a>(resources: &'a Resources, item: &Item) -> Option<&'a Resource> {
    resources.named(reference(item.as_str())?.split('.').next()?)
}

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
    let names_role = |item: &Item| reference(item.as_str()) == Some(&role.name);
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
            && !BROAD_POLICIES
                .iter()
                .any(|word| arn.as_str().contains(word));
        match referred_to(resources, arn) {
            Some(policy) => policies.push(policy),
            None => has_others |= !is_narrow,
        }
    }
    // A policy that depends on the resource is created only after that resource's wait.
    let names_owner =
        |text: &str| unknowns_in(text).any(|name| name.split('.').next() == Some(&owner.name));
    policies.retain(|policy| {
        let depends_on = one_or_many(policy.body.get("DependsOn"));
        !policy.body.any_text(&names_owner)
            && !depends_on.iter().any(|name| name.as_str() == owner.name)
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
fn grant(statements: &[&Item], action: &str) -> Option<bool> {
    let matches = |pattern: &Item| {
        unknown_in(pattern.as_str()).is_some()
            || glob::Pattern::new(&pattern.as_str().to_lowercase())
                .is_ok_and(|pattern| pattern.matches(&action.to_lowercase()))
    };
    let is_this_stack = |resource: &Item| {
        let text = resource.as_str();
        text == "*"
            || reference(text) == Some("AWS::StackId")
            || text.ends_with(&format!(":stack/{}/*", mark("AWS::StackName")))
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
    let relevant: Vec<_> = (statements.iter())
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
