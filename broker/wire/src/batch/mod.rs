//! Record batches in Kafka's v2 format, as they travel and as they are stored.

mod header;

pub use header::{
    BatchHeader, Compression, HEADER_BYTES, HeaderError, LOG_OVERHEAD_BYTES, NO_PRODUCER_ID, NO_TIMESTAMP,
    assign_offset, crc_matches, crc32c, reseal,
};
