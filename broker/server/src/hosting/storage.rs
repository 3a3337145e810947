//! Reading and writing a coordinator's records.

use std::rc::Rc;
use std::sync::Arc;

use millrace_log::LogError;
use millrace_runtime::{now_ms, pause};
use millrace_state::group::records::{EncodedRecord, RecordError, Transactor};
use millrace_wire::ErrorCode;
use millrace_wire::batch::{
    BatchBuilder, BatchError, BatchHeader, Compression, ProducerStamp, Records, split_batches,
};

use super::Machine;
use crate::partition::Partition;
use crate::watch::Watch;

/// Half of the least `segment.bytes`. Only records that must be committed together make a batch larger.
const BATCH_BYTES: usize = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("a batch at or after offset {0} is damaged: {1}")]
    Batch(i64, BatchError),
    #[error("the record at offset {0} is unreadable: {1}")]
    Record(i64, RecordError),
}

/// Reads to the log's end, since an earlier leader may have acknowledged more than the high watermark shows here.
/// It returns only once all of that is committed.
pub async fn load<M: Machine>(partition: &Partition, buffer_bytes: u32) -> Result<M::Loader, LoadError> {
    let log = partition.log();
    // The last coordinator's final batch may still be on its way to the disk.
    until(partition, || log.next_offset() == log.end_offset()).await;
    let mut loader = M::Loader::default();
    let mut offset = log.start_offset();
    while offset < log.end_offset() {
        let bytes = log.read_bytes(offset, buffer_bytes).await?;
        if bytes.is_empty() {
            break;
        }
        for batch in split_batches(&bytes) {
            let (header, batch) = batch.map_err(|error| LoadError::Batch(offset, error))?;
            M::replay(&mut loader, &header, batch)?;
            offset = header.next_offset();
            pause().await;
        }
    }
    until(partition, || partition.high_watermark() >= log.end_offset()).await;
    Ok(loader)
}

async fn until(partition: &Partition, holds: impl Fn() -> bool) {
    while !holds() {
        let watch = Arc::<Watch>::default();
        partition.watch(&watch, 0);
        watch.news().await;
    }
}

/// Gives each record's key and value to `apply`.
pub fn replay(
    header: &BatchHeader,
    batch: &[u8],
    mut apply: impl FnMut(&[u8], Option<&[u8]>) -> Result<(), RecordError>,
) -> Result<(), LoadError> {
    let damaged = |error| LoadError::Batch(header.base_offset, error);
    let mut records = Records::new(batch).map_err(damaged)?;
    while let Some(record) = records.next_record().map_err(damaged)? {
        let replayed = apply(record.key.unwrap_or_default(), record.value);
        replayed.map_err(|error| LoadError::Record(record.offset, error))?;
    }
    Ok(())
}

/// One batch at a time, so that none can be committed after an earlier one has failed.
pub async fn append(partition: &Rc<Partition>, records: Vec<EncodedRecord>) -> Result<(), ErrorCode> {
    let size_bytes = |record: &EncodedRecord| record.key.len() + record.value.as_ref().map_or(0, Vec::len);
    let mut records = records.into_iter().peekable();
    while let Some(transaction) = records.peek().map(|first| first.transaction) {
        let (mut batch, timestamp) = (BatchBuilder::new(Compression::None), now_ms());
        while let Some(record) = records.next_if(|record| {
            let fits =
                record.transaction == transaction && batch.size_bytes() + size_bytes(record) <= BATCH_BYTES;
            batch.record_count() == 0 || !record.may_start_batch || fits
        }) {
            batch.push(timestamp, Some(&record.key), record.value.as_deref(), &[]);
        }
        let Some(Transactor { producer_id: id, producer_epoch: epoch }) = transaction else {
            partition.append_own(batch.finish(None)).await?;
            continue;
        };
        // These were verified before they were queued, and their marker waits for them.
        let guard = partition.log().guard(id, epoch, -1, timestamp);
        let batch = batch.transactional().finish(Some(ProducerStamp { id, epoch, base_sequence: -1 }));
        partition.place_guarded(batch, guard)?.await?;
    }
    Ok(())
}
