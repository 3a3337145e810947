//! Builds a batch as a producer does.

use bytes::BytesMut;

use super::compress::Compressor;
use super::record::Draft;
use super::{BatchHeader, Compression, HEADER_BYTES, Levels, NO_PRODUCER_ID, NO_TIMESTAMP, reseal};

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    pub id: i64,
    pub epoch: i16,
    pub base_sequence: i32,
}

/// Gathers records uncompressed, and compresses them in `finish`.
#[derive(Debug)]
pub struct BatchBuilder {
    /// Room for the header, then the records.
    buffer: BytesMut,
    compression: Compression,
    levels: Levels,
    flags: i16,
    record_count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    pub fn new(compression: Compression) -> Self {
        Self::with_capacity(compression, 256)
    }

    pub fn with_capacity(compression: Compression, capacity_bytes: usize) -> Self {
        Self::in_buffer(compression, BytesMut::with_capacity(capacity_bytes.max(HEADER_BYTES)))
    }

    /// Reuses `buffer`'s memory, and drops its content.
    pub fn in_buffer(compression: Compression, mut buffer: BytesMut) -> Self {
        buffer.clear();
        buffer.resize(HEADER_BYTES, 0);
        Self {
            buffer,
            compression,
            levels: Levels::default(),
            flags: 0,
            record_count: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
        }
    }

    pub fn with_levels(self, levels: Levels) -> Self {
        Self { levels, ..self }
    }

    /// Makes the batch part of its producer's transaction.
    pub fn transactional(self) -> Self {
        Self { flags: BatchHeader::TRANSACTIONAL, ..self }
    }

    #[inline]
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) {
        self.draft(timestamp, key, value, headers).write(&mut self.buffer);
        if self.record_count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.record_count += 1;
    }

    /// What `size_bytes` would be after pushing this record.
    #[inline]
    pub fn size_with(
        &self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) -> usize {
        self.size_bytes() + self.draft(timestamp, key, value, headers).size_bytes()
    }

    /// Before compression, header included.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.buffer.len()
    }

    #[inline]
    pub fn record_count(&self) -> i32 {
        self.record_count
    }

    pub fn finish(self, producer: Option<ProducerStamp>) -> BytesMut {
        let producer = producer.unwrap_or(ProducerStamp { id: NO_PRODUCER_ID, epoch: -1, base_sequence: -1 });
        let mut batch = match self.compression {
            Compression::None => self.buffer,
            codec => Compressor::new(codec, self.levels).finish(&self.buffer[HEADER_BYTES..]),
        };
        let header = BatchHeader {
            base_offset: 0,
            size_bytes: batch.len() as u32,
            leader_epoch: -1,
            crc: 0,
            attributes: self.compression as i16 | self.flags,
            last_offset_delta: self.record_count - 1,
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            base_sequence: producer.base_sequence,
            record_count: self.record_count,
        };
        header.write(&mut batch);
        reseal(&mut batch);
        batch
    }

    /// The same as [`restamp`].
    pub fn restamp(batch: &mut [u8], producer: ProducerStamp) {
        restamp(batch, producer);
    }

    #[inline]
    fn draft<'a, 'h>(
        &self,
        timestamp: i64,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
        headers: &'a [Header<'h>],
    ) -> Draft<'a, std::iter::Copied<std::slice::Iter<'a, Header<'h>>>> {
        let timestamp_delta =
            if self.record_count == 0 { 0 } else { timestamp.wrapping_sub(self.base_timestamp) };
        Draft {
            offset_delta: self.record_count.into(),
            timestamp_delta,
            key,
            value,
            headers: headers.iter().copied(),
        }
    }
}

/// Gives a finished batch another producer id, epoch and sequence, and a new CRC.
pub fn restamp(batch: &mut [u8], producer: ProducerStamp) {
    let header = BatchHeader::parse(batch).expect("a finished batch has a header");
    let ProducerStamp { id: producer_id, epoch: producer_epoch, base_sequence } = producer;
    BatchHeader { producer_id, producer_epoch, base_sequence, ..header }.write(batch);
    reseal(batch);
}
