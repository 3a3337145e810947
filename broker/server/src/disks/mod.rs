//! The state of the log folders while the broker runs: how full their volumes are, and which have failed.

mod monitor;
mod room;
mod volume;

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use monitor::watch;
pub use room::{Room, Tab};
pub use volume::{Use, Volume, reserve_of};

use crate::folders::Folders;
use crate::node::Node;

/// At most a second old.
#[derive(Clone, Debug)]
pub struct FolderState {
    pub path: PathBuf,
    /// Zero if the file system does not tell.
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub reserve_bytes: u64,
    pub is_full: bool,
    pub offline_cause: Option<String>,
}

/// The volume of each log folder. Folders on one file system share theirs.
pub struct Volumes(Vec<Arc<Volume>>);

impl Volumes {
    pub fn new(folders: &Folders, configured_reserve: Option<u64>, shards: usize) -> Self {
        let (mut volumes, mut devices) = (Vec::<Arc<Volume>>::new(), Vec::new());
        for log_dir in &folders.log_dirs {
            let device = std::fs::metadata(&log_dir.path).ok().map(|status| status.dev());
            let shared = devices.iter().position(|other| device.is_some() && *other == device);
            let new = || Arc::new(Volume::new(configured_reserve, shards));
            volumes.push(shared.map_or_else(new, |at| volumes[at].clone()));
            devices.push(device);
        }
        Self(volumes)
    }

    pub fn of(&self, log_dir: usize) -> &Arc<Volume> {
        &self.0[log_dir]
    }
}

impl Node {
    /// In the order of `log.dirs`. It touches no disk.
    pub fn folder_states(&self) -> Vec<FolderState> {
        let folders = self.folders.log_dirs.iter().zip(&self.volumes.0);
        let states = folders.map(|(log_dir, volume)| FolderState {
            path: log_dir.path.clone(),
            total_bytes: volume.total_bytes(),
            free_bytes: volume.free_bytes(),
            reserve_bytes: volume.reserve_bytes(),
            is_full: volume.is_full(),
            offline_cause: log_dir.offline_cause().map(str::to_owned),
        });
        states.collect()
    }

    /// Takes the log folder that holds `path` offline until a restart. Without any, the process ends.
    pub fn fail_folder_of(&self, path: &Path, cause: impl Display) {
        let log_dirs = &self.folders.log_dirs;
        let Some(index) = self.folders.holder_of(path) else { return };
        if log_dirs[index].go_offline(format!("{path:?}: {cause}"))
            && log_dirs.iter().all(|log_dir| log_dir.is_offline())
        {
            tracing::error!("no log folder is left, so this broker stops");
            // There is nothing left to sync, and a failing disk could hold up an orderly stop for ever.
            std::process::exit(1);
        }
    }
}
