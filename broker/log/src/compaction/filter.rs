//! What a pass keeps of each batch.

use bytes::Bytes;
use foldhash::HashSet;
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
    /// The producers that have a batch left since their last marker, even an empty one.
    pub with_records: HashSet<i64>,
}

pub struct Kept {
    pub batch: Bytes,
    pub changed: bool,
    /// When its tombstones may go, if it has any.
    pub delete_horizon_ms: Option<i64>,
}

impl<D: Disk> Filter<'_, D> {
    /// Batches must come in order, from the start of the log.
    pub async fn apply(
        &mut self,
        header: &BatchHeader,
        batch: Bytes,
        is_aborted: bool,
    ) -> Result<Option<Kept>, BatchError> {
        if header.base_offset >= self.mapped_offset {
            return Ok(Some(Kept { batch, changed: false, delete_horizon_ms: None }));
        }
        if header.has(BatchHeader::CONTROL) {
            return self.keep_of_marker(header, batch);
        }
        let kept = self.keep_of_records(header, batch, is_aborted).await?;
        if kept.is_some() && header.has(BatchHeader::TRANSACTIONAL) {
            self.with_records.insert(header.producer_id);
        }
        Ok(kept)
    }

    /// A marker whose transaction is gone is treated as a tombstone, but is never emptied.
    fn keep_of_marker(&mut self, header: &BatchHeader, batch: Bytes) -> Result<Option<Kept>, BatchError> {
        let unchanged = |batch, delete_horizon_ms| Some(Kept { batch, changed: false, delete_horizon_ms });
        if self.with_records.remove(&header.producer_id) {
            return Ok(unchanged(batch, None));
        }
        Ok(match header.has(BatchHeader::DELETE_HORIZON).then_some(header.base_timestamp) {
            Some(horizon_ms) if horizon_ms > self.now_ms => unchanged(batch, Some(horizon_ms)),
            Some(_) => unchanged(batch, None).filter(|_| self.is_needed_empty(header)),
            None => {
                let delete_horizon_ms = Some(self.new_horizon_ms());
                let batch = batch::retain(&batch, delete_horizon_ms, |_| true)?.freeze();
                Some(Kept { batch, changed: true, delete_horizon_ms })
            }
        })
    }

    fn new_horizon_ms(&self) -> i64 {
        self.now_ms.saturating_add(self.log.state.borrow().config.delete_retention_ms)
    }

    async fn keep_of_records(
        &self,
        header: &BatchHeader,
        batch: Bytes,
        is_aborted: bool,
    ) -> Result<Option<Kept>, BatchError> {
        // A tombstone's clock starts only when the pass covers its whole batch.
        let is_mapped = header.next_offset() <= self.mapped_offset;
        let old_horizon_ms = header.has(BatchHeader::DELETE_HORIZON).then_some(header.base_timestamp);
        let tombstones_go = is_mapped && old_horizon_ms.is_some_and(|horizon_ms| horizon_ms <= self.now_ms);

        let start_offset = self.log.start_offset();
        let (mut verdicts, mut has_tombstones) = (Vec::new(), false);
        let mut records = Records::new(&batch)?;
        while let Some(record) = records.next_record()? {
            let is_tombstone = record.value.is_none();
            let stays = !is_aborted
                && record.offset >= start_offset
                && self.is_latest(&record)
                && !(is_tombstone && tombstones_go);
            has_tombstones |= stays && is_tombstone;
            verdicts.push(stays);
            self.log.disk().pause().await;
        }
        drop(records);
        if !verdicts.contains(&true) && !self.is_needed_empty(header) {
            return Ok(None);
        }

        let delete_horizon_ms =
            (has_tombstones && is_mapped).then(|| old_horizon_ms.unwrap_or_else(|| self.new_horizon_ms()));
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
