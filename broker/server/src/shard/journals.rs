//! A shard's journals, one for each log folder: giving them files, and freeing their room.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use millrace_log::journal::{self, Journal, JournalLimits};
use millrace_runtime::{self as runtime, RingDisk};
use tracing::warn;

use super::Shard;
use crate::disks::Use;
use crate::node::Node;
use crate::partition::Partition;

/// Syncs that overlap share a commit of the file system. More would leave other shards no threads.
const RELEASED_AT_ONCE: usize = 16;
const ROOM_PAUSE: Duration = Duration::from_secs(5);

/// In the order of the log folders.
pub(super) struct Journals(Vec<Rc<Journal<RingDisk>>>);

impl Journals {
    pub fn new(node: &Node) -> Self {
        let new = |path: &Path| {
            let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
            Journal::new(RingDisk, path, high ^ low, JournalLimits::default())
        };
        Self(node.folders.log_dirs.iter().map(|log_dir| new(&log_dir.path)).collect())
    }

    /// The journal for a partition's folder.
    pub fn of(&self, node: &Node, dir: &Path) -> Rc<Journal<RingDisk>> {
        let holder = node.folders.log_dirs.iter().position(|log_dir| dir.parent() == Some(&log_dir.path));
        self.0[holder.expect("a partition lies in a log folder")].clone()
    }

    pub async fn close(&self) {
        for journal in &self.0 {
            if let Err(error) = journal.close().await {
                warn!("{error}. The next start removes it");
            }
        }
    }
}

/// Comes before anything else looks at the partitions' folders.
pub(super) async fn replay(node: &Node) -> Result<(), String> {
    loop {
        let log_dirs: Vec<PathBuf> = node.folders.online().map(|it| it.path.clone()).collect();
        let replayed = journal::replay(&RingDisk, &log_dirs, JournalLimits::default()).await;
        if node.folders.online().count() == log_dirs.len() {
            return replayed.map_err(|error| {
                format!("cannot replay the journals, which may hold acknowledged records: {error}")
            });
        }
    }
}

pub(super) fn start(shard: &Rc<Shard>) {
    for (log_dir, journal) in shard.journals.0.iter().enumerate() {
        runtime::spawn(grow(shard.clone(), journal.clone(), log_dir));
        runtime::spawn(release(shard.clone(), journal.clone()));
    }
}

async fn grow(shard: Rc<Shard>, journal: Rc<Journal<RingDisk>>, log_dir: usize) {
    let mut has_warned = false;
    loop {
        journal.until_file_is_wanted().await;
        let (room, file_bytes) = (&shard.rooms[log_dir], JournalLimits::default().file_bytes as u64);
        if room.log_dir.is_offline() {
            return journal.stop_growing();
        }
        if !room.volume.claim(file_bytes, Use::Journal) {
            if !std::mem::replace(&mut has_warned, true) {
                warn!(
                    "{:?} has no room for a journal's next file, so flush.messages=1 may be slower",
                    room.log_dir.path
                );
            }
            runtime::sleep(ROOM_PAUSE).await;
            continue;
        }
        let node = shard.node.clone();
        let prepare = move || -> Result<(), Box<dyn Error + Send + Sync>> {
            Ok(node.folders.require_journal(&node.folders.log_dirs[log_dir])?)
        };
        let added = async { Ok(journal.add_file().await?) };
        let outcome = match runtime::off_shard(prepare).await {
            Ok(()) => added.await,
            refused => refused,
        };
        room.volume.settle(file_bytes);
        if let Err(error) = outcome {
            warn!("a journal gets no more room until a restart, so flush.messages=1 may be slower: {error}");
            return journal.stop_growing();
        }
    }
}

async fn release(shard: Rc<Shard>, journal: Rc<Journal<RingDisk>>) {
    loop {
        journal.until_next_lap().await;
        let release = async |partition: Rc<Partition>| {
            let log = partition.log();
            if log.holds_up_journal()
                && !log.is_offline()
                && let Err(error) = log.release_journal().await
                && !partition.is_closed()
            {
                shard.complaints.warn(format_args!("cannot sync {partition}: {error}"));
            }
        };
        stream::iter(shard.open_partitions()).for_each_concurrent(RELEASED_AT_ONCE, release).await;
    }
}
