//! Walking through a segment batch by batch, in bounded memory.

use std::cmp::Ordering;
use std::io;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use millrace_wire::batch::{self, BatchError, BatchHeader, HEADER_BYTES};

use crate::disk::Disk;
use crate::error::LogError;
use crate::index::Mark;
use crate::log::{Log, SegmentRef};
use crate::segment::MAX_OFFSET;

/// Most scans end within one index interval, so reads start small and double.
const FIRST_READ_BYTES: usize = 8 << 10;
const MAX_READ_BYTES: usize = 256 << 10;
/// After a batch this large, reading only the next header beats reading ahead.
const LARGE_BATCH_BYTES: u32 = 16 << 10;
const CRC_COVERS_FROM: u64 = 21;

/// Holds no file between its calls, so its user may wait for anything.
pub struct Scanner<'a, D: Disk> {
    log: &'a Log<D>,
    segment: &'a SegmentRef<D>,
    mark: Mark,
    end_position: u64,
    buffer: Bytes,
    buffer_position: u64,
    read_ahead_bytes: usize,
}

impl<'a, D: Disk> Scanner<'a, D> {
    pub fn new(log: &'a Log<D>, segment: &'a SegmentRef<D>, from: Mark, end_position: u64) -> Self {
        let (buffer, read_ahead_bytes) = (Bytes::new(), FIRST_READ_BYTES);
        Self { log, segment, mark: from, end_position, buffer, buffer_position: 0, read_ahead_bytes }
    }

    /// The place before the next batch.
    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// The next batch's header, checked against the bounds of the scan and the batch before.
    pub async fn peek(&mut self) -> Result<Option<BatchHeader>, LogError> {
        let left_bytes = self.end_position.saturating_sub(self.mark.position);
        if left_bytes == 0 {
            return Ok(None);
        }
        let bytes = self.bytes_at(self.mark.position, left_bytes.min(HEADER_BYTES as u64) as usize).await?;
        let header = BatchHeader::parse(bytes).map_err(|error| self.damage(error))?;
        if u64::from(header.size_bytes) > left_bytes {
            return Err(self.damage("the batch is cut short"));
        }
        let (after, end) = (self.mark.after(&header), self.segment.end());
        let misses_end = match after.position.cmp(&end.position) {
            Ordering::Less => after.offset >= end.offset,
            Ordering::Equal => after.offset != end.offset,
            // Recovery is looking past the end.
            Ordering::Greater => false,
        };
        if misses_end
            || header.base_offset < self.mark.offset
            || header.last_offset_delta < 0
            || !self.segment.summary().can_hold(header.last_offset())
            || header.last_offset() > MAX_OFFSET
        {
            return Err(self.damage(format_args!("a batch cannot have offset {} here", header.base_offset)));
        }
        Ok(Some(header))
    }

    /// Steps over the batch that `peek` gave, and returns the place after it.
    pub fn skip(&mut self, header: &BatchHeader) -> Mark {
        self.mark = self.mark.after(header);
        if header.size_bytes >= LARGE_BATCH_BYTES && self.mark.position > self.buffer_end() {
            self.read_ahead_bytes = HEADER_BYTES;
        }
        self.mark
    }

    /// The whole batch that `peek` gave, with its checksum verified.
    pub async fn batch(&mut self, header: &BatchHeader) -> Result<Bytes, LogError> {
        let len = header.size_bytes as usize;
        if len > MAX_READ_BYTES * 16 {
            // A damaged length must not decide how much is allocated.
            self.verify(header).await?;
        }
        let intact = batch::crc_matches(self.bytes_at(self.mark.position, len).await?);
        let at = (self.mark.position - self.buffer_position) as usize;
        if intact { Ok(self.buffer.slice(at..at + len)) } else { Err(self.bad_checksum()) }
    }

    /// As `batch` for a control batch, and empty for any other.
    pub async fn control_batch(&mut self, header: &BatchHeader) -> Result<Bytes, LogError> {
        if header.has(BatchHeader::CONTROL) { self.batch(header).await } else { Ok(Bytes::new()) }
    }

    /// Verifies the checksum of the batch that `peek` gave, piece by piece.
    pub async fn verify(&mut self, header: &BatchHeader) -> Result<(), LogError> {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let end = self.mark.position + u64::from(header.size_bytes);
        for position in (self.mark.position + CRC_COVERS_FROM..end).step_by(MAX_READ_BYTES) {
            digest.update(self.bytes_at(position, MAX_READ_BYTES.min((end - position) as usize)).await?);
        }
        if digest.finalize() == u64::from(header.crc) { Ok(()) } else { Err(self.bad_checksum()) }
    }

    /// An error about the next batch.
    pub fn damage(&self, problem: impl std::fmt::Display) -> LogError {
        LogError::damaged(
            self.log.path_of(self.segment),
            format!("at byte {}, {problem}", self.mark.position),
        )
    }

    /// An error about the next batch's records. Lacking the memory for them is no damage.
    pub fn unreadable(&self, error: BatchError) -> LogError {
        match error {
            BatchError::TooLarge(_) => {
                LogError::io("decompress", &self.log.path_of(self.segment), io::ErrorKind::OutOfMemory.into())
            }
            _ => self.damage(error),
        }
    }

    fn bad_checksum(&self) -> LogError {
        self.damage("the batch's checksum does not match")
    }

    fn buffer_end(&self) -> u64 {
        self.buffer_position + self.buffer.len() as u64
    }

    async fn bytes_at(&mut self, position: u64, len: usize) -> Result<&[u8], LogError> {
        if position < self.buffer_position || position + len as u64 > self.buffer_end() {
            if !self.buffer.is_empty() {
                self.log.disk().pause().await;
            }
            let wanted = (len.max(self.read_ahead_bytes) as u64).min(self.end_position - position);
            self.buffer = self.log.read_exact(self.segment, position, wanted as usize).await?;
            self.buffer_position = position;
            self.read_ahead_bytes = (self.read_ahead_bytes * 2).clamp(FIRST_READ_BYTES, MAX_READ_BYTES);
        }
        let at = (position - self.buffer_position) as usize;
        Ok(&self.buffer[at..at + len])
    }
}
