//! What the controller can be asked, and what it answers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use millrace_wire::{ErrorCode, Id128, TopicPartition, TopicRef};

use crate::access::records::{AclV1, QuotaV1, ScramV1};
use crate::metadata::{BrokerDefaults, Directory, Endpoint, NodeId, TopicImage};

#[derive(Clone, Debug)]
pub enum Command {
    /// A broker has started, and is fenced until it asks to serve. The first one founds the cluster.
    RegisterBroker(Registration),
    Heartbeat {
        broker: NodeId,
        broker_epoch: i64,
        applied_position: u64,
        wants: Wants,
    },
    /// The leader learns what became of a change from the next image with another partition epoch.
    AlterIsr {
        broker: NodeId,
        broker_epoch: i64,
        changes: Vec<IsrChange>,
    },
    /// What a broker holds of the partitions that have no leader.
    ReportLogs {
        broker: NodeId,
        broker_epoch: i64,
        logs: Vec<LogReport>,
    },
    /// The folders of these replicas are missing or damaged.
    ReplicasLost {
        broker: NodeId,
        broker_epoch: i64,
        partitions: Vec<TopicPartition>,
        /// Found before the broker asked to serve. A copy that arrives after that is out of date.
        at_start: bool,
    },
    /// The log folder of these replicas has failed.
    ReplicasOffline {
        broker: NodeId,
        broker_epoch: i64,
        partitions: Vec<TopicPartition>,
    },
    /// Repeated while one of the broker's volumes is full, with the replicas that have turned records away.
    ReplicasFull {
        broker: NodeId,
        broker_epoch: i64,
        partitions: Vec<TopicPartition>,
    },
    ElectLeaders {
        election: Election,
        /// Topic names and indexes. `None` stands for every partition that needs the election.
        partitions: Option<Vec<(String, i32)>>,
    },
    AlterReassignments {
        moves: Vec<Reassignment>,
        allow_replication_factor_change: bool,
    },
    UnregisterBroker(NodeId),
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
    AlterAccess {
        changes: Vec<AccessChange>,
        validate_only: bool,
    },
}

/// The records that are asked for. Those of one change are stored together or not at all.
#[derive(Clone, Debug)]
pub enum AccessChange {
    Acl(AclV1),
    User(Vec<ScramV1>),
    /// Passed over if the cluster has any user.
    FirstUser(Vec<ScramV1>),
    Quotas(Vec<QuotaV1>),
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub cluster_id: Id128,
    pub id: NodeId,
    pub incarnation: Id128,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    pub directories: Vec<Directory>,
    /// The broker epoch at which it last shut down cleanly.
    pub clean_epoch: Option<i64>,
    /// By the broker's wall clock. It tells a restart from a late message of the run before.
    pub started_at_ms: u64,
    pub max_feature_level: u16,
    pub defaults: BrokerDefaults,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wants {
    /// It is still starting. This never fences a broker that serves.
    Fenced,
    Serving,
    Shutdown,
}

/// The answer to a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Fenced,
    Serving,
    /// Its leaderships have moved, and some live broker has yet to apply that.
    ShuttingDown,
    MayStop,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsrChange {
    pub partition: TopicPartition,
    pub leader_epoch: i32,
    pub partition_epoch: i32,
    /// Each member with its broker epoch, which may be -1 for one that is a member already.
    pub isr: Vec<(NodeId, i64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogReport {
    pub partition: TopicPartition,
    /// Of the leaderless state that this answers.
    pub leader_epoch: i32,
    /// The epoch of the log's last batch, or -1 if it has none since it was emptied, or may have holes.
    pub last_epoch: i32,
    pub end_offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    Preferred,
    Unclean,
}

#[derive(Clone, Debug)]
pub struct Reassignment {
    pub topic: String,
    pub partition: i32,
    /// `None` cancels the reassignment in progress.
    pub target: Option<Vec<NodeId>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Elected {
    pub topic: String,
    pub partition: i32,
    pub result: Result<(), Refusal>,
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
    /// For internal topics: as many replicas as there are brokers, now and as more join, up to a limit.
    Growing { partitions: i32, max_replicas: i16 },
    /// Each partition's index and replicas, in any order.
    Manual(Vec<(i32, Vec<NodeId>)>),
}

impl Layout {
    /// For an internal topic. Unless its replication factor is configured, it grows with the cluster.
    pub fn internal(partitions: i32, configured_factor: Option<i16>) -> Self {
        match configured_factor {
            Some(replication_factor) => Self::Counts { partitions, replication_factor },
            None => Self::Growing { partitions, max_replicas: 3 },
        }
    }

    /// Zero for a count that is invalid.
    pub fn partition_count(&self) -> usize {
        match self {
            Self::Counts { partitions, .. } | Self::Growing { partitions, .. } => {
                usize::try_from(*partitions).unwrap_or(0)
            }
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
    /// Answers `AlterConfigs` and `AlterAccess`.
    Configs(Vec<Result<(), Refusal>>),
    Heartbeat(Result<Standing, Refusal>),
    /// Answers `AlterIsr`, `ReportLogs`, the `Replicas...` commands and `UnregisterBroker`.
    Done(Result<(), Refusal>),
    Elections(Vec<Elected>),
    Reassignments(Vec<Result<(), Refusal>>),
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

    pub fn into_standing(self) -> Result<Standing, Refusal> {
        let Self::Heartbeat(standing) = self else { panic!("{self:?} does not answer a heartbeat") };
        standing
    }

    pub fn into_done(self) -> Result<(), Refusal> {
        let Self::Done(result) = self else { panic!("{self:?} is not a plain result") };
        result
    }

    pub fn into_elections(self) -> Vec<Elected> {
        let Self::Elections(results) = self else { panic!("{self:?} does not answer an election") };
        results
    }

    pub fn into_reassignments(self) -> Vec<Result<(), Refusal>> {
        let Self::Reassignments(results) = self else { panic!("{self:?} does not answer a reassignment") };
        results
    }
}
