//! The checks as handlers make them.

use millrace_state::access::{Operation, ResourceType};
use millrace_wire::ErrorCode;

use super::{CLUSTER, allows, deny, require_broker};
use crate::handlers::Call;

impl Call {
    /// Whether the ACLs can deny this caller anything.
    pub fn is_restricted(&self) -> bool {
        self.shard.node.config.authorization.binds(&self.caller.principal)
    }

    /// Logs nothing, so it suits the filtering of a list.
    pub fn may(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        !self.is_restricted()
            || allows(&self.shard.node.config, &self.shard.image(), &self.caller, operation, kind, name)
    }

    pub fn may_on_cluster(&self, operation: Operation) -> bool {
        self.may(operation, ResourceType::Cluster, CLUSTER)
    }

    /// Whether there is a name, existing or not, for which [`may`](Self::may) holds.
    pub fn may_on_some(&self, operation: Operation, kind: ResourceType) -> bool {
        let (principal, host) = (self.caller.principal.as_str(), self.caller.peer.ip().to_canonical());
        // The empty name stands for those that have no ACL of their own.
        self.may(operation, kind, "") || self.shard.image().acls.allows_some(principal, host, operation, kind)
    }

    /// Logs a denial, and gives the code for the resource's type.
    pub fn require(&self, operation: Operation, kind: ResourceType, name: &str) -> Result<(), ErrorCode> {
        if self.may(operation, kind, name) { Ok(()) } else { Err(deny(&self.caller, operation, kind, name)) }
    }

    pub fn require_on_cluster(&self, operation: Operation) -> Result<(), ErrorCode> {
        self.require(operation, ResourceType::Cluster, CLUSTER)
    }

    pub fn require_on_topic(&self, operation: Operation, name: &str) -> Result<(), ErrorCode> {
        self.require(operation, ResourceType::Topic, name)
    }

    pub fn require_on_group(&self, operation: Operation, id: &str) -> Result<(), ErrorCode> {
        self.require(operation, ResourceType::Group, id)
    }

    pub fn require_on_transaction(&self, operation: Operation, id: &str) -> Result<(), ErrorCode> {
        self.require(operation, ResourceType::TransactionalId, id)
    }

    pub fn require_broker(&self, operations: &[Operation]) -> Result<(), ErrorCode> {
        require_broker(&self.shard.node.config, &self.shard.image(), &self.caller, operations)
    }

    /// Takes the entries out of `topics` on which the caller lacks `operation`, and returns them.
    pub fn take_denied<T>(&self, operation: Operation, topics: &mut Vec<T>, name: fn(&T) -> &str) -> Vec<T> {
        topics.extract_if(.., |topic| self.require_on_topic(operation, name(topic)).is_err()).collect()
    }

    /// As [`take_denied`](Self::take_denied), for a request with a replica's id: all of them, or none.
    pub fn take_unless_broker<T>(&self, topics: &mut Vec<T>) -> Vec<T> {
        match self.require_broker(&[Operation::ClusterAction]) {
            Ok(()) => Vec::new(),
            Err(_) => std::mem::take(topics),
        }
    }

    /// A response's `authorized_operations`: a bit for the code of each.
    pub fn operations_on(&self, kind: ResourceType, name: &str) -> i32 {
        use Operation::*;
        let applicable: &[Operation] = match kind {
            ResourceType::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            ResourceType::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            ResourceType::Cluster => {
                &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
            }
            _ => &[],
        };
        applicable.iter().filter(|&&it| self.may(it, kind, name)).map(|&it| 1 << it.code()).sum()
    }

    pub fn operations_on_cluster(&self) -> i32 {
        match self.require_on_cluster(Operation::Describe) {
            Ok(()) => self.operations_on(ResourceType::Cluster, CLUSTER),
            Err(_) => 0,
        }
    }
}
