//! One log folder, and whether it has failed.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use millrace_wire::Id128;
use rustix::fs::Access;

use super::Folders;
use super::identity::IDENTITY_FILE;

/// Clones share their state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogDir {
    /// Absolute.
    pub path: PathBuf,
    /// Zero for a folder that could not be used at the start.
    pub id: Id128,
    offline_cause: Arc<OnceLock<String>>,
}

impl LogDir {
    pub(super) fn new(path: PathBuf, id: Id128) -> Self {
        Self { path, id, offline_cause: Arc::default() }
    }

    pub fn is_offline(&self) -> bool {
        self.offline_cause().is_some()
    }

    pub fn offline_cause(&self) -> Option<&str> {
        self.offline_cause.get().map(String::as_str)
    }

    /// Returns whether it was online.
    pub(crate) fn go_offline(&self, cause: String) -> bool {
        let was_online = self.offline_cause.set(cause.clone()).is_ok();
        if was_online {
            tracing::error!(
                "the log folder {:?} is offline, with all its partitions: {cause}. Repair or replace its disk, \
                 and restart the broker",
                self.path
            );
        }
        was_online
    }

    /// Fails if the folder was removed, unmounted or made read-only, which its open files would not show.
    pub(crate) fn check_in_place(&self) -> io::Result<()> {
        rustix::fs::access(&self.path, Access::WRITE_OK)?;
        Ok(rustix::fs::access(self.path.join(IDENTITY_FILE), Access::EXISTS)?)
    }
}

impl Folders {
    /// The index of the log folder that holds `path`.
    pub fn holder_of(&self, path: &Path) -> Option<usize> {
        // A path with `..` in it can start with that of a folder which it does not lie in.
        let holders = self.log_dirs.iter().enumerate().filter(|(_, log_dir)| path.starts_with(&log_dir.path));
        holders.max_by_key(|(_, log_dir)| log_dir.path.as_os_str().len()).map(|(index, _)| index)
    }

    pub fn online(&self) -> impl Iterator<Item = &LogDir> {
        self.log_dirs.iter().filter(|log_dir| !log_dir.is_offline())
    }

    pub fn are_all_online(&self) -> bool {
        !self.log_dirs.iter().any(LogDir::is_offline)
    }
}
