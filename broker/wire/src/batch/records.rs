//! Reading batches, and the records in them. Checking the CRC is the caller's choice.

use super::decompress::{MAX_DECOMPRESSED_BYTES, Stream};
use super::{BatchError, BatchHeader, HEADER_BYTES, HeaderError, Record, record};
use crate::varint;

/// The whole batches at the start of `bytes`. A partial one at the end, as a fetch may return, is no error.
pub fn split_batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<(BatchHeader, &[u8]), BatchError>> {
    std::iter::from_fn(move || match BatchHeader::parse(bytes) {
        Ok(header) => bytes.split_off(..header.size_bytes as usize).map(|batch| Ok((header, batch))),
        Err(HeaderError::Truncated) => None,
        Err(error) => {
            bytes = &[];
            Some(Err(error.into()))
        }
    })
}

/// Streams one batch's records. Of a compressed batch it holds about one record at a time.
pub struct Records<'a> {
    header: BatchHeader,
    stream: Stream<'a>,
    records_left: i32,
    max_record_bytes: usize,
}

impl<'a> Records<'a> {
    pub fn new(batch: &'a [u8]) -> Result<Self, BatchError> {
        Self::with_record_limit(batch, MAX_DECOMPRESSED_BYTES.max(batch.len()))
    }

    pub(super) fn with_record_limit(batch: &'a [u8], max_record_bytes: usize) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(batch)?;
        let payload = batch.get(HEADER_BYTES..header.size_bytes as usize).ok_or(BatchError::Truncated)?;
        if header.record_count < 0 {
            return Err(BatchError::Count(header.record_count));
        }
        Ok(Self {
            header,
            stream: Stream::new(&header, payload)?,
            records_left: header.record_count,
            max_record_bytes,
        })
    }

    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, BatchError> {
        let header = &self.header;
        let start = self.stream.peek(varint::MAX_BYTES)?;
        match (self.records_left, start.is_empty()) {
            (0, true) => return Ok(None),
            (0, false) | (_, true) => return Err(BatchError::Count(header.record_count)),
            _ => self.records_left -= 1,
        }
        let body_bytes = self.stream.length()?.ok_or(BatchError::MalformedRecord)?;
        if body_bytes > self.max_record_bytes {
            return Err(BatchError::TooLarge(self.max_record_bytes));
        }
        let mut record = record::parse(self.stream.take(body_bytes)?).ok_or(BatchError::MalformedRecord)?;
        record.offset = header.base_offset.wrapping_add(record.offset);
        record.timestamp = if header.has(BatchHeader::LOG_APPEND_TIME) {
            header.max_timestamp
        } else {
            header.base_timestamp.wrapping_add(record.timestamp)
        };
        Ok(Some(record))
    }
}
