//! What a pass knows of the transactions in the segment that it is reading.

use millrace_wire::batch::BatchHeader;

use crate::aborted::Aborted;
use crate::disk::Disk;
use crate::error::LogError;
use crate::log::{Log, SegmentRef};

/// By producer, then by offset.
pub struct AbortedIn(Vec<Aborted>);

impl AbortedIn {
    pub async fn segment<D: Disk>(log: &Log<D>, segment: &SegmentRef<D>) -> Result<Self, LogError> {
        let mut aborted = log.aborted_between(segment.base_offset, segment.end().offset).await?;
        aborted.sort_unstable_by_key(|entry| (entry.producer_id, entry.last_offset));
        Ok(Self(aborted))
    }

    /// The aborted transaction that a batch or a marker belongs to.
    pub fn of(&self, header: &BatchHeader) -> Option<Aborted> {
        let place = (header.producer_id, header.base_offset);
        let entry = self.0.get(self.0.partition_point(|it| (it.producer_id, it.last_offset) < place))?;
        let belongs = header.has(BatchHeader::TRANSACTIONAL)
            && entry.producer_id == header.producer_id
            && entry.first_offset <= header.base_offset;
        belongs.then_some(*entry)
    }
}
