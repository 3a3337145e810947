//! A journal makes the writes of many logs durable with one write to one file (`docs/format-journal.md`).
//!
//! A log still writes its segment, but leaves it unsynced, and gives the journal a copy of the bytes and
//! their place. After a crash [`replay`] puts them there again. A log that finds the journal unready, full
//! or failed syncs its own segment, so nothing ever waits for room.

mod format;
mod replay;
mod tenancy;
mod writer;

use std::cell::{Cell, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::HashMap;
use tokio::sync::{Mutex, Notify};

use self::format::{FOLDER, Group};
pub use self::replay::{has_journal_files, replay};
pub(crate) use self::tenancy::{Link, check_replayed, is_journal_marker};
use self::writer::Writer;
use crate::disk::{Disk, Open};
use crate::error::LogError;
use crate::files;

#[derive(Clone, Copy, Debug)]
pub struct JournalLimits {
    /// Part of the format. Only tests change it.
    pub block_bytes: usize,
    pub file_bytes: usize,
    pub max_files: usize,
    /// Whole blocks.
    pub max_group_bytes: usize,
    /// Writing more than this twice would cost more than a sync of its own.
    pub max_entry_bytes: usize,
}

impl Default for JournalLimits {
    fn default() -> Self {
        Self {
            block_bytes: 4096,
            file_bytes: 16 << 20,
            max_files: 8,
            max_group_bytes: 1 << 20,
            max_entry_bytes: 128 << 10,
        }
    }
}

/// One pass through a file, by its number. Whoever holds a clone keeps the file from being written again.
type Lap = Rc<u64>;
/// A log's, oldest first, each with how far its segment must be synced to do without it.
type HeldLaps = Rc<RefCell<Vec<(Lap, u64)>>>;

/// Serves the logs of one thread and one log folder, for one run of the broker.
pub struct Journal<D: Disk> {
    disk: D,
    dir: PathBuf,
    id: u64,
    limits: JournalLimits,
    /// Lowered when a file can't be made.
    max_files: Cell<usize>,
    is_wanted: Cell<bool>,
    writer: RefCell<Writer<D>>,
    next_tenancy: Cell<u64>,
    /// The folders that may hold a marker. A log that fails may be dropped, but replay still needs its laps.
    tenants: RefCell<HashMap<PathBuf, HeldLaps>>,
    growing: Mutex<()>,
    write_ended: Notify,
    file_wanted: Notify,
    lap_began: Notify,
}

impl<D: Disk> Journal<D> {
    /// Touches no file. `id` must be random: it keeps a producer's bytes from passing for a group.
    pub fn new(disk: D, log_dir: &Path, id: u64, limits: JournalLimits) -> Rc<Self> {
        let largest_group = format::GROUP_BYTES + format::ENTRY_BYTES + limits.max_entry_bytes;
        assert!(largest_group <= limits.max_group_bytes && format::GROUP_BYTES <= limits.block_bytes);
        assert!(limits.max_group_bytes + 2 * limits.block_bytes <= limits.file_bytes);
        Rc::new(Self {
            disk,
            dir: log_dir.join(FOLDER),
            id,
            limits,
            max_files: Cell::new(limits.max_files),
            is_wanted: Cell::new(false),
            writer: RefCell::new(Writer::new()),
            next_tenancy: Cell::new(0),
            tenants: RefCell::default(),
            growing: Mutex::new(()),
            write_ended: Notify::new(),
            file_wanted: Notify::new(),
            lap_began: Notify::new(),
        })
    }

    /// Whether [`Journal::add_file`] is due: a log has asked for the journal, and it has or will soon have
    /// no room.
    pub fn wants_file(&self) -> bool {
        let writer = self.writer.borrow();
        self.is_wanted.get()
            && writer.laps.len() < self.max_files.get()
            && writer.room_bytes(&self.limits) < self.limits.file_bytes / 2
    }

    /// For one waiter.
    pub async fn until_file_is_wanted(&self) {
        while !self.wants_file() {
            self.file_wanted.notified().await;
        }
    }

    /// For one waiter. When it ends, [`Log::holds_up_journal`](crate::Log::holds_up_journal) may have
    /// become true of some logs.
    pub async fn until_next_lap(&self) {
        self.lap_began.notified().await;
    }

    /// Makes do with the files that there are.
    pub fn stop_growing(&self) {
        self.max_files.set(self.writer.borrow().laps.len());
        self.lap_began.notify_one();
    }

    /// Adds a file, if one is wanted. After an error none is, ever again.
    pub async fn add_file(&self) -> Result<(), LogError> {
        let _growing = self.growing.lock().await;
        if !self.wants_file() {
            return Ok(());
        }
        let index = self.writer.borrow().laps.len();
        if let Err(error) = self.fill_file(index).await {
            self.stop_growing();
            // No group counts this file, so it does no harm if it stays.
            let _ = files::remove(&self.disk, &self.path(index)).await;
            return Err(error);
        }
        self.writer.borrow_mut().laps.push(Lap::new(0));
        Ok(())
    }

    /// Once all its blocks are written, a file can be synced without a commit of the file system's metadata.
    async fn fill_file(&self, index: usize) -> Result<(), LogError> {
        let (disk, path) = (&self.disk, self.path(index));
        let JournalLimits { block_bytes, file_bytes, max_group_bytes, .. } = self.limits;
        match disk.create_dir(&self.dir).await {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(LogError::io("create", &self.dir, error));
            }
            _ => drop(files::open(disk, &path, Open::Empty).await?),
        }
        let file = disk.open_blocks(&path).await.map_err(|error| LogError::io("open", &path, error))?;
        // One write tears only one of the first two blocks, so a file with neither intact is damaged.
        let mut chunk = Vec::new();
        for position in [0, block_bytes] {
            chunk.extend(Group { file_count: index as u32, ..self.group(0, position) }.encode(&[]));
            chunk.resize(position + block_bytes, 0);
        }
        let mut position = 0;
        while position < file_bytes {
            chunk.resize(max_group_bytes.max(2 * block_bytes).min(file_bytes - position), 0);
            let written = disk.write_durably(&file, position as u64, &[&chunk]).await;
            written.map_err(|error| LogError::io("write", &path, error))?;
            position += chunk.len();
            chunk.iter_mut().take(2 * block_bytes).for_each(|byte| *byte = 0);
        }
        files::sync_dir(disk, &self.dir).await?;
        files::sync_parent(disk, &self.dir).await
    }

    /// Follows the closing of its logs. Removes the files, unless a log that failed still needs them.
    pub async fn close(&self) -> Result<(), LogError> {
        let _growing = self.growing.lock().await;
        self.stop_growing();
        if self.tenants.borrow().is_empty() {
            for index in 0..self.writer.replace(Writer::new()).laps.len() {
                files::remove(&self.disk, &self.path(index)).await?;
            }
            self.stop_growing();
        }
        Ok(())
    }

    fn path(&self, index: usize) -> PathBuf {
        self.dir.join(format::file_name(self.id, index))
    }

    fn group(&self, lap: u64, position: usize) -> Group {
        let file_bytes = self.limits.file_bytes as u64;
        Group { journal: self.id, lap, position: position as u64, file_bytes, ..Group::default() }
    }

    /// Whether there is any point in offering an entry. The first call asks for the first file.
    fn is_ready(&self) -> bool {
        if !self.is_wanted.replace(true) {
            self.file_wanted.notify_one();
        }
        let writer = self.writer.borrow();
        !writer.laps.is_empty() && writer.failure.is_none()
    }

    /// Logs are synced late, so that each sync covers much, but with half of the files still to go.
    fn is_overdue(&self, lap: &Lap) -> bool {
        self.writer.borrow().lap - **lap >= (self.max_files.get() as u64 / 2).max(1)
    }
}
