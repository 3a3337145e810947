//! The mark that says: when this broker last stopped, every log was synced and closed.

use std::path::Path;
use std::{fs, io};

use millrace_state::metadata::stored::Stored;
use rkyv::{Archive, Deserialize, Serialize};

use super::{FolderError, Folders, replace_file, sync_folder};

const CLEAN_FILE: &str = "millrace.clean";

#[derive(Archive, Serialize, Deserialize)]
struct CleanStopV1 {
    broker_epoch: i64,
}

impl Stored for CleanStopV1 {
    const TAG: (u16, u16) = (107, 1);
}

impl Folders {
    /// The broker epoch at the clean stop. A mark that can't be read proves nothing.
    pub fn clean_epoch(&self) -> Option<i64> {
        let bytes = fs::read(self.are_all_online().then(|| self.clean_folder().join(CLEAN_FILE))?).ok()?;
        Some(CleanStopV1::open(&bytes).ok()?.0.broker_epoch)
    }

    pub fn mark_clean(&self, broker_epoch: i64) -> io::Result<()> {
        if !self.are_all_online() {
            return Err(io::Error::other("a log folder is offline"));
        }
        let mut bytes = Vec::new();
        CleanStopV1 { broker_epoch }.seal(&mut bytes);
        replace_file(self.clean_folder(), CLEAN_FILE, &bytes).map(drop)
    }

    pub fn unmark_clean(&self) -> Result<(), FolderError> {
        // A mark that stays names an epoch that has passed.
        if self.log_dirs[0].is_offline() {
            return Ok(());
        }
        let folder = self.clean_folder();
        match fs::remove_file(folder.join(CLEAN_FILE)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| sync_folder(folder)).map_err(FolderError::unusable(folder)),
        }
    }

    fn clean_folder(&self) -> &Path {
        &self.log_dirs[0].path
    }
}
