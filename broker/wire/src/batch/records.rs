//! Reading batches, and the records in them. Checking the CRC is the caller's choice.

use std::ops::ControlFlow;

use super::decompress::{MAX_DECOMPRESSED_BYTES, Stream};
use super::turns::Turn;
use super::{BatchError, BatchHeader, Compression, HEADER_BYTES, HeaderError, Record, record};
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
        (record.offset, record.timestamp) = absolute(header, record.offset, record.timestamp);
        Ok(Some(record))
    }
}

/// A record's offset and timestamp.
#[inline]
fn absolute(header: &BatchHeader, offset_delta: i64, timestamp_delta: i64) -> (i64, i64) {
    let timestamp = match header.has(BatchHeader::LOG_APPEND_TIME) {
        true => header.max_timestamp,
        false => header.base_timestamp.wrapping_add(timestamp_delta),
    };
    (header.base_offset.wrapping_add(offset_delta), timestamp)
}

/// Shows `visit` each record's offset and timestamp. It holds no record, however far one decompresses.
pub async fn visit_times(
    batch: &[u8],
    pause: impl AsyncFn(),
    mut visit: impl FnMut(i64, i64) -> ControlFlow<()>,
) -> Result<(), BatchError> {
    let _turn = match BatchHeader::parse(batch)?.compression() {
        Some(Compression::None) => None,
        _ => Some(Turn::take().await),
    };
    let Records { header, mut stream, records_left, .. } = Records::new(batch)?;
    for _ in 0..records_left {
        let body_bytes = stream.length()?.ok_or(BatchError::MalformedRecord)?;
        let start = stream.position();
        stream.take(1)?;
        let timestamp_delta = stream.varint(varint::get_i64)?;
        let (offset, timestamp) = absolute(&header, stream.varint(varint::get_i32)?.into(), timestamp_delta);
        if visit(offset, timestamp).is_break() {
            break;
        }
        let read_bytes = stream.position().wrapping_sub(start);
        let mut bytes_left = body_bytes.checked_sub(read_bytes).ok_or(BatchError::MalformedRecord)?;
        while bytes_left > 0 {
            bytes_left -= stream.skip(bytes_left)?;
            pause().await;
        }
    }
    Ok(())
}
