//! The read path: from an offset and a byte limit to a range of whole batches.

use bytes::Bytes;
use millrace_wire::batch::{self, BatchHeader, HEADER_BYTES};

use crate::disk::Disk;
use crate::error::LogError;
use crate::index::Mark;
use crate::log::{Log, SegmentRef};
use crate::scan::Scanner;

/// Whole batches from one segment.
#[derive(Clone, Debug)]
pub enum Slice<F> {
    Empty,
    Memory(Bytes),
    /// The range stays readable after retention and compaction. A truncation may shorten or change it.
    File {
        file: F,
        position: u64,
        len: u32,
    },
}

impl<F> Slice<F> {
    pub fn len(&self) -> u32 {
        match self {
            Self::Empty => 0,
            Self::Memory(bytes) => bytes.len() as u32,
            Self::File { len, .. } => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[derive(Clone, Copy)]
struct Wanted {
    offset: i64,
    until_offset: i64,
    max_bytes: u32,
    at_least_one: bool,
}

struct Range<D: Disk> {
    segment: SegmentRef<D>,
    from: u64,
    to: u64,
    next_offset: i64,
}

impl<D: Disk> Log<D> {
    /// Batches from the one that holds `offset` (or the next, after a gap), all below `until_offset`.
    ///
    /// Stops at the end of a segment, and may stop at an index entry past half of `max_bytes`.
    pub async fn read(
        &self,
        offset: i64,
        until_offset: i64,
        max_bytes: u32,
        at_least_one: bool,
    ) -> Result<Slice<D::File>, LogError> {
        Ok(self.read_on(offset, until_offset, max_bytes, at_least_one).await?.0)
    }

    /// As `read`, with the offset at which the next read goes on.
    pub async fn read_on(
        &self,
        offset: i64,
        until_offset: i64,
        max_bytes: u32,
        at_least_one: bool,
    ) -> Result<(Slice<D::File>, i64), LogError> {
        let wanted = Wanted { offset, until_offset, max_bytes, at_least_one };
        self.until_settled(async || {
            let Some(Range { segment, from, to, next_offset }) = self.locate(wanted).await? else {
                return Ok((Slice::Empty, offset));
            };
            if let Some(copy) = segment.tail.borrow().get(from, to) {
                return Ok((Slice::Memory(copy), next_offset));
            }
            let file = (*self.lease(&segment).await?.file).clone();
            Ok((Slice::File { file, position: from, len: (to - from) as u32 }, next_offset))
        })
        .await
    }

    /// Whole batches with their checksums verified: at least one, unless the log ends at `offset`.
    pub async fn read_bytes(&self, offset: i64, max_bytes: u32) -> Result<Bytes, LogError> {
        let wanted = Wanted { offset, until_offset: i64::MAX, max_bytes, at_least_one: true };
        self.until_settled(async || {
            let Some(Range { segment, from, to, next_offset }) = self.locate(wanted).await? else {
                return Ok(Bytes::new());
            };
            let bytes = self.read_exact(&segment, from, (to - from) as usize).await?;
            // The CRC does not cover offsets, and a reader that goes by a wrong one would loop or skip.
            let (mut intact, mut reached) = (0, None);
            for (header, batch) in batch::split_batches(&bytes).map_while(Result::ok) {
                let follows = reached.map_or(header.last_offset() >= offset, |end| header.base_offset >= end);
                let is_misplaced = intact + batch.len() == bytes.len() && header.next_offset() != next_offset;
                if !follows || is_misplaced || !batch::crc_matches(batch) {
                    break;
                }
                (intact, reached) = (intact + batch.len(), Some(header.next_offset()));
            }
            if intact < bytes.len() {
                let problem = format!("the batch at byte {} is not intact", from + intact as u64);
                return Err(LogError::damaged(self.path_of(&segment), problem));
            }
            Ok(bytes)
        })
        .await
    }

    /// Starts `reading` again whenever a segment is deleted or replaced under it.
    pub(crate) async fn until_settled<T>(
        &self,
        reading: impl AsyncFn() -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        loop {
            self.check_usable()?;
            match reading().await {
                Err(LogError::SegmentRetired) => {}
                outcome => return outcome.map_err(|error| self.escalate(error)),
            }
        }
    }

    /// The first segment with a batch that reaches `offset`.
    pub(crate) fn segment_reaching(&self, offset: i64) -> Option<SegmentRef<D>> {
        let segments = &self.state.borrow().segments;
        let passed = segments.partition_point(|segment| segment.end().offset <= offset);
        segments[passed..].iter().find(|segment| segment.size_bytes() > 0).cloned()
    }

    async fn locate(&self, wanted: Wanted) -> Result<Option<Range<D>>, LogError> {
        let Wanted { offset, until_offset, max_bytes, at_least_one } = wanted;
        let (start_offset, end_offset) = (self.start_offset(), self.end_offset());
        if !(start_offset..=end_offset).contains(&offset) {
            return Err(LogError::OffsetOutOfRange { offset, start_offset, end_offset });
        }
        let Some(segment) = self.segment_reaching(offset) else {
            let active = self.active();
            active.tail.borrow_mut().note_reader_at(active.size_bytes());
            return Ok(None);
        };
        if offset >= until_offset || (!at_least_one && (max_bytes as usize) < HEADER_BYTES) {
            return Ok(None);
        }

        let from = self.seek(&segment, offset).await?;
        let limit = from.position + u64::from(max_bytes);
        let within = |mark: &Mark| mark.position <= limit && mark.offset <= until_offset;
        let mut to = segment.end();
        if !within(&to) {
            to = self.find_mark(&segment, from, within).await?;
            if to.offset < until_offset && (to.position - from.position) * 2 <= u64::from(max_bytes) {
                let takes = |before: Mark, header: &BatchHeader| {
                    let is_owed = at_least_one && before == from && header.next_offset() <= until_offset;
                    is_owed || within(&before.after(header))
                };
                to = Box::pin(self.scan_while(&segment, to, takes)).await?;
            }
        }
        segment.index.borrow_mut().move_bookmark(offset, to.offset);
        segment.tail.borrow_mut().note_reader_at(to.position);
        Ok((to.position > from.position).then_some(Range {
            segment,
            from: from.position,
            to: to.position,
            next_offset: to.offset,
        }))
    }

    /// The place before the first batch that reaches `offset`.
    pub(crate) async fn seek(&self, segment: &SegmentRef<D>, offset: i64) -> Result<Mark, LogError> {
        if offset <= segment.base_offset {
            return Ok(segment.start());
        }
        let indexed = self.find_mark(segment, segment.start(), |mark| mark.offset <= offset).await?;
        if indexed.offset == offset {
            return Ok(indexed);
        }
        Box::pin(self.scan_while(segment, indexed, |_, header| header.last_offset() < offset)).await
    }

    /// Steps over the batches that `passes` accepts, and remembers where that ended.
    async fn scan_while(
        &self,
        segment: &SegmentRef<D>,
        from: Mark,
        passes: impl Fn(Mark, &BatchHeader) -> bool,
    ) -> Result<Mark, LogError> {
        let mut scanner = Scanner::new(self, segment, from, segment.size_bytes());
        while let Some(header) = scanner.peek().await?
            && passes(scanner.mark(), &header)
        {
            scanner.skip(&header);
        }
        let found = scanner.mark();
        let mut index = segment.index.borrow_mut();
        // An index that is not loaded counts against no budget, so it must not grow.
        if found != from && found.position > index.loaded_from().position {
            index.move_bookmark(found.offset, found.offset);
            index.add(found, self.density());
        }
        Ok(found)
    }
}
