//! What a pass keeps of each batch.

use bytes::Bytes;
use millrace_wire::batch::{self, BatchError, BatchHeader, Record, Records};

use super::key_map::KeyMap;
use crate::disk::Disk;
use crate::log::Log;

pub struct Filter<'a, D: Disk> {
    pub log: &'a Log<D>,
    pub keys: KeyMap,
    /// The map knows nothing of records from here on, so they all stay.
    pub mapped_offset: i64,
    /// The end of the last compactable segment.
    pub end_offset: i64,
    pub now_ms: i64,
}

pub struct Kept {
    pub batch: Bytes,
    pub changed: bool,
    /// When its tombstones may go, if it has any.
    pub delete_horizon_ms: Option<i64>,
}

impl<D: Disk> Filter<'_, D> {
    pub async fn apply(&self, header: &BatchHeader, batch: Bytes) -> Result<Option<Kept>, BatchError> {
        if header.base_offset >= self.mapped_offset || header.has(BatchHeader::CONTROL) {
            return Ok(Some(Kept { batch, changed: false, delete_horizon_ms: None }));
        }
        // A tombstone's clock starts only when the pass covers its whole batch.
        let is_mapped = header.next_offset() <= self.mapped_offset;
        let old_horizon_ms = header.has(BatchHeader::DELETE_HORIZON).then_some(header.base_timestamp);
        let tombstones_go = is_mapped && old_horizon_ms.is_some_and(|horizon_ms| horizon_ms <= self.now_ms);

        let start_offset = self.log.start_offset();
        let (mut verdicts, mut has_tombstones) = (Vec::new(), false);
        let mut records = Records::new(&batch)?;
        while let Some(record) = records.next_record()? {
            let is_tombstone = record.value.is_none();
            let stays =
                record.offset >= start_offset && self.is_latest(&record) && !(is_tombstone && tombstones_go);
            has_tombstones |= stays && is_tombstone;
            verdicts.push(stays);
            self.log.disk().pause().await;
        }
        drop(records);
        if !verdicts.contains(&true) && !self.is_needed_empty(header) {
            return Ok(None);
        }

        let delete_horizon_ms = (has_tombstones && is_mapped).then(|| {
            let retention_ms = self.log.state.borrow().config.delete_retention_ms;
            old_horizon_ms.unwrap_or(self.now_ms.saturating_add(retention_ms))
        });
        let new_horizon_ms = delete_horizon_ms.filter(|_| old_horizon_ms.is_none());
        let changed = new_horizon_ms.is_some() || verdicts.contains(&false);
        let mut verdicts = verdicts.into_iter();
        let batch = match changed {
            true => batch::retain(&batch, new_horizon_ms, |_| verdicts.next() == Some(true))?.freeze(),
            false => batch,
        };
        Ok(Some(Kept { batch, changed, delete_horizon_ms }))
    }

    /// As in Kafka, a record without a key, written before the topic was compacted, is dropped.
    fn is_latest(&self, record: &Record<'_>) -> bool {
        let is_latest = |key| self.keys.latest(key).is_none_or(|latest| latest <= record.offset);
        record.offset >= self.mapped_offset || record.key.is_some_and(is_latest)
    }

    /// A producer's last batch tells a new replica its sequence, and an epoch's first where the epoch before
    /// ended. The very last one takes consumers to the end of the log.
    fn is_needed_empty(&self, header: &BatchHeader) -> bool {
        let state = self.log.state.borrow();
        header.next_offset() == self.end_offset
            || state.epochs.at(header.base_offset - 1).is_some_and(|before| before < header.leader_epoch)
            || state.producers.may_be_last_batch(header, state.high_watermark)
    }
}
