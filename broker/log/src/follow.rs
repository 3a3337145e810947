//! Copying a leader's log.

use bytes::Bytes;
use millrace_wire::batch::{self, BatchHeader};

use crate::append::Queued;
use crate::disk::Disk;
use crate::error::LogError;
use crate::log::{Log, State};
use crate::segment::MAX_OFFSET;

impl<D: Disk> Log<D> {
    /// Appends and commits what a leader sent, byte for byte, and returns the end offset.
    ///
    /// A partial batch at the end is ignored. So is all from the first batch of an epoch above
    /// `leader_epoch`, the one that the fetch named. If any other batch is unfit, none is appended.
    pub async fn append_replicated(
        &self,
        records: Bytes,
        leader_epoch: i32,
        now_ms: i64,
    ) -> Result<i64, LogError> {
        let batches = intact_batches(&records, leader_epoch)?;
        let Some(first) = batches.first().map(|batch| batch.header) else {
            return self.check_usable().map(|()| self.end_offset());
        };
        // DeleteRecords can leave a leader's start, at which this log restarted, inside a batch.
        let start_offset = self.start_offset();
        let starts_inside = start_offset == self.state.borrow().next_offset
            && (first.base_offset + 1..=first.last_offset()).contains(&start_offset);
        if starts_inside {
            Box::pin(self.restart_at(first.base_offset)).await?;
        }
        self.state.borrow_mut().queue_replicated(batches, now_ms)?;
        self.commit(now_ms).await?;
        if starts_inside {
            self.raise_high_watermark(start_offset);
            Box::pin(self.follow_start(start_offset)).await?;
        }
        Ok(self.end_offset())
    }

    /// Durably moves the start toward a leader's, but not past the high watermark.
    pub async fn follow_start(&self, leader_start_offset: i64) -> Result<(), LogError> {
        let reachable = || leader_start_offset.min(self.high_watermark());
        if reachable() <= self.start_offset() {
            return Ok(());
        }
        let _checkpointing = self.locks.checkpointing.lock().await;
        self.check_usable()?;
        self.advance_start(reachable()).await
    }
}

impl<D: Disk> State<D> {
    fn queue_replicated(&mut self, batches: Vec<Queued>, now_ms: i64) -> Result<(), LogError> {
        self.check_open()?;
        check_follows(&batches[0].header, self.next_offset, self.epochs.at(self.next_offset - 1))?;
        // An epoch in which this replica led but wrote nothing is no part of the leader's history.
        self.epochs.cut(self.next_offset);
        for Queued { header, bytes } in &batches {
            self.epochs.begin(header.leader_epoch, header.base_offset);
            self.producers.add(header, bytes, now_ms);
            self.next_offset = header.next_offset();
        }
        self.queued.extend(batches);
        Ok(())
    }
}

fn intact_batches(records: &Bytes, leader_epoch: i32) -> Result<Vec<Queued>, LogError> {
    let mut batches: Vec<Queued> = Vec::new();
    for batch in batch::split_batches(records) {
        let (header, bytes) = batch.map_err(|error| LogError::UnfitBatch(error.to_string()))?;
        if header.leader_epoch > leader_epoch {
            break;
        }
        if !batch::crc_matches(bytes) {
            return Err(unfit(&header, "its checksum does not match"));
        }
        if header.last_offset_delta < 0 || header.last_offset() > MAX_OFFSET {
            return Err(unfit(&header, "its last offset is impossible"));
        }
        let before = batches.last().map(|before| before.header);
        check_follows(&header, before.map_or(0, |it| it.next_offset()), before.map(|it| it.leader_epoch))?;
        batches.push(Queued { bytes: records.slice_ref(bytes), header });
    }
    Ok(batches)
}

fn check_follows(header: &BatchHeader, end_offset: i64, last_epoch: Option<i32>) -> Result<(), LogError> {
    if header.base_offset < end_offset {
        return Err(unfit(header, format_args!("the batch before it ends at offset {end_offset}")));
    }
    match last_epoch.filter(|&last_epoch| header.leader_epoch < last_epoch) {
        Some(last_epoch) => Err(unfit(header, format_args!("the batch before it has epoch {last_epoch}"))),
        None => Ok(()),
    }
}

fn unfit(header: &BatchHeader, problem: impl std::fmt::Display) -> LogError {
    let BatchHeader { base_offset, leader_epoch, .. } = header;
    LogError::UnfitBatch(format!("it has offset {base_offset} and epoch {leader_epoch}, but {problem}"))
}
