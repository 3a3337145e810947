//! openraft's state machine: the image in memory, and its snapshot on disk.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, io};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use millrace_state::metadata::{Image, ReplayError};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};

use super::format::{open_snapshot, open_snapshot_head, seal_snapshot};
use super::io_thread::IoThread;
use super::quorum::{Entry, LogId, Quorum, Snapshot, SnapshotMeta, StoredMembership};
use crate::folders::replace_file;

pub const SNAPSHOT_FILE: &str = "snapshot";
/// The journal may reach this size, or that of the snapshot, before the next snapshot is due.
const MIN_BYTES_BETWEEN_SNAPSHOTS: usize = 256 << 10;
/// About what an entry costs beyond its records.
const ENTRY_OVERHEAD_BYTES: usize = 80;

pub type Publish = Box<dyn Fn(Arc<Image>) + Send + Sync>;

/// The state as of some log entry.
#[derive(Default)]
pub struct Applied {
    pub meta: SnapshotMeta,
    pub image: Arc<Image>,
    pub snapshot_bytes: usize,
    pub bytes_since_snapshot: usize,
}

impl Applied {
    pub fn from_snapshot(bytes: &[u8]) -> Result<Self, ReplayError> {
        let (meta, image) = open_snapshot(bytes)?;
        Ok(Self { meta, image: Arc::new(image), snapshot_bytes: bytes.len(), bytes_since_snapshot: 0 })
    }

    fn apply(&mut self, Entry { log_id, payload }: Entry) -> io::Result<()> {
        let image = Arc::make_mut(&mut self.image);
        match payload {
            EntryPayload::Blank => {}
            EntryPayload::Normal(records) => {
                let unreadable = |cause| io::Error::other(format!("in entry {}, {cause}", log_id.index));
                image.replay_sealed(&records.0).map_err(unreadable)?;
                self.bytes_since_snapshot += records.0.len();
            }
            EntryPayload::Membership(membership) => {
                self.meta.last_membership = StoredMembership::new(Some(log_id), membership);
            }
        }
        image.position = log_id.index;
        self.meta.last_log_id = Some(log_id);
        self.bytes_since_snapshot += ENTRY_OVERHEAD_BYTES;
        Ok(())
    }
}

struct Shared {
    applied: Applied,
    publish: Option<Publish>,
}

impl Shared {
    fn publish(&self) {
        if let Some(publish) = &self.publish {
            publish(self.applied.image.clone());
        }
    }
}

#[derive(Clone)]
pub struct Machine {
    shared: Arc<Mutex<Shared>>,
    io: IoThread,
}

impl Machine {
    pub fn new(io: IoThread, applied: Applied) -> Self {
        Self { shared: Arc::new(Mutex::new(Shared { applied, publish: None })), io }
    }

    pub fn image(&self) -> Arc<Image> {
        self.shared().applied.image.clone()
    }

    /// Publishes the present image, and from now on every new one.
    pub fn publish_to(&self, publish: Publish) {
        let mut shared = self.shared();
        shared.publish = Some(publish);
        shared.publish();
    }

    /// About how large the next snapshot will be at most, if it is due.
    pub fn due_snapshot_bytes(&self) -> Option<usize> {
        let Applied { snapshot_bytes, bytes_since_snapshot, .. } = self.shared().applied;
        let is_due = bytes_since_snapshot >= snapshot_bytes.max(MIN_BYTES_BETWEEN_SNAPSHOTS);
        is_due.then_some(snapshot_bytes + bytes_since_snapshot)
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().expect("nothing panics while it holds the image")
    }
}

pub fn read_snapshot(folder: &Path) -> io::Result<Option<Bytes>> {
    match fs::read(folder.join(SNAPSHOT_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => Ok(Some(result?.into())),
    }
}

impl RaftStateMachine<Quorum> for Machine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = self.shared().applied.meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Quorum>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut shared = self.shared();
            shared.applied.apply(entry)?;
            shared.publish();
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, bytes: Bytes) -> io::Result<()> {
        let applied = self.io.run(move |journal| {
            let applied = Applied::from_snapshot(&bytes).map_err(io::Error::other)?;
            replace_file(journal.folder(), SNAPSHOT_FILE, &bytes)?;
            Ok(applied)
        });
        let applied = applied.await?;
        let mut shared = self.shared();
        shared.applied = applied;
        shared.publish();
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
        let (meta, image) = {
            let applied = &mut self.shared().applied;
            applied.bytes_since_snapshot = 0;
            (applied.meta.clone(), applied.image.clone())
        };
        let snapshot = self.io.run(move |journal| {
            let bytes = seal_snapshot(&meta, &image);
            replace_file(journal.folder(), SNAPSHOT_FILE, &bytes)?;
            Ok(Snapshot { meta, snapshot: bytes.into() })
        });
        let snapshot = snapshot.await?;
        self.shared().applied.snapshot_bytes = snapshot.snapshot.len();
        Ok(snapshot)
    }
}
