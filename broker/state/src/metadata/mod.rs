//! The cluster's metadata.

mod image;

pub use image::{BrokerImage, Endpoint, Image, NO_LEADER, NodeId, PartitionImage, TopicImage};
