//! The IAM actions that a check or a target needs. `doctor` turns them into a policy.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    pub actions: &'static [&'static str],
    pub scope: Scope,
}

/// What the actions are needed on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The actions take no resource.
    Everything,
    /// This stack, or else the one in the instance's tags.
    Stack(Option<String>),
    /// The instance's Auto Scaling group.
    Group,
    /// The instance tag of this key.
    InstanceTag(String),
    /// A bucket as `BUCKET`, or its objects as `BUCKET/PREFIX/*`.
    S3(String),
    /// Everything, but only where the metadata service does not serve the tag of this key.
    UnlessInMetadata(&'static str),
}

impl Permission {
    pub fn new(actions: &'static [&'static str], scope: Scope) -> Permission {
        Permission { actions, scope }
    }

    /// What it takes to read one of the instance's tags.
    pub fn read_tag(key: &'static str) -> Permission {
        Permission::new(&["ec2:DescribeTags"], Scope::UnlessInMetadata(key))
    }
}
