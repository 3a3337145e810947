//! Giving up a damaged log, and remembering that a log lacks data that it once had durably.

use std::path::PathBuf;
use std::rc::Rc;

use millrace_wire::TopicId;

use crate::config::LogConfig;
use crate::disk::{DirEntry, Disk, Open};
use crate::error::LogError;
use crate::files;
use crate::journal::is_journal_marker;
use crate::log::Log;
use crate::names::{self, SegmentFile};
use crate::store::Store;

impl<D: Disk> Log<D> {
    /// Sets the segments and the checkpoint in `dir` aside, and opens the log empty, so that it can be
    /// copied from a replica. A log that has `dir` open must be [abandoned](Log::abandon) first.
    pub async fn open_emptied(
        store: Rc<Store<D>>,
        dir: PathBuf,
        topic: TopicId,
        config: LogConfig,
        now_ms: i64,
    ) -> Result<Self, LogError> {
        let log = Self::new(store.clone(), dir.clone(), topic, config.clone());
        {
            let _permit = store.file_permit().await;
            log.check_label().await?;
        }
        log.leave_marker(names::SETTING_ASIDE).await?;
        Self::open(store, dir, topic, config, now_ms).await
    }

    /// Whether the log was emptied, salvaged or found without its oldest segments, so that it may lack
    /// synced batches. This stays true across restarts, until [`Log::forget_loss`].
    pub fn has_lost_data(&self) -> bool {
        self.state.borrow().has_lost_data
    }

    /// Whether `open` found no log. If there should have been one, all of it is lost.
    pub fn is_new(&self) -> bool {
        self.state.borrow().is_new
    }

    /// Syncs the log, and durably ends [`Log::has_lost_data`].
    pub async fn forget_loss(&self) -> Result<(), LogError> {
        if !self.has_lost_data() {
            return Ok(());
        }
        self.sync().await?;
        let _checkpointing = self.locks.checkpointing.lock().await;
        self.check_usable()?;
        files::remove(self.disk(), &self.dir.join(names::LOST_DATA)).await?;
        self.sync_folder().await.map_err(|error| self.escalate(error))?;
        self.state.borrow_mut().has_lost_data = false;
        Ok(())
    }

    pub(crate) async fn note_loss(&self) -> Result<(), LogError> {
        self.state.borrow_mut().has_lost_data = true;
        self.leave_marker(names::LOST_DATA).await
    }

    pub(crate) async fn leave_marker(&self, name: &str) -> Result<(), LogError> {
        let _permit = self.store.file_permit().await;
        files::open(self.disk(), &self.dir.join(name), Open::Empty).await?;
        files::sync_dir(self.disk(), &self.dir).await
    }

    /// The caller holds a file permit.
    pub(crate) async fn finish_setting_aside(
        &self,
        entries: &[DirEntry],
        now_ms: i64,
    ) -> Result<(), LogError> {
        let (disk, dir) = (self.disk(), &self.dir);
        // A killed broker may not have synced the marker.
        files::sync_dir(disk, dir).await?;
        for DirEntry { name, .. } in entries {
            let aside = match SegmentFile::parse(name) {
                Some((base_offset, SegmentFile::Batches)) => names::set_aside(base_offset, 0, now_ms),
                Some((_, SegmentFile::Index | SegmentFile::Aborted)) => {
                    files::remove(disk, &dir.join(name)).await?;
                    continue;
                }
                None if is_journal_marker(name) => {
                    files::remove(disk, &dir.join(name)).await?;
                    continue;
                }
                None if name != names::CHECKPOINT => continue,
                _ => format!("{name}.{now_ms}.aside"),
            };
            files::rename(disk, &dir.join(name), &dir.join(aside)).await?;
        }
        files::sync_dir(disk, dir).await?;
        files::rename(disk, &dir.join(names::SETTING_ASIDE), &dir.join(names::LOST_DATA)).await?;
        tracing::warn!("the log in {dir:?} starts empty; its files are kept there as *.{now_ms}.aside");
        files::sync_dir(disk, dir).await
    }
}
