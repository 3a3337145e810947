//! A folder lists the journal as a feature for as long as it may have one, so that a release without
//! journals refuses it after a crash, and takes it after a clean stop.

use std::sync::{Mutex, PoisonError};

use millrace_log::journal::has_journal_files;

use super::identity::Identity;
use super::{FolderError, Folders, LogDir};

/// Shards would otherwise write the same draft at once.
static REWRITING: Mutex<()> = Mutex::new(());

impl Folders {
    /// Comes before a journal's first file. It blocks.
    pub fn require_journal(&self, log_dir: &LogDir) -> Result<(), FolderError> {
        self.set_needs_journal(log_dir, true)
    }

    /// For when the shards have ended.
    pub fn drop_unused_journal_feature(&self) -> Result<(), FolderError> {
        for log_dir in self.online() {
            if !has_journal_files(&log_dir.path).map_err(FolderError::unusable(&log_dir.path))? {
                self.set_needs_journal(log_dir, false)?;
            }
        }
        Ok(())
    }

    fn set_needs_journal(&self, log_dir: &LogDir, needs_journal: bool) -> Result<(), FolderError> {
        let _rewriting = REWRITING.lock().unwrap_or_else(PoisonError::into_inner);
        if Identity::read(&log_dir.path)?.is_some_and(|stored| stored.needs_journal) != needs_journal {
            let (cluster_id, node_id, directory_id) = (self.cluster_id, self.node_id, log_dir.id);
            Identity { cluster_id, node_id, directory_id, needs_journal }.write(&log_dir.path)?;
        }
        Ok(())
    }
}
