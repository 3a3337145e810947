//! A log's state, its locks, and its access to segment files.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use millrace_wire::TopicId;
use tokio::sync::{Mutex, SemaphorePermit};

use crate::aborted::MAX_UNSAVED_ENTRIES;
use crate::append::Queued;
use crate::config::LogConfig;
use crate::disk::{Disk, Open};
use crate::epochs::Epochs;
use crate::error::LogError;
use crate::files;
use crate::index::Density;
use crate::journal::Link;
use crate::names::SegmentFile;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::store::Store;

pub(crate) type SegmentRef<D> = Rc<Segment<<D as Disk>::File>>;

/// One partition's batches.
pub struct Log<D: Disk> {
    pub(crate) store: Rc<Store<D>>,
    pub(crate) dir: PathBuf,
    pub(crate) topic: TopicId,
    pub(crate) state: RefCell<State<D>>,
    pub(crate) locks: Locks,
    pub(crate) journal: RefCell<Option<Link<D>>>,
}

/// Taken in this order, and a file permit last. They are fair, so a busy writer starves nobody.
#[derive(Default)]
pub(crate) struct Locks {
    pub compacting: Mutex<()>,
    /// Writing to the active segment, and rolling it.
    pub writing: Mutex<()>,
    /// Replacing the checkpoint, and with it removing or replacing segments.
    pub checkpointing: Mutex<()>,
    /// Linux reports a lost write to only one of two overlapping syncs.
    pub syncing: Mutex<()>,
    pub loading_aborted: Mutex<()>,
    pub loading_index: Mutex<()>,
    /// Opening a segment by its name, or giving that name to another file.
    pub naming: Mutex<()>,
}

pub(crate) enum Status {
    Open,
    /// Takes no more batches, but finishes what it has.
    Closing,
    Closed,
    Offline(Box<LogError>),
}

pub(crate) struct State<D: Disk> {
    pub config: LogConfig,
    pub status: Status,
    /// Never empty. The last one is active.
    pub segments: Vec<SegmentRef<D>>,
    pub start_offset: i64,
    /// Between the start and the end.
    pub high_watermark: i64,
    pub compacted_offset: i64,
    /// How many are running or waiting to.
    pub truncations: u32,
    pub is_new: bool,
    pub has_lost_data: bool,
    /// The offset for the next batch, past those that are queued or being written.
    pub next_offset: i64,
    pub queued: Vec<Queued>,
    /// The emptied queue of the last commit, kept for its allocation.
    pub spare_queue: Vec<Queued>,
    pub epochs: Epochs,
    pub producers: Producers,
    pub progress: Progress,
}

/// How far the disk is behind the log.
#[derive(Default)]
pub(crate) struct Progress {
    /// The folder's entry and its topic id.
    pub folder_is_durable: bool,
    /// Durable up to here, in the segments or in a journal.
    pub flushed_offset: i64,
    /// When the oldest record past `flushed_offset` was committed, or earlier.
    pub unflushed_since_ms: Option<i64>,
    /// The base offset of the last segment in the checkpoint, if there is a checkpoint.
    pub checkpointed_segment: Option<i64>,
    pub checkpointed_high_watermark: i64,
    pub bytes_past_checkpoint: u64,
    /// A segment was rolled or an index rebuilt.
    pub sync_is_due: bool,
}

impl<D: Disk> State<D> {
    pub fn active(&self) -> &SegmentRef<D> {
        self.segments.last().expect("a log has a segment")
    }

    pub fn end_offset(&self) -> i64 {
        self.active().end().offset
    }

    /// The producers' batches up to the end of `segment` are committed.
    pub fn settle(&mut self, segment: &Segment<D::File>) {
        let mut aborts = segment.aborts.borrow_mut();
        aborts.extend(self.producers.settle(segment.end().offset));
        self.progress.sync_is_due |= aborts.unsaved_count() >= MAX_UNSAVED_ENTRIES;
    }

    pub fn check_usable(&self) -> Result<(), LogError> {
        match &self.status {
            Status::Open | Status::Closing => Ok(()),
            Status::Closed => Err(LogError::Closed),
            Status::Offline(cause) => Err((**cause).clone()),
        }
    }

    pub fn check_open(&self) -> Result<(), LogError> {
        match self.status {
            Status::Closing => Err(LogError::Closed),
            Status::Open if self.truncations > 0 => Err(LogError::Truncating),
            _ => self.check_usable(),
        }
    }
}

/// An open segment file, which counts against the store's limit while this lives.
pub(crate) struct Lease<'a, F> {
    pub file: Rc<F>,
    _permit: Option<SemaphorePermit<'a>>,
}

impl<D: Disk> Log<D> {
    /// A log that holds nothing yet.
    pub(crate) fn new(store: Rc<Store<D>>, dir: PathBuf, topic: TopicId, config: LogConfig) -> Self {
        store.open_logs.update(|count| count + 1);
        let state = State {
            config,
            status: Status::Open,
            segments: vec![Segment::empty(0, false)],
            start_offset: 0,
            high_watermark: 0,
            compacted_offset: 0,
            truncations: 0,
            is_new: false,
            has_lost_data: false,
            next_offset: 0,
            queued: Vec::new(),
            spare_queue: Vec::new(),
            epochs: Epochs::default(),
            producers: Producers::default(),
            progress: Progress::default(),
        };
        Self {
            store,
            dir,
            topic,
            state: RefCell::new(state),
            locks: Locks::default(),
            journal: RefCell::new(None),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn set_config(&self, config: LogConfig) {
        self.state.borrow_mut().config = config;
    }

    pub fn start_offset(&self) -> i64 {
        self.state.borrow().start_offset
    }

    /// Batches below this are committed: written, and synced if `flush_messages` says so.
    pub fn end_offset(&self) -> i64 {
        self.state.borrow().end_offset()
    }

    /// Retention, `delete_before` and compaction stay below this. After `open` it is the checkpoint's.
    pub fn high_watermark(&self) -> i64 {
        self.state.borrow().high_watermark
    }

    /// It stops at the end offset, and only a truncation lowers it. The next [`Log::sync`] stores it.
    pub fn raise_high_watermark(&self, offset: i64) {
        let state = &mut *self.state.borrow_mut();
        state.high_watermark = offset.min(state.end_offset()).max(state.high_watermark);
        state.producers.stabilize(state.high_watermark);
    }

    pub fn size_bytes(&self) -> u64 {
        self.state.borrow().segments.iter().map(|segment| segment.size_bytes()).sum()
    }

    /// What recovery would have to read after a crash. [`Log::sync`] brings it down.
    pub fn unsynced_bytes(&self) -> u64 {
        self.state.borrow().progress.bytes_past_checkpoint
    }

    /// An offline log answers every call with the error that took it offline.
    pub fn is_offline(&self) -> bool {
        matches!(self.state.borrow().status, Status::Offline(_))
    }

    /// The error that took the log offline.
    pub fn offline_cause(&self) -> Option<LogError> {
        self.check_usable().err().filter(|_| self.is_offline())
    }

    /// Starts a leader's epoch at the next offset. It is stored once it holds a record.
    pub fn begin_epoch(&self, leader_epoch: i32) {
        let state = &mut *self.state.borrow_mut();
        state.epochs.begin(leader_epoch, state.next_offset);
    }

    pub fn epoch_at(&self, offset: i64) -> Option<i32> {
        self.state.borrow().epochs.at(offset)
    }

    /// The epoch of the last committed batch, even if retention has deleted it.
    pub fn last_epoch(&self) -> Option<i32> {
        self.epoch_at(self.end_offset() - 1)
    }

    /// The answer to OffsetForLeaderEpoch: the greatest epoch up to the given one, and where it ends.
    pub fn end_of_epoch(&self, leader_epoch: i32) -> Option<(i32, i64)> {
        let state = self.state.borrow();
        let (epoch, end_offset) = state.epochs.end_of(leader_epoch, state.end_offset())?;
        Some((epoch, end_offset.max(state.start_offset)))
    }

    pub(crate) fn disk(&self) -> &D {
        &self.store.disk
    }

    pub(crate) fn active(&self) -> SegmentRef<D> {
        self.state.borrow().active().clone()
    }

    pub(crate) fn check_usable(&self) -> Result<(), LogError> {
        self.state.borrow().check_usable()
    }

    pub(crate) fn path(&self, base_offset: i64, file: SegmentFile) -> PathBuf {
        self.dir.join(file.name(base_offset))
    }

    pub(crate) fn path_of(&self, segment: &Segment<D::File>) -> PathBuf {
        self.path(segment.base_offset, SegmentFile::Batches)
    }

    pub(crate) fn density(&self) -> Density {
        // Kafka's entries take 8 bytes, so a setting allows as many entries here as there.
        let config = &self.state.borrow().config;
        let max_marks = self.store.marks_per_segment().min(config.index_max_bytes as usize / 8).max(1);
        Density { interval_bytes: config.index_interval_bytes.into(), max_marks }
    }

    pub(crate) fn go_offline(&self, cause: LogError) -> LogError {
        let mut state = self.state.borrow_mut();
        if matches!(state.status, Status::Open | Status::Closing) {
            tracing::error!("{cause}");
            state.status = Status::Offline(Box::new(cause.clone()));
        }
        cause
    }

    /// Takes the log offline if the error means that its files cannot be trusted.
    pub(crate) fn escalate(&self, error: LogError) -> LogError {
        match error {
            LogError::SyncFailed { .. } | LogError::Damaged { .. } => self.go_offline(error),
            _ => error,
        }
    }

    pub(crate) async fn lease(&self, segment: &SegmentRef<D>) -> Result<Lease<'_, D::File>, LogError> {
        match Self::kept_file(segment) {
            Some(lease) => Ok(lease),
            None => Box::pin(self.open_segment(segment)).await,
        }
    }

    fn kept_file(segment: &Segment<D::File>) -> Option<Lease<'static, D::File>> {
        let file = segment.file.borrow().clone()?;
        segment.file_used_lately.set(true);
        Some(Lease { file, _permit: None })
    }

    async fn open_segment(&self, segment: &SegmentRef<D>) -> Result<Lease<'_, D::File>, LogError> {
        let _naming = self.locks.naming.lock().await;
        if let Some(lease) = Self::kept_file(segment) {
            return Ok(lease);
        }
        let permit = self.store.file_permit().await;
        self.check_usable()?;
        if segment.retired.get() {
            return Err(LogError::SegmentRetired);
        }
        let how = if segment.has_file.get() { Open::Existing } else { Open::Empty };
        let opened = files::open(self.disk(), &self.path_of(segment), how).await;
        if segment.retired.get() {
            return Err(LogError::SegmentRetired);
        }
        let file = Rc::new(opened.map_err(|error| match error.is_missing_file() {
            true => LogError::damaged(self.path_of(segment), "it is missing"),
            false => error,
        })?);
        segment.has_file.set(true);
        let kept = self.store.keep_file(segment, &file);
        Ok(Lease { file, _permit: (!kept).then_some(permit) })
    }

    /// Reads bytes that the segment is known to have.
    pub(crate) async fn read_exact(
        &self,
        segment: &SegmentRef<D>,
        position: u64,
        len: usize,
    ) -> Result<Bytes, LogError> {
        let lease = self.lease(segment).await?;
        match self.disk().read_at(&lease.file, position, len).await {
            // A truncation may have changed the bytes.
            _ if segment.retired.get() => Err(LogError::SegmentRetired),
            Ok(bytes) if bytes.len() == len => Ok(bytes),
            Ok(_) => {
                let problem = format!("it ends before byte {}", position + len as u64);
                Err(LogError::damaged(self.path_of(segment), problem))
            }
            Err(error) => Err(LogError::io("read", &self.path_of(segment), error)),
        }
    }
}

impl<D: Disk> Drop for Log<D> {
    fn drop(&mut self) {
        self.store.open_logs.update(|count| count - 1);
    }
}
