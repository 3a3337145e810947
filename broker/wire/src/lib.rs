//! Kafka's wire format: frames, API versions, the Produce and Fetch codecs, and record batches.
//!
//! This crate does no I/O, and treats every byte that it is given as hostile.

pub mod api;
pub mod batch;
mod bounded;
pub mod envelope;
pub mod fetch;
mod fields;
pub mod frame;
mod ids;
pub mod markers;
pub mod produce;
pub mod properties;
#[cfg(test)]
mod tests;
pub mod throttle;
mod varint;

pub use bounded::MAX_REQUEST_FIELDS;
pub use fields::MAX_REQUEST_ENTRIES;
pub use ids::{Id128, InvalidId, TopicId, TopicPartition, TopicRef};
/// A Kafka error code other than "none".
pub use kafka_protocol::ResponseError as ErrorCode;

/// A message that cannot be read, or cannot be written at the version asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct WireError(Box<str>);

impl WireError {
    #[cold]
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string().trim_end().into())
    }
}
