//! Between a command and its layout.

use millrace_state::controller::{ConfigChange, Election, NewTopic, Reassignment, Registration};
use millrace_state::metadata::BrokerImage;
use millrace_state::metadata::stored::{DecodeError, Stored};
use millrace_wire::TopicRef;
use millrace_wire::envelope::Envelope;

use super::*;
use crate::control::protocol::{convert, sealed};

fn convert_edits<T, U: From<T>>(edits: Vec<(String, T)>) -> Vec<(String, U)> {
    edits.into_iter().map(|(name, edit)| (name, edit.into())).collect()
}

fn store_ids(partitions: Vec<TopicPartition>) -> Vec<PartitionIdV1> {
    partitions.iter().map(|it| (it.topic.0.0, it.partition)).collect()
}

fn load_ids(partitions: Vec<PartitionIdV1>) -> Vec<TopicPartition> {
    let id = |(id, partition)| TopicPartition { topic: TopicId(Id128(id)), partition };
    partitions.into_iter().map(id).collect()
}

pub fn seal(command: Command) -> Vec<u8> {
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
            sealed(&ReplicasLostV1 { broker, broker_epoch, partitions: store_ids(partitions), at_start })
        }
        Command::ReplicasOffline { broker, broker_epoch, partitions } => {
            sealed(&ReplicasOfflineV1 { broker, broker_epoch, partitions: store_ids(partitions) })
        }
        Command::ReplicasFull { broker, broker_epoch, partitions } => {
            sealed(&ReplicasFullV1 { broker, broker_epoch, partitions: store_ids(partitions) })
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
        Command::AlterAccess { changes, validate_only } => {
            sealed(&AlterAccessV1 { changes: convert(changes), validate_only })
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
            Command::ReplicasLost { broker, broker_epoch, partitions: load_ids(partitions), at_start }
        }
        ReplicasOfflineV1::TAG => {
            let ReplicasOfflineV1 { broker, broker_epoch, partitions } = Stored::decode(envelope)?;
            Command::ReplicasOffline { broker, broker_epoch, partitions: load_ids(partitions) }
        }
        ReplicasFullV1::TAG => {
            let ReplicasFullV1 { broker, broker_epoch, partitions } = Stored::decode(envelope)?;
            Command::ReplicasFull { broker, broker_epoch, partitions: load_ids(partitions) }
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
        AlterAccessV1::TAG => {
            let AlterAccessV1 { changes, validate_only } = Stored::decode(envelope)?;
            Command::AlterAccess { changes: convert(changes), validate_only }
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
