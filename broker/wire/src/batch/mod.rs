//! Record batches in Kafka's v2 format, as they travel and as they are stored.

mod builder;
mod compress;
mod decompress;
mod header;
mod lz4;
mod marker;
mod partitioner;
mod record;
mod records;
mod rewrite;
mod survey;
mod turns;
mod validate;

pub use builder::{BatchBuilder, ProducerStamp, restamp};
pub use compress::Levels;
pub use decompress::MAX_DECOMPRESSED_BYTES;
pub use header::{
    BatchHeader, Compression, HEADER_BYTES, HeaderError, LOG_OVERHEAD_BYTES, NO_PRODUCER_ID, NO_TIMESTAMP,
    assign_offset, crc_matches, crc32c, reseal,
};
pub use marker::Marker;
pub use partitioner::partition_for_key;
pub use record::{Headers, Record};
pub use records::{Records, split_batches, visit_times};
pub use rewrite::retain;
pub use validate::{Rejection, Rules, validate};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error("the batch is shorter than its header says")]
    Truncated,
    #[error("the batch uses the unknown compression codec {0}")]
    UnknownCodec(i16),
    #[error("the batch's {0:?} data is damaged: {1}")]
    Codec(Compression, String),
    #[error("a record's fields do not match its length")]
    MalformedRecord,
    #[error("the batch does not hold the {0} records that its header declares")]
    Count(i32),
    #[error("the batch decompresses to more than the limit of {0} bytes")]
    TooLarge(usize),
}
