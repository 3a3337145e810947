//! The cluster's metadata: the records of its log, and the image that replaying them builds.
//!
//! Only [`Image::replay`] changes an image, so every node that replays the same records holds the same one.

mod image;
mod names;
pub mod records;
mod replay;
pub mod stored;

pub use image::{
    BrokerDefaults, BrokerImage, Directory, Endpoint, Image, NO_LEADER, NodeId, PartitionImage, TopicImage,
};
pub use names::{CONSUMER_OFFSETS_TOPIC, TRANSACTION_STATE_TOPIC, is_internal_topic, validate_topic_name};
pub use records::Record;
pub use replay::{
    ACCESS_LEVEL, DELETIONS_REMEMBERED, FEATURE_LEVEL, FOUNDING_LEVEL, OFFLINE_REPLICAS_LEVEL, ReplayError,
    TRANSACTIONS_LEVEL,
};
