//! The records of the metadata log. Their layouts are permanent: see `docs/format-metadata.md`.

use millrace_wire::{Id128, envelope};
use rkyv::{Archive, Deserialize, Serialize};

use super::stored::{DecodeError, Stored};
use super::{BrokerDefaults, BrokerImage, Directory, Endpoint, PartitionImage};
use crate::access::records::{AclV1, QuotaV1, ScramV1};

macro_rules! records {
    ($($variant:ident($layout:ty) = $tag:expr,)*) => {
        /// Any record, in memory only: each is stored as its own struct, in its own envelope.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Record {
            $($variant($layout),)*
        }

        $(
            impl Stored for $layout {
                const TAG: (u16, u16) = $tag;
            }

            impl From<$layout> for Record {
                fn from(record: $layout) -> Self {
                    Self::$variant(record)
                }
            }
        )*

        impl Record {
            /// Appends this record's envelope to `out`.
            pub fn seal(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(record) => record.seal(out),)*
                }
            }

            /// Reads the record at the front of `bytes`, and returns what follows it too.
            pub fn open(bytes: &[u8]) -> Result<(Self, &[u8]), DecodeError> {
                let (envelope, rest) = envelope::open(bytes)?;
                let record = match (envelope.kind, envelope.version) {
                    $(<$layout>::TAG => Self::$variant(<$layout>::decode(&envelope)?),)*
                    _ => return Err(DecodeError::unknown(&envelope)),
                };
                Ok((record, rest))
            }
        }
    };
}

records! {
    Cluster(ClusterV1) = (120, 1),
    FeatureLevel(FeatureLevelV1) = (121, 1),
    Broker(BrokerV1) = (122, 1),
    Fencing(FencingV1) = (123, 1),
    Topic(TopicV1) = (124, 1),
    Partitions(PartitionsV1) = (125, 1),
    TopicDeleted(TopicDeletedV1) = (126, 1),
    TopicConfigs(TopicConfigsV1) = (127, 1),
    BrokerConfigs(BrokerConfigsV1) = (128, 1),
    ProducerIds(ProducerIdsV1) = (129, 1),
    BrokerRemoved(BrokerRemovedV1) = (130, 1),
    TopicGrowth(TopicGrowthV1) = (131, 1),
    Acl(AclV1) = (132, 1),
    Scram(ScramV1) = (133, 1),
    Quota(QuotaV1) = (134, 1),
    OfflineReplicas(OfflineReplicasV1) = (142, 1),
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct ClusterV1 {
    pub id: [u8; 16],
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct FeatureLevelV1 {
    pub level: u16,
}

/// Replaces any earlier registration of the broker. The broker starts out fenced.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct BrokerV1 {
    pub id: i32,
    pub epoch: i64,
    pub incarnation: [u8; 16],
    pub max_feature_level: u16,
    pub endpoints: Vec<EndpointV1>,
    pub rack: Option<String>,
    pub directories: Vec<DirectoryV1>,
    pub min_insync_replicas: u32,
    pub unclean_leader_election: bool,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct BrokerRemovedV1 {
    pub id: i32,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct EndpointV1 {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct DirectoryV1 {
    pub id: [u8; 16],
    pub path: String,
}

/// Also ends the broker's start.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct FencingV1 {
    pub broker: i32,
    pub broker_epoch: i64,
    pub fenced: bool,
    pub shutting_down: bool,
}

/// A new topic. Its partitions follow in the same log entry.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct TopicV1 {
    pub id: [u8; 16],
    pub name: String,
}

/// The whole new state of some of a topic's partitions. The index after the last adds a partition.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct PartitionsV1 {
    pub topic: [u8; 16],
    pub partitions: Vec<PartitionV1>,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct PartitionV1 {
    pub index: u32,
    pub leader: i32,
    pub leader_epoch: i32,
    pub partition_epoch: i32,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub eligible: Vec<i32>,
    pub last_known_eligible: Vec<i32>,
    pub min_isr: u32,
    pub adding: Vec<i32>,
    pub removing: Vec<i32>,
    pub original: Vec<i32>,
}

/// These replicas are offline, until the broker registers again or stops being a replica.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct OfflineReplicasV1 {
    pub broker: i32,
    pub topic: [u8; 16],
    pub partitions: Vec<u32>,
}

/// The topic's partitions gain replicas as brokers join, until they have this many.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct TopicGrowthV1 {
    pub topic: [u8; 16],
    pub replicas: u32,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct TopicDeletedV1 {
    pub id: [u8; 16],
}

/// Replaces all of a topic's own settings.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct TopicConfigsV1 {
    pub topic: [u8; 16],
    pub configs: Vec<(String, String)>,
}

/// Replaces all run-time settings of one broker, or those shared by all brokers.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct BrokerConfigsV1 {
    pub broker: Option<i32>,
    pub configs: Vec<(String, String)>,
}

/// Every producer id below `next` has been given to some broker.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct ProducerIdsV1 {
    pub broker: i32,
    pub broker_epoch: i64,
    pub next: i64,
}

impl From<Endpoint> for EndpointV1 {
    fn from(Endpoint { listener, host, port }: Endpoint) -> Self {
        Self { listener, host, port }
    }
}

impl From<EndpointV1> for Endpoint {
    fn from(EndpointV1 { listener, host, port }: EndpointV1) -> Self {
        Self { listener, host, port }
    }
}

impl From<BrokerImage> for BrokerV1 {
    fn from(broker: BrokerImage) -> Self {
        let directory = |Directory { id, path }| DirectoryV1 { id: id.0, path };
        Self {
            id: broker.id,
            epoch: broker.epoch,
            incarnation: broker.incarnation.0,
            min_insync_replicas: broker.defaults.min_insync_replicas,
            unclean_leader_election: broker.defaults.unclean_leader_election,
            max_feature_level: broker.max_feature_level,
            endpoints: broker.endpoints.into_iter().map(Into::into).collect(),
            rack: broker.rack,
            directories: broker.directories.into_iter().map(directory).collect(),
        }
    }
}

impl From<BrokerV1> for BrokerImage {
    fn from(broker: BrokerV1) -> Self {
        let directory = |DirectoryV1 { id, path }| Directory { id: Id128(id), path };
        Self {
            id: broker.id,
            epoch: broker.epoch,
            fenced: true,
            starting: true,
            shutting_down: false,
            defaults: BrokerDefaults {
                min_insync_replicas: broker.min_insync_replicas,
                unclean_leader_election: broker.unclean_leader_election,
            },
            incarnation: Id128(broker.incarnation),
            max_feature_level: broker.max_feature_level,
            endpoints: broker.endpoints.into_iter().map(Into::into).collect(),
            rack: broker.rack,
            directories: broker.directories.into_iter().map(directory).collect(),
        }
    }
}

impl PartitionV1 {
    pub fn new(index: usize, partition: PartitionImage) -> Self {
        Self {
            index: index as u32,
            min_isr: partition.min_isr as u32,
            leader: partition.leader,
            leader_epoch: partition.leader_epoch,
            partition_epoch: partition.partition_epoch,
            replicas: partition.replicas,
            isr: partition.isr,
            eligible: partition.eligible,
            last_known_eligible: partition.last_known_eligible,
            adding: partition.adding,
            removing: partition.removing,
            original: partition.original,
        }
    }
}

impl From<PartitionV1> for PartitionImage {
    fn from(partition: PartitionV1) -> Self {
        Self {
            min_isr: partition.min_isr as usize,
            leader: partition.leader,
            leader_epoch: partition.leader_epoch,
            partition_epoch: partition.partition_epoch,
            replicas: partition.replicas,
            isr: partition.isr,
            eligible: partition.eligible,
            last_known_eligible: partition.last_known_eligible,
            adding: partition.adding,
            removing: partition.removing,
            original: partition.original,
            offline: Vec::new(),
        }
    }
}
