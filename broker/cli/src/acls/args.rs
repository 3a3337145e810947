//! The flags of `millrace acls`, and the ACLs or filters that they stand for.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use clap::ArgGroup;
use millrace_state::access::{
    ANY, Acl, AclFilter, CLUSTER_NAME, Operation, PatternFilter, PatternType, Permission, ResourceType,
};

use crate::connect::Connect;
use crate::output::join;

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
#[command(group(ArgGroup::new("action").required(true).args(["add", "remove", "list"])))]
#[command(group(ArgGroup::new("rule").multiple(true).conflicts_with("list")))]
pub struct Args {
    /// Add ACLs
    #[arg(long)]
    pub add: bool,
    /// Remove the ACLs that the flags describe. With no principal, all those of the resources
    #[arg(long)]
    pub remove: bool,
    /// Show the ACLs of the resources, or all
    #[arg(long)]
    list: bool,
    /// A topic, or * for all
    #[arg(long)]
    topic: Vec<String>,
    /// A group, or * for all
    #[arg(long)]
    group: Vec<String>,
    /// The cluster
    #[arg(long)]
    cluster: bool,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// literal or prefixed. To list or remove, also any, or match for all that bear on the name
    #[arg(long, value_name = "TYPE", default_value = "literal", value_parser = pattern)]
    resource_pattern_type: PatternFilter,
    /// Such as Read, Write, Describe or AlterConfigs [default: All]
    #[arg(long, value_parser = operation, group = "rule", conflicts_with_all = ["producer", "consumer"])]
    operation: Vec<Operation>,
    /// Whom to allow, as User:NAME
    #[arg(long, value_name = "PRINCIPAL", group = "rule")]
    allow_principal: Vec<String>,
    /// Whom to deny, as User:NAME
    #[arg(long, value_name = "PRINCIPAL", group = "rule", conflicts_with_all = ["producer", "consumer"])]
    deny_principal: Vec<String>,
    /// The address or CIDR block from which they are allowed [default: *]
    #[arg(long, value_name = "HOST", requires = "allow_principal")]
    allow_host: Vec<String>,
    /// The address or CIDR block from which they are denied [default: *]
    #[arg(long, value_name = "HOST", requires = "deny_principal")]
    deny_host: Vec<String>,
    /// What a producer needs on the topics and transactional ids
    #[arg(long, group = "rule", requires_all = ["topic", "allow_principal"])]
    producer: bool,
    /// With --producer, also IdempotentWrite on the cluster
    #[arg(long, requires = "producer")]
    idempotent: bool,
    /// What a consumer needs on the topics and groups
    #[arg(long, group = "rule", requires_all = ["topic", "group", "allow_principal"])]
    consumer: bool,
    /// List only this principal's ACLs
    #[arg(long, conflicts_with_all = ["add", "remove"])]
    principal: Vec<String>,
    /// Remove without asking
    #[arg(long)]
    pub force: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub connect: Connect,
}

fn pattern(word: &str) -> Result<PatternFilter, &'static str> {
    match word.to_lowercase().as_str() {
        "literal" => Ok(PatternFilter::Only(PatternType::Literal)),
        "prefixed" => Ok(PatternFilter::Only(PatternType::Prefixed)),
        "any" => Ok(PatternFilter::Any),
        "match" => Ok(PatternFilter::Match),
        _ => Err("use literal, prefixed, any or match"),
    }
}

fn operation(word: &str) -> Result<Operation, String> {
    let plain = |name: &str| name.trim().replace('_', "").to_uppercase();
    let found = Operation::VALUES.iter().find(|operation| plain(operation.name()) == plain(word));
    found.copied().ok_or_else(|| format!("use one of {}", names(Operation::VALUES)))
}

fn names(operations: &[Operation]) -> String {
    join(operations.iter().map(|operation| operation.name()), ", ")
}

/// The operations that mean something on a type of resource.
fn operations_on(resource_type: ResourceType) -> &'static [Operation] {
    use Operation::*;
    match resource_type {
        ResourceType::Topic => {
            &[All, Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
        }
        ResourceType::Group => &[All, Read, Delete, Describe, DescribeConfigs, AlterConfigs],
        ResourceType::TransactionalId => &[All, Write, Describe, TwoPhaseCommit],
        _ => &[All, Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
    }
}

impl Args {
    pub fn additions(&self) -> Result<BTreeSet<Acl>> {
        ensure!(
            !self.allow_principal.is_empty() || !self.deny_principal.is_empty(),
            "--add needs --allow-principal or --deny-principal"
        );
        let mut acls = BTreeSet::new();
        for filter in self.filters()? {
            let AclFilter {
                resource_type: Some(resource_type),
                pattern: PatternFilter::Only(pattern),
                name: Some(name),
                principal: Some(principal),
                host: Some(host),
                operation: Some(operation),
                permission: Some(permission),
            } = filter
            else {
                bail!("--add needs the --resource-pattern-type literal or prefixed");
            };
            let acl = Acl { resource_type, pattern, name, principal, host, operation, permission };
            if let Some(fault) = acl.fault() {
                bail!(fault);
            }
            acls.insert(acl);
        }
        Ok(acls)
    }

    pub fn filters(&self) -> Result<Vec<AclFilter>> {
        let mut resources = self.resources();
        if resources.is_empty() {
            ensure!(self.list, "name a resource with --topic, --group, --cluster or --transactional-id");
            resources.push(AclFilter::default());
        }
        let mut filters = Vec::new();
        for resource in resources {
            let rules = self.rules(&resource)?;
            let listed =
                self.principal.iter().map(|it| AclFilter { principal: Some(it.clone()), ..resource.clone() });
            let narrowed: Vec<_> = rules.into_iter().chain(listed).collect();
            ensure!(
                !narrowed.is_empty() || self.operation.is_empty(),
                "--operation needs --allow-principal or --deny-principal"
            );
            filters.extend(if narrowed.is_empty() { vec![resource] } else { narrowed });
        }
        Ok(filters)
    }

    fn resources(&self) -> Vec<AclFilter> {
        let named = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let named = named.into_iter().flat_map(|(kind, names)| {
            names.iter().map(move |name| (kind, self.resource_pattern_type, name.trim()))
        });
        let cluster = (ResourceType::Cluster, PatternFilter::Only(PatternType::Literal), CLUSTER_NAME);
        let resource = |(kind, pattern, name): (_, _, &str)| AclFilter {
            resource_type: Some(kind),
            pattern,
            name: Some(name.into()),
            ..AclFilter::default()
        };
        named.chain((self.cluster || self.idempotent).then_some(cluster)).map(resource).collect()
    }

    fn operations(&self, resource_type: ResourceType) -> Result<Vec<Operation>> {
        use Operation::{All, Create, Describe, IdempotentWrite, Read, Write};
        let kind = resource_type.name();
        if !self.producer && !self.consumer {
            let possible = operations_on(resource_type);
            if let Some(stray) = self.operation.iter().find(|operation| !possible.contains(operation)) {
                bail!("{} is no operation on a {kind}. Those are {}", stray.name(), names(possible));
            }
            return Ok(if self.operation.is_empty() { vec![All] } else { self.operation.clone() });
        }
        Ok(match resource_type {
            ResourceType::Topic if self.producer && self.consumer => vec![Read, Write, Describe, Create],
            ResourceType::Topic if self.producer => vec![Write, Describe, Create],
            ResourceType::Topic => vec![Read, Describe],
            ResourceType::Group if self.consumer => vec![Read],
            ResourceType::TransactionalId if self.producer => vec![Write, Describe],
            ResourceType::Cluster if self.idempotent => vec![IdempotentWrite],
            _ => bail!("this role has no ACL on a {kind}: use --operation for it, in a command of its own"),
        })
    }

    /// One filter for each principal, host and operation.
    fn rules(&self, resource: &AclFilter) -> Result<Vec<AclFilter>> {
        let Some(resource_type) = resource.resource_type else { return Ok(Vec::new()) };
        let (operations, everywhere) = (self.operations(resource_type)?, vec![ANY.to_owned()]);
        let mut rules = Vec::new();
        for (permission, principals, hosts) in [
            (Permission::Allow, &self.allow_principal, &self.allow_host),
            (Permission::Deny, &self.deny_principal, &self.deny_host),
        ] {
            for principal in principals {
                for host in if hosts.is_empty() { &everywhere } else { hosts } {
                    rules.extend(operations.iter().map(|&operation| AclFilter {
                        principal: Some(principal.trim().into()),
                        host: Some(host.trim().into()),
                        operation: Some(operation),
                        permission: Some(permission),
                        ..resource.clone()
                    }));
                }
            }
        }
        Ok(rules)
    }
}
