//! What the controller can be asked, and what it answers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use millrace_wire::{ErrorCode, Id128, TopicRef};

use crate::metadata::{Directory, Endpoint, NodeId, TopicImage};

#[derive(Clone, Debug)]
pub enum Command {
    /// A broker has started. The first one to do so founds the cluster.
    RegisterBroker(Registration),
    AllocateProducerIds {
        broker: NodeId,
        incarnation: Id128,
    },
    CreateTopics {
        topics: Vec<NewTopic>,
        validate_only: bool,
    },
    CreatePartitions {
        topics: Vec<Growth>,
        validate_only: bool,
    },
    DeleteTopics(Vec<TopicRef>),
    AlterConfigs {
        changes: Vec<ConfigChange>,
        validate_only: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub cluster_id: Id128,
    pub id: NodeId,
    pub incarnation: Id128,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    pub directories: Vec<Directory>,
}

#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    pub layout: Layout,
    pub configs: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub enum Layout {
    /// The caller has already replaced -1 by the broker's defaults.
    Counts { partitions: i32, replication_factor: i16 },
    /// Each partition's index and replicas, in any order.
    Manual(Vec<(i32, Vec<NodeId>)>),
}

impl Layout {
    /// Zero for a count that is invalid.
    pub fn partition_count(&self) -> usize {
        match self {
            Self::Counts { partitions, .. } => usize::try_from(*partitions).unwrap_or(0),
            Self::Manual(assignments) => assignments.len(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Growth {
    pub name: String,
    /// The number of partitions afterwards.
    pub count: i32,
    /// The replicas of each added partition.
    pub assignments: Option<Vec<Vec<NodeId>>>,
}

#[derive(Clone, Debug)]
pub struct ConfigChange {
    pub resource: ConfigResource,
    /// Whether the settings that `edits` does not name are dropped.
    pub replace_all: bool,
    pub edits: Vec<(String, ConfigEdit)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ConfigResource {
    Topic(String),
    /// One broker, or with `None` all of them.
    Broker(Option<NodeId>),
}

/// `items` is a comma-separated list. `inherited` is the list in force while the resource sets none.
#[derive(Clone, Debug)]
pub enum ConfigEdit {
    Set(String),
    Delete,
    Append { items: String, inherited: String },
    Subtract { items: String, inherited: String },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
}

impl Refusal {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

/// Lists have one result for each item of the command, in its order.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The broker's new epoch.
    Registered(Result<i64, Refusal>),
    ProducerIds(Result<Range<i64>, Refusal>),
    /// Each topic as it was created, as it has grown, or as it was before its deletion.
    Topics(Vec<Result<Arc<TopicImage>, Refusal>>),
    Configs(Vec<Result<(), Refusal>>),
}

/// Each of these panics on the outcome of another kind of command.
impl Outcome {
    pub fn into_broker_epoch(self) -> Result<i64, Refusal> {
        let Self::Registered(epoch) = self else { panic!("{self:?} does not answer a registration") };
        epoch
    }

    pub fn into_producer_ids(self) -> Result<Range<i64>, Refusal> {
        let Self::ProducerIds(block) = self else { panic!("{self:?} does not hold producer ids") };
        block
    }

    pub fn into_topics(self) -> Vec<Result<Arc<TopicImage>, Refusal>> {
        let Self::Topics(results) = self else { panic!("{self:?} does not answer a command on topics") };
        results
    }

    pub fn into_configs(self) -> Vec<Result<(), Refusal>> {
        let Self::Configs(results) = self else { panic!("{self:?} does not answer a command on settings") };
        results
    }
}
