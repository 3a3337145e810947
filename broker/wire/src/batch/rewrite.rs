//! Writes a batch anew from another's records, for compaction and for recompression.

use bytes::BytesMut;

use super::compress::Compressor;
use super::record::Draft;
use super::{
    BatchError, BatchHeader, Compression, HEADER_BYTES, Levels, NO_TIMESTAMP, Record, Records, reseal,
};

/// Plain bytes gathered before they are compressed. A batch under this is compressed in one go.
const FLUSH_BYTES: usize = 256 << 10;

/// Keeps the records that `keep` accepts, with the batch's offset range, codec and producer.
///
/// A batch left empty is a header alone, marked uncompressed. Without `delete_horizon_ms`, a horizon
/// that the batch already has stays.
pub fn retain(
    batch: &[u8],
    delete_horizon_ms: Option<i64>,
    mut keep: impl FnMut(&Record) -> bool,
) -> Result<BytesMut, BatchError> {
    let mut records = Records::new(batch)?;
    let mut header = *records.header();
    if let Some(horizon_ms) = delete_horizon_ms {
        header.attributes |= BatchHeader::DELETE_HORIZON;
        header.base_timestamp = horizon_ms;
    }
    let mut rewriter = Rewriter::new(header, header.compression().unwrap_or_default(), Levels::default());
    while let Some(record) = records.next_record()? {
        if keep(&record) {
            rewriter.push(&record);
        }
    }
    Ok(rewriter.finish().1)
}

pub(super) struct Rewriter {
    header: BatchHeader,
    compressor: Compressor,
    pending: BytesMut,
    max_timestamp: i64,
}

impl Rewriter {
    pub fn new(mut header: BatchHeader, compression: Compression, levels: Levels) -> Self {
        header.attributes = header.attributes & !BatchHeader::CODEC_MASK | compression as i16;
        header.record_count = 0;
        let compressor = Compressor::new(compression, levels);
        Self { header, compressor, pending: BytesMut::new(), max_timestamp: NO_TIMESTAMP }
    }

    pub fn size_bytes(&self) -> usize {
        self.compressor.size_bytes()
    }

    /// Returns whether it ran the compressor.
    pub fn push(&mut self, record: &Record<'_>) -> bool {
        let flush = self.pending.len() >= FLUSH_BYTES;
        if flush {
            self.compressor.write(&self.pending);
            self.pending.clear();
        }
        // Kafka's base timestamp is the first record's, unless it holds the delete horizon.
        if self.header.record_count == 0 && !self.header.has(BatchHeader::DELETE_HORIZON) {
            self.header.base_timestamp = record.timestamp;
        }
        let draft = Draft {
            offset_delta: record.offset.wrapping_sub(self.header.base_offset),
            timestamp_delta: record.timestamp.wrapping_sub(self.header.base_timestamp),
            key: record.key,
            value: record.value,
            headers: record.headers,
        };
        draft.write(&mut self.pending);
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
        self.header.record_count += 1;
        flush
    }

    pub fn finish(self) -> (BatchHeader, BytesMut) {
        let mut header = self.header;
        let mut batch = if header.record_count == 0 {
            header.attributes &= !BatchHeader::CODEC_MASK;
            BytesMut::zeroed(HEADER_BYTES)
        } else {
            header.max_timestamp = self.max_timestamp;
            self.compressor.finish(&self.pending)
        };
        header.size_bytes = batch.len() as u32;
        header.write(&mut batch);
        header.crc = reseal(&mut batch);
        (header, batch)
    }
}
