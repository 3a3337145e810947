//! Kafka's wire format: frames, API versions, the Produce and Fetch codecs, and record batches.
//!
//! This crate does no I/O, and treats every byte that it is given as hostile.

pub mod batch;
mod ids;

pub use ids::{Id128, InvalidId, TopicId, TopicPartition};
/// A Kafka error code other than "none".
pub use kafka_protocol::ResponseError as ErrorCode;
