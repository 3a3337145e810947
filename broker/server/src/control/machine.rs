//! openraft's state machine: the image in memory, and its snapshot on disk.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, io};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use millrace_state::metadata::{Image, ReplayError};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use tokio::sync::watch;

use super::format::{open_snapshot, open_snapshot_head, seal_snapshot};
use super::hub::compute;
use super::io_thread::IoThread;
use super::raft::{Entry, LogId, Quorum, Snapshot, SnapshotMeta, StoredMembership, size_bytes};
use crate::folders::replace_file;

pub const SNAPSHOT_FILE: &str = "snapshot";
/// The journal may reach this size, or that of the snapshot, before the next snapshot is due.
const MIN_BYTES_BETWEEN_SNAPSHOTS: usize = 256 << 10;
/// A broker that lacks more than the last entry and this much before it gets the whole state instead.
const RECENT_BYTES: usize = 2 << 20;

/// The state as of some log entry.
#[derive(Clone, Default)]
pub struct Applied {
    pub meta: SnapshotMeta,
    pub image: Arc<Image>,
    /// Of the snapshot that it was read from.
    snapshot_bytes: usize,
}

impl Applied {
    pub fn from_snapshot(bytes: &[u8]) -> Result<Self, ReplayError> {
        let (meta, image) = open_snapshot(bytes)?;
        Ok(Self { meta, image: Arc::new(image), snapshot_bytes: bytes.len() })
    }

    pub fn apply(&mut self, Entry { log_id, payload }: &Entry) -> Result<(), ReplayError> {
        let image = Arc::make_mut(&mut self.image);
        match payload {
            EntryPayload::Blank => {}
            EntryPayload::Normal(records) => image.replay_sealed(&records.0)?,
            EntryPayload::Membership(membership) => {
                self.meta.last_membership = StoredMembership::new(Some(*log_id), membership.clone());
            }
        }
        image.position = log_id.index;
        self.meta.last_log_id = Some(*log_id);
        Ok(())
    }
}

/// What a broker lacks.
pub enum News {
    Entries(Vec<Entry>),
    Whole(Applied),
}

struct Shared {
    applied: Applied,
    snapshot_bytes: usize,
    bytes_since_snapshot: usize,
    /// The last entries applied, each with the id of the one before it.
    recent: VecDeque<(Option<LogId>, Entry)>,
    recent_bytes: usize,
}

impl Shared {
    fn new(applied: Applied) -> Self {
        let snapshot_bytes = applied.snapshot_bytes;
        Self { applied, snapshot_bytes, bytes_since_snapshot: 0, recent: VecDeque::new(), recent_bytes: 0 }
    }

    fn advance(&mut self, applied: Applied, entries: Vec<Entry>) {
        let mut previous = std::mem::replace(&mut self.applied, applied).meta.last_log_id;
        for entry in entries {
            while self.recent_bytes > RECENT_BYTES
                && let Some((_, oldest)) = self.recent.pop_front()
            {
                self.recent_bytes -= size_bytes(&oldest);
            }
            self.bytes_since_snapshot += size_bytes(&entry);
            self.recent_bytes += size_bytes(&entry);
            self.recent.push_back((previous.replace(entry.log_id), entry));
        }
    }
}

#[derive(Clone)]
pub struct Machine {
    shared: Arc<Mutex<Shared>>,
    images: watch::Sender<Arc<Image>>,
    /// Held while the snapshot is replaced, so that one built here never overwrites a newer one from the leader.
    file: Arc<tokio::sync::Mutex<()>>,
    io: IoThread,
}

impl Machine {
    pub fn new(io: IoThread, applied: Applied, images: watch::Sender<Arc<Image>>) -> Self {
        images.send_replace(applied.image.clone());
        Self { shared: Arc::new(Mutex::new(Shared::new(applied))), images, file: Arc::default(), io }
    }

    pub fn meta(&self) -> SnapshotMeta {
        self.shared().applied.meta.clone()
    }

    /// `None` if nothing was applied after that entry.
    pub fn since(&self, after: Option<LogId>) -> Option<News> {
        let shared = self.shared();
        if after >= shared.applied.meta.last_log_id {
            return None;
        }
        Some(match shared.recent.iter().rposition(|(previous, _)| *previous == after) {
            Some(first) => {
                News::Entries(shared.recent.range(first..).map(|(_, entry)| entry.clone()).collect())
            }
            None => News::Whole(shared.applied.clone()),
        })
    }

    /// About how large the next snapshot will be at most, if it is due.
    pub fn due_snapshot_bytes(&self) -> Option<usize> {
        let Shared { snapshot_bytes, bytes_since_snapshot, .. } = *self.shared();
        let is_due = bytes_since_snapshot >= snapshot_bytes.max(MIN_BYTES_BETWEEN_SNAPSHOTS);
        is_due.then_some(snapshot_bytes + bytes_since_snapshot)
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().expect("nothing panics while it holds the image")
    }
}

pub fn read_snapshot(folder: &Path) -> io::Result<Option<Bytes>> {
    match millrace_runtime::with_descriptor(|| fs::read(folder.join(SNAPSHOT_FILE))) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => Ok(Some(result?.into())),
    }
}

impl RaftStateMachine<Quorum> for Machine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = self.meta();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Quorum>>> + Unpin + Send,
    {
        let (entries, responders): (Vec<_>, Vec<_>) = entries.try_collect().await?;
        let mut applied = self.shared().applied.clone();
        let replayed = compute(move || {
            for entry in &entries {
                let unreadable =
                    |cause| io::Error::other(format!("in entry {}, {cause}", entry.log_id.index));
                applied.apply(entry).map_err(unreadable)?;
            }
            io::Result::Ok((applied, entries))
        });
        let (applied, entries) = replayed.await?;
        let image = applied.image.clone();
        self.shared().advance(applied, entries);
        self.images.send_replace(image);
        responders.into_iter().flatten().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, bytes: Bytes) -> io::Result<()> {
        let _file = self.file.lock().await;
        let applied = self.io.run(move |journal| {
            let applied = Applied::from_snapshot(&bytes).map_err(io::Error::other)?;
            replace_file(journal.folder(), SNAPSHOT_FILE, &bytes)?;
            Ok(applied)
        });
        let applied = applied.await?;
        let image = applied.image.clone();
        *self.shared() = Shared::new(applied);
        self.images.send_replace(image);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let Some(bytes) = self.io.run(|journal| read_snapshot(journal.folder())).await? else {
            return Ok(None);
        };
        let (meta, _) = open_snapshot_head(&bytes).map_err(io::Error::other)?;
        Ok(Some(Snapshot { meta, snapshot: bytes }))
    }
}

impl RaftSnapshotBuilder<Quorum> for Machine {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let _file = self.file.lock().await;
        let Applied { meta, image, .. } = {
            let mut shared = self.shared();
            shared.bytes_since_snapshot = 0;
            shared.applied.clone()
        };
        let snapshot = self.io.run(move |journal| {
            let bytes = seal_snapshot(&meta, &image);
            replace_file(journal.folder(), SNAPSHOT_FILE, &bytes)?;
            Ok(Snapshot { meta, snapshot: bytes.into() })
        });
        let snapshot = snapshot.await?;
        self.shared().snapshot_bytes = snapshot.snapshot.len();
        Ok(snapshot)
    }
}
