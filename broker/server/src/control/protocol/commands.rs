//! Commands, as a broker sends them to the active controller. Each has a layout of its own.

use millrace_state::controller::{
    Command, ConfigChange, ConfigEdit, ConfigResource, Election, Growth, IsrChange, Layout, LogReport,
    NewTopic, Reassignment, Registration, Wants,
};
use millrace_state::metadata::BrokerImage;
use millrace_state::metadata::records::BrokerV1;
use millrace_state::metadata::stored::{DecodeError, Stored};
use millrace_wire::envelope::Envelope;
use millrace_wire::{Id128, TopicId, TopicPartition, TopicRef};
use rkyv::{Archive, Deserialize, Serialize};

use super::convert;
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

fn convert_edits<T, U: From<T>>(edits: Vec<(String, T)>) -> Vec<(String, U)> {
    edits.into_iter().map(|(name, edit)| (name, edit.into())).collect()
}

pub fn seal(command: Command) -> Vec<u8> {
    use super::sealed;
    match command {
        Command::RegisterBroker(registration) => {
            let Registration {
                cluster_id,
                id,
                incarnation,
                endpoints,
                rack,
                directories,
                clean_epoch,
                started_at_ms,
                max_feature_level,
                defaults,
            } = registration;
            let broker = BrokerImage {
                id,
                incarnation,
                endpoints,
                rack,
                directories,
                max_feature_level,
                defaults,
                ..Default::default()
            };
            sealed(&RegisterV1 {
                cluster_id: cluster_id.0,
                broker: broker.into(),
                clean_epoch,
                started_at_ms,
            })
        }
        Command::Heartbeat { broker, broker_epoch, applied_position, wants } => {
            sealed(&HeartbeatV1 { broker, broker_epoch, applied_position, wants: wants.into() })
        }
        Command::AlterIsr { broker, broker_epoch, changes } => {
            sealed(&AlterIsrV1 { broker, broker_epoch, changes: convert(changes) })
        }
        Command::ReportLogs { broker, broker_epoch, logs } => {
            sealed(&ReportLogsV1 { broker, broker_epoch, logs: convert(logs) })
        }
        Command::ReplicasLost { broker, broker_epoch, partitions, at_start } => {
            let partitions = partitions.iter().map(|it| (it.topic.0.0, it.partition)).collect();
            sealed(&ReplicasLostV1 { broker, broker_epoch, partitions, at_start })
        }
        Command::ElectLeaders { election, partitions } => {
            sealed(&ElectLeadersV1 { unclean: election == Election::Unclean, partitions })
        }
        Command::AlterReassignments { moves, allow_replication_factor_change } => {
            let moves = moves.into_iter().map(|it| (it.topic, it.partition, it.target)).collect();
            sealed(&ReassignV1 { moves, allow_replication_factor_change })
        }
        Command::UnregisterBroker(broker) => sealed(&UnregisterV1 { broker }),
        Command::AllocateProducerIds { broker, incarnation } => {
            sealed(&AllocateProducerIdsV1 { broker, incarnation: incarnation.0 })
        }
        Command::CreateTopics { topics, validate_only } => {
            let topic = |NewTopic { name, layout, configs }| NewTopicV1 {
                name,
                layout: layout.into(),
                configs: configs.into_iter().collect(),
            };
            sealed(&CreateTopicsV1 { topics: topics.into_iter().map(topic).collect(), validate_only })
        }
        Command::CreatePartitions { topics, validate_only } => {
            sealed(&CreatePartitionsV1 { topics: convert(topics), validate_only })
        }
        Command::DeleteTopics(topics) => {
            let topic = |topic| match topic {
                TopicRef::Name(name) => TopicRefV1::Name(name.to_string()),
                TopicRef::Id(id) => TopicRefV1::Id(id.0.0),
            };
            sealed(&DeleteTopicsV1 { topics: topics.into_iter().map(topic).collect() })
        }
        Command::AlterConfigs { changes, validate_only } => {
            let change = |ConfigChange { resource, replace_all, edits }| ConfigChangeV1 {
                resource: resource.into(),
                replace_all,
                edits: convert_edits(edits),
            };
            sealed(&AlterConfigsV1 { changes: changes.into_iter().map(change).collect(), validate_only })
        }
    }
}

pub fn decode(envelope: &Envelope<'_>) -> Result<Command, DecodeError> {
    Ok(match (envelope.kind, envelope.version) {
        RegisterV1::TAG => {
            let RegisterV1 { cluster_id, broker, clean_epoch, started_at_ms } = Stored::decode(envelope)?;
            let BrokerImage {
                id,
                incarnation,
                endpoints,
                rack,
                directories,
                max_feature_level,
                defaults,
                ..
            } = broker.into();
            Command::RegisterBroker(Registration {
                cluster_id: Id128(cluster_id),
                id,
                incarnation,
                endpoints,
                rack,
                directories,
                clean_epoch,
                started_at_ms,
                max_feature_level,
                defaults,
            })
        }
        HeartbeatV1::TAG => HeartbeatV1::decode(envelope)?.into(),
        AlterIsrV1::TAG => {
            let AlterIsrV1 { broker, broker_epoch, changes } = Stored::decode(envelope)?;
            Command::AlterIsr { broker, broker_epoch, changes: convert(changes) }
        }
        ReportLogsV1::TAG => {
            let ReportLogsV1 { broker, broker_epoch, logs } = Stored::decode(envelope)?;
            Command::ReportLogs { broker, broker_epoch, logs: convert(logs) }
        }
        ReplicasLostV1::TAG => {
            let ReplicasLostV1 { broker, broker_epoch, partitions, at_start } = Stored::decode(envelope)?;
            let id = |(id, partition)| TopicPartition { topic: TopicId(Id128(id)), partition };
            Command::ReplicasLost {
                broker,
                broker_epoch,
                partitions: partitions.into_iter().map(id).collect(),
                at_start,
            }
        }
        ElectLeadersV1::TAG => {
            let ElectLeadersV1 { unclean, partitions } = Stored::decode(envelope)?;
            Command::ElectLeaders {
                election: if unclean { Election::Unclean } else { Election::Preferred },
                partitions,
            }
        }
        ReassignV1::TAG => {
            let ReassignV1 { moves, allow_replication_factor_change } = Stored::decode(envelope)?;
            let moves =
                moves.into_iter().map(|(topic, partition, target)| Reassignment { topic, partition, target });
            Command::AlterReassignments { moves: moves.collect(), allow_replication_factor_change }
        }
        UnregisterV1::TAG => Command::UnregisterBroker(UnregisterV1::decode(envelope)?.broker),
        AllocateProducerIdsV1::TAG => {
            let AllocateProducerIdsV1 { broker, incarnation } = Stored::decode(envelope)?;
            Command::AllocateProducerIds { broker, incarnation: Id128(incarnation) }
        }
        CreateTopicsV1::TAG => {
            let CreateTopicsV1 { topics, validate_only } = Stored::decode(envelope)?;
            let topic = |NewTopicV1 { name, layout, configs }| NewTopic {
                name,
                layout: layout.into(),
                configs: configs.into_iter().collect(),
            };
            Command::CreateTopics { topics: topics.into_iter().map(topic).collect(), validate_only }
        }
        CreatePartitionsV1::TAG => {
            let CreatePartitionsV1 { topics, validate_only } = Stored::decode(envelope)?;
            Command::CreatePartitions { topics: convert(topics), validate_only }
        }
        DeleteTopicsV1::TAG => {
            let topic = |topic| match topic {
                TopicRefV1::Name(name) => TopicRef::Name(name.into()),
                TopicRefV1::Id(id) => TopicRef::Id(TopicId(Id128(id))),
            };
            Command::DeleteTopics(DeleteTopicsV1::decode(envelope)?.topics.into_iter().map(topic).collect())
        }
        _ => {
            let AlterConfigsV1 { changes, validate_only } = Stored::decode(envelope)?;
            let change = |ConfigChangeV1 { resource, replace_all, edits }| ConfigChange {
                resource: resource.into(),
                replace_all,
                edits: convert_edits(edits),
            };
            Command::AlterConfigs { changes: changes.into_iter().map(change).collect(), validate_only }
        }
    })
}
