//! One ACL, and filters that select ACLs.

use super::{Hosts, coded};

/// As a literal resource name or a host, it stands for all.
pub const ANY: &str = "*";
/// The one resource of the type `Cluster`.
pub const CLUSTER_NAME: &str = "kafka-cluster";

coded! {
    ResourceType {
        Topic = 2 "TOPIC",
        Group = 3 "GROUP",
        Cluster = 4 "CLUSTER",
        TransactionalId = 5 "TRANSACTIONAL_ID",
        DelegationToken = 6 "DELEGATION_TOKEN",
        User = 7 "USER",
    }
}

coded! {
    PatternType {
        Literal = 3 "LITERAL",
        Prefixed = 4 "PREFIXED",
    }
}

coded! {
    Operation {
        All = 2 "ALL",
        Read = 3 "READ",
        Write = 4 "WRITE",
        Create = 5 "CREATE",
        Delete = 6 "DELETE",
        Alter = 7 "ALTER",
        Describe = 8 "DESCRIBE",
        ClusterAction = 9 "CLUSTER_ACTION",
        DescribeConfigs = 10 "DESCRIBE_CONFIGS",
        AlterConfigs = 11 "ALTER_CONFIGS",
        IdempotentWrite = 12 "IDEMPOTENT_WRITE",
        CreateTokens = 13 "CREATE_TOKENS",
        DescribeTokens = 14 "DESCRIBE_TOKENS",
        TwoPhaseCommit = 15 "TWO_PHASE_COMMIT",
    }
}

coded! {
    Permission {
        Deny = 2 "DENY",
        Allow = 3 "ALLOW",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Acl {
    pub resource_type: ResourceType,
    pub pattern: PatternType,
    pub name: String,
    /// `TYPE:NAME`. `User:*` stands for all.
    pub principal: String,
    /// An address, a CIDR block, or `*`.
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    /// Why this may not be stored.
    pub fn fault(&self) -> Option<String> {
        let Self { name, principal, host, .. } = self;
        Some(if name.is_empty() {
            "A resource's name can't be empty.".into()
        } else if self.resource_type == ResourceType::Cluster && name != CLUSTER_NAME {
            format!("The cluster's name as a resource is {CLUSTER_NAME}.")
        } else if !principal.contains(':') {
            format!("The principal {principal:?} has no type: write it as User:NAME.")
        } else if host.is_empty() {
            "A host can't be empty: write * for all hosts.".into()
        } else if host.contains('/') && Hosts::parse(host) == Hosts::None {
            format!("The host {host:?} is no CIDR block such as 10.0.0.0/8.")
        } else {
            return None;
        })
    }

    fn covers(&self, resource: &str) -> bool {
        match self.pattern {
            PatternType::Literal => self.name == resource || self.name == ANY,
            PatternType::Prefixed => resource.starts_with(&self.name),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PatternFilter {
    #[default]
    Any,
    /// The ACLs that bear on the named resource: its own, the wildcard's and those of its prefixes.
    Match,
    Only(PatternType),
}

impl PatternFilter {
    pub fn from_code(code: i8) -> Option<Self> {
        match code {
            1 => Some(Self::Any),
            2 => Some(Self::Match),
            _ => PatternType::from_code(code).map(Self::Only),
        }
    }

    pub fn code(self) -> i8 {
        match self {
            Self::Any => 1,
            Self::Match => 2,
            Self::Only(pattern) => pattern.code(),
        }
    }
}

/// `None` selects any value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AclFilter {
    pub resource_type: Option<ResourceType>,
    pub pattern: PatternFilter,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl AclFilter {
    pub fn selects(&self, acl: &Acl) -> bool {
        fn fits<T: PartialEq>(wanted: &Option<T>, value: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == value)
        }
        let resource_fits = match self.pattern {
            PatternFilter::Any => fits(&self.name, &acl.name),
            PatternFilter::Match => self.name.as_ref().is_none_or(|name| acl.covers(name)),
            PatternFilter::Only(pattern) => pattern == acl.pattern && fits(&self.name, &acl.name),
        };
        resource_fits
            && fits(&self.resource_type, &acl.resource_type)
            && fits(&self.principal, &acl.principal)
            && fits(&self.host, &acl.host)
            && fits(&self.operation, &acl.operation)
            && fits(&self.permission, &acl.permission)
    }
}
