//! Commands, as a broker sends them to the active controller. Each has a layout of its own.

mod codec;

pub use codec::{decode, seal};
use millrace_state::access::records::{AclV1, QuotaV1, ScramV1};
use millrace_state::controller::{
    AccessChange, Command, ConfigEdit, ConfigResource, Growth, IsrChange, Layout, LogReport, Wants,
};
use millrace_state::metadata::records::BrokerV1;
use millrace_wire::{Id128, TopicId, TopicPartition};
use rkyv::{Archive, Deserialize, Serialize};

use crate::control::format::tags;

tags! {
    RegisterV1 = (330, 1),
    HeartbeatV1 = (331, 1),
    AlterIsrV1 = (332, 1),
    ReportLogsV1 = (333, 1),
    ReplicasLostV1 = (334, 1),
    ElectLeadersV1 = (335, 1),
    ReassignV1 = (336, 1),
    UnregisterV1 = (337, 1),
    AllocateProducerIdsV1 = (338, 1),
    CreateTopicsV1 = (339, 1),
    CreatePartitionsV1 = (340, 1),
    DeleteTopicsV1 = (341, 1),
    AlterConfigsV1 = (342, 1),
    AlterAccessV1 = (343, 1),
    ReplicasOfflineV1 = (353, 1),
    ReplicasFullV1 = (354, 1),
}

/// A topic's id and a partition's index.
type PartitionIdV1 = ([u8; 16], i32);

#[derive(Archive, Serialize, Deserialize)]
struct RegisterV1 {
    cluster_id: [u8; 16],
    /// Its epoch is 0.
    broker: BrokerV1,
    clean_epoch: Option<i64>,
    started_at_ms: u64,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy)]
pub struct HeartbeatV1 {
    pub broker: i32,
    pub broker_epoch: i64,
    pub applied_position: u64,
    pub wants: WantsV1,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy)]
pub enum WantsV1 {
    Fenced,
    Serving,
    Shutdown,
}

#[derive(Archive, Serialize, Deserialize)]
struct AlterIsrV1 {
    broker: i32,
    broker_epoch: i64,
    changes: Vec<IsrChangeV1>,
}

#[derive(Archive, Serialize, Deserialize)]
struct IsrChangeV1 {
    partition: PartitionIdV1,
    leader_epoch: i32,
    partition_epoch: i32,
    isr: Vec<(i32, i64)>,
}

#[derive(Archive, Serialize, Deserialize)]
struct ReportLogsV1 {
    broker: i32,
    broker_epoch: i64,
    logs: Vec<LogReportV1>,
}

#[derive(Archive, Serialize, Deserialize)]
struct LogReportV1 {
    partition: PartitionIdV1,
    leader_epoch: i32,
    last_epoch: i32,
    end_offset: i64,
}

#[derive(Archive, Serialize, Deserialize)]
struct ReplicasLostV1 {
    broker: i32,
    broker_epoch: i64,
    partitions: Vec<PartitionIdV1>,
    at_start: bool,
}

#[derive(Archive, Serialize, Deserialize)]
struct ReplicasOfflineV1 {
    broker: i32,
    broker_epoch: i64,
    partitions: Vec<PartitionIdV1>,
}

#[derive(Archive, Serialize, Deserialize)]
struct ReplicasFullV1 {
    broker: i32,
    broker_epoch: i64,
    partitions: Vec<PartitionIdV1>,
}

#[derive(Archive, Serialize, Deserialize)]
struct ElectLeadersV1 {
    unclean: bool,
    partitions: Option<Vec<(String, i32)>>,
}

#[derive(Archive, Serialize, Deserialize)]
struct ReassignV1 {
    /// Topic, partition and target.
    moves: Vec<(String, i32, Option<Vec<i32>>)>,
    allow_replication_factor_change: bool,
}

#[derive(Archive, Serialize, Deserialize)]
struct UnregisterV1 {
    broker: i32,
}

#[derive(Archive, Serialize, Deserialize)]
struct AllocateProducerIdsV1 {
    broker: i32,
    incarnation: [u8; 16],
}

#[derive(Archive, Serialize, Deserialize)]
struct CreateTopicsV1 {
    topics: Vec<NewTopicV1>,
    validate_only: bool,
}

#[derive(Archive, Serialize, Deserialize)]
struct NewTopicV1 {
    name: String,
    layout: LayoutV1,
    configs: Vec<(String, String)>,
}

#[derive(Archive, Serialize, Deserialize)]
enum LayoutV1 {
    Counts(i32, i16),
    Growing(i32, i16),
    Manual(Vec<(i32, Vec<i32>)>),
}

#[derive(Archive, Serialize, Deserialize)]
struct CreatePartitionsV1 {
    topics: Vec<GrowthV1>,
    validate_only: bool,
}

#[derive(Archive, Serialize, Deserialize)]
struct GrowthV1 {
    name: String,
    count: i32,
    assignments: Option<Vec<Vec<i32>>>,
}

#[derive(Archive, Serialize, Deserialize)]
struct DeleteTopicsV1 {
    topics: Vec<TopicRefV1>,
}

#[derive(Archive, Serialize, Deserialize)]
enum TopicRefV1 {
    Name(String),
    Id([u8; 16]),
}

#[derive(Archive, Serialize, Deserialize)]
struct AlterConfigsV1 {
    changes: Vec<ConfigChangeV1>,
    validate_only: bool,
}

#[derive(Archive, Serialize, Deserialize)]
struct ConfigChangeV1 {
    resource: ResourceV1,
    replace_all: bool,
    edits: Vec<(String, EditV1)>,
}

#[derive(Archive, Serialize, Deserialize)]
enum ResourceV1 {
    Topic(String),
    Broker(Option<i32>),
}

#[derive(Archive, Serialize, Deserialize)]
enum EditV1 {
    Set(String),
    Delete,
    Append(String, String),
    Subtract(String, String),
}

#[derive(Archive, Serialize, Deserialize)]
struct AlterAccessV1 {
    changes: Vec<AccessChangeV1>,
    validate_only: bool,
}

#[derive(Archive, Serialize, Deserialize)]
enum AccessChangeV1 {
    Acl(AclV1),
    User(Vec<ScramV1>),
    FirstUser(Vec<ScramV1>),
    Quotas(Vec<QuotaV1>),
}

/// Converts in both directions. Each line gives one shape of the value in memory, and on the wire.
macro_rules! mirror {
    ($($own:ty, $layout:ty { $([$($ours:tt)*] <=> [$($theirs:tt)*],)* })*) => {$(
        impl From<$own> for $layout {
            fn from(value: $own) -> Self {
                match value { $($($ours)* => $($theirs)*,)* }
            }
        }

        impl From<$layout> for $own {
            fn from(value: $layout) -> Self {
                match value { $($($theirs)* => $($ours)*,)* }
            }
        }
    )*};
}
pub(super) use mirror;

mirror! {
    Wants, WantsV1 {
        [Wants::Fenced] <=> [WantsV1::Fenced],
        [Wants::Serving] <=> [WantsV1::Serving],
        [Wants::Shutdown] <=> [WantsV1::Shutdown],
    }
    IsrChange, IsrChangeV1 {
        [IsrChange { partition: TopicPartition { topic: TopicId(Id128(id)), partition }, leader_epoch, partition_epoch, isr }]
            <=> [IsrChangeV1 { partition: (id, partition), leader_epoch, partition_epoch, isr }],
    }
    LogReport, LogReportV1 {
        [LogReport { partition: TopicPartition { topic: TopicId(Id128(id)), partition }, leader_epoch, last_epoch, end_offset }]
            <=> [LogReportV1 { partition: (id, partition), leader_epoch, last_epoch, end_offset }],
    }
    Layout, LayoutV1 {
        [Layout::Counts { partitions, replication_factor }] <=> [LayoutV1::Counts(partitions, replication_factor)],
        [Layout::Growing { partitions, max_replicas }] <=> [LayoutV1::Growing(partitions, max_replicas)],
        [Layout::Manual(assignments)] <=> [LayoutV1::Manual(assignments)],
    }
    Growth, GrowthV1 {
        [Growth { name, count, assignments }] <=> [GrowthV1 { name, count, assignments }],
    }
    ConfigResource, ResourceV1 {
        [ConfigResource::Topic(name)] <=> [ResourceV1::Topic(name)],
        [ConfigResource::Broker(id)] <=> [ResourceV1::Broker(id)],
    }
    AccessChange, AccessChangeV1 {
        [AccessChange::Acl(record)] <=> [AccessChangeV1::Acl(record)],
        [AccessChange::User(records)] <=> [AccessChangeV1::User(records)],
        [AccessChange::FirstUser(records)] <=> [AccessChangeV1::FirstUser(records)],
        [AccessChange::Quotas(records)] <=> [AccessChangeV1::Quotas(records)],
    }
    ConfigEdit, EditV1 {
        [ConfigEdit::Set(value)] <=> [EditV1::Set(value)],
        [ConfigEdit::Delete] <=> [EditV1::Delete],
        [ConfigEdit::Append { items, inherited }] <=> [EditV1::Append(items, inherited)],
        [ConfigEdit::Subtract { items, inherited }] <=> [EditV1::Subtract(items, inherited)],
    }
}

impl From<HeartbeatV1> for Command {
    fn from(HeartbeatV1 { broker, broker_epoch, applied_position, wants }: HeartbeatV1) -> Self {
        Self::Heartbeat { broker, broker_epoch, applied_position, wants: wants.into() }
    }
}
