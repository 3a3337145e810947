//! A log's use of a journal.
//!
//! Each entry names a tenancy: a stretch in which the log only adds to its active segment. A marker in the
//! log's folder says which tenancy is in force. A truncation, a rollback or a roll syncs the segment and
//! removes the marker, which voids those entries whatever state the journal is in.

use std::path::Path;
use std::rc::Rc;

use super::format::{self, Entry};
use super::{HeldLaps, Journal};
use crate::append::Queued;
use crate::disk::{DirEntry, Disk};
use crate::error::LogError;
use crate::log::{Log, SegmentRef};
use crate::{files, names};

pub(crate) struct Link<D: Disk> {
    journal: Rc<Journal<D>>,
    partition: i32,
    tenancy: Option<Tenancy>,
}

struct Tenancy {
    number: u64,
    /// False while a crash might or might not leave the marker.
    is_marked: bool,
    laps: HeldLaps,
}

/// An entry on its way to the disk.
pub(crate) struct Receipt<D: Disk> {
    journal: Rc<Journal<D>>,
    group_number: u64,
}

impl<D: Disk> Receipt<D> {
    pub async fn until_durable(self) -> Result<(), LogError> {
        self.journal.until_durable(self.group_number).await
    }
}

/// Whether a file in a partition's folder says that its log is incomplete without a journal.
pub(crate) fn is_journal_marker(name: &str) -> bool {
    name == names::DAMAGED_JOURNAL || format::parse_marker_name(name).is_some()
}

/// A log opens only once replay has removed its marker.
pub(crate) fn check_replayed(dir: &Path, entries: &[DirEntry]) -> Result<(), LogError> {
    match entries.iter().find(|entry| is_journal_marker(&entry.name)).map(|entry| dir.join(&entry.name)) {
        Some(marker) if marker.ends_with(names::DAMAGED_JOURNAL) => Err(LogError::JournalDamaged { marker }),
        Some(marker) => Err(LogError::JournalNotReplayed { marker }),
        None => Ok(()),
    }
}

impl<D: Disk> Log<D> {
    /// From now on, commits under `flush_messages == 1` may go through `journal`. It must lie in the log
    /// folder that holds this log, and a log takes only one.
    pub fn use_journal(&self, journal: Rc<Journal<D>>) {
        // This log has opened, so the marker of one that had the folder before is gone.
        journal.tenants.borrow_mut().remove(&self.dir);
        let partition = self.dir.file_name().and_then(|name| format::partition_of(name.to_str()?));
        let link = partition.map(|partition| Link { journal, partition, tenancy: None });
        assert!(self.journal.replace(link).is_none());
    }

    /// Whether [`Log::release_journal`] is due.
    pub fn holds_up_journal(&self) -> bool {
        let link = self.journal.borrow();
        let Some(Link { journal, tenancy: Some(tenancy), .. }) = &*link else { return false };
        tenancy.laps.borrow().first().is_some_and(|(lap, _)| journal.is_overdue(lap))
    }

    /// Syncs the segment, so that the journal can reuse the room of its entries.
    pub async fn release_journal(&self) -> Result<(), LogError> {
        let _checkpointing = self.locks.checkpointing.lock().await;
        let active = self.active();
        self.flush(&active, active.end()).await
    }

    fn journal_in_use(&self) -> Option<Rc<Journal<D>>> {
        let flushes = self.state.borrow().config.flush_messages == 1;
        flushes.then(|| self.journal.borrow().as_ref().map(|link| link.journal.clone()))?
    }

    /// Batches that arrive while the journal is busy would otherwise miss its next write.
    pub(crate) async fn await_journal_turn(&self) {
        if let Some(journal) = self.journal_in_use().filter(|_| self.has_pending()) {
            journal.next_turn().await;
        }
    }

    /// Offers the journal a run that is about to be written at the segment's end. With `None` it is for the
    /// caller to flush. The caller holds the writing lock.
    pub(crate) async fn journal_run(
        &self,
        segment: &SegmentRef<D>,
        run: &[Queued],
    ) -> Result<Option<Receipt<D>>, LogError> {
        let Some(journal) = self.journal_in_use() else { return Ok(None) };
        let (start, len) = (segment.end(), run.iter().map(|batch| batch.bytes.len()).sum::<usize>());
        // Replay needs the file, and all that comes before the run.
        let has_footing = {
            let progress = &self.state.borrow().progress;
            progress.folder_is_durable
                && segment.name_is_durable.get()
                && progress.flushed_offset >= start.offset
        };
        if len > journal.limits.max_entry_bytes || !journal.is_ready() || !has_footing {
            return Ok(None);
        }
        if self.with_tenancy(|tenancy| tenancy.is_marked) != Some(true) {
            match Box::pin(self.begin_tenancy(&journal)).await {
                Err(error @ LogError::SyncFailed { .. }) => return Err(error),
                Err(_) => return Ok(None),
                Ok(()) => {}
            }
        }
        let mut link = self.journal.borrow_mut();
        let Some(Link { partition, tenancy: Some(tenancy), .. }) = &mut *link else { return Ok(None) };
        let entry = Entry {
            topic_id: self.topic.0.0,
            partition: *partition,
            tenancy: tenancy.number,
            base_offset: segment.base_offset,
            position: start.position,
            len: len as u32,
        };
        let Some((lap, group_number)) = journal.add(entry, run.iter().map(|batch| &batch.bytes[..])) else {
            return Ok(None);
        };
        let mut laps = tenancy.laps.borrow_mut();
        laps.pop_if(|(last, _)| *last == lap);
        laps.push((lap, start.position + len as u64));
        Ok(Some(Receipt { journal, group_number }))
    }

    async fn begin_tenancy(&self, journal: &Journal<D>) -> Result<(), LogError> {
        let begin = || {
            let laps = HeldLaps::default();
            journal.tenants.borrow_mut().insert(self.dir.clone(), laps.clone());
            journal.next_tenancy.update(|number| number + 1);
            Tenancy { number: journal.next_tenancy.get(), is_marked: false, laps }
        };
        let number =
            self.journal.borrow_mut().as_mut().map(|link| link.tenancy.get_or_insert_with(begin).number);
        self.leave_marker(&format::marker_name(journal.id, number.expect("the log has a journal"))).await?;
        self.with_tenancy(|tenancy| tenancy.is_marked = true);
        Ok(())
    }

    fn with_tenancy<T>(&self, work: impl FnOnce(&mut Tenancy) -> T) -> Option<T> {
        self.journal.borrow_mut().as_mut()?.tenancy.as_mut().map(work)
    }

    /// Follows a sync of the active segment.
    pub(crate) fn release_synced_laps(&self) {
        let synced_bytes = self.active().synced_bytes.get();
        self.with_tenancy(|tenancy| tenancy.laps.borrow_mut().retain(|&(_, end)| end > synced_bytes));
    }

    /// Makes the log whole without the journal, and voids its entries. The caller holds the writing lock.
    pub(crate) async fn leave_journal(&self) -> Result<(), LogError> {
        if self.with_tenancy(|_| ()).is_none() {
            return Ok(());
        }
        let active = self.active();
        self.flush(&active, active.end()).await?;
        self.end_tenancy().await.map_err(|error| self.escalate(error))
    }

    /// The caller holds the writing lock, and has synced the active segment.
    pub(crate) async fn end_tenancy(&self) -> Result<(), LogError> {
        let marker = match &mut *self.journal.borrow_mut() {
            Some(Link { journal, tenancy: Some(tenancy), .. }) => {
                tenancy.is_marked = false;
                self.dir.join(format::marker_name(journal.id, tenancy.number))
            }
            _ => return Ok(()),
        };
        files::remove(self.disk(), &marker).await?;
        self.sync_folder().await?;
        self.forget_tenancy();
        Ok(())
    }

    /// The marker is gone for good.
    pub(crate) fn forget_tenancy(&self) {
        if let Some(link) = &mut *self.journal.borrow_mut()
            && let Some(tenancy) = link.tenancy.take()
        {
            let mut tenants = link.journal.tenants.borrow_mut();
            if tenants.get(&self.dir).is_some_and(|laps| Rc::ptr_eq(laps, &tenancy.laps)) {
                tenants.remove(&self.dir);
            }
        }
    }
}
