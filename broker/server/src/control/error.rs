//! Why the control plane does not start. Each message gives the cause and the cure.

use std::io;
use std::path::{Path, PathBuf};

use millrace_state::controller::Refusal;
use millrace_state::metadata::ReplayError;
use millrace_state::metadata::stored::DecodeError;
use millrace_wire::Id128;

use crate::folders::FolderError;

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(
        "cannot use {path:?}: {cause}. Check that this user may write to it and that its disk has space."
    )]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "the metadata in {path:?} is damaged: {cause}. Nothing was changed. Restore the folder millrace-metadata \
         from a backup."
    )]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "the metadata in {path:?} was written by a newer release of Millrace: {cause}. Run that release."
    )]
    TooNew { path: PathBuf, cause: String },
    #[error(
        "the metadata log {path:?} is missing, but {evidence:?} shows that there was one. Set metadata.log.dir \
         (by default the first of log.dirs) to the folder that holds millrace-metadata, or restore that from a \
         backup. To start afresh and lose all topics, empty the data folders."
    )]
    Missing { path: PathBuf, evidence: PathBuf },
    #[error(
        "the metadata log {path:?} belongs to cluster {found}, and the data folders to cluster {expected}. Put \
         this cluster's own millrace-metadata back."
    )]
    OtherCluster { path: PathBuf, found: Id128, expected: Id128 },
    #[error(
        "the log folder that was at {path:?} is gone or was emptied, and {count} partition(s) are missing, such \
         as {example}. Mount its disk or put it back in log.dirs. If it is lost for good, create the empty file \
         {consent:?} to start with those partitions empty."
    )]
    Vanished { path: String, count: usize, example: String, consent: PathBuf },
    #[error("the metadata log in {path:?} failed: {cause}. Check that its disk works and has space.")]
    Quorum { path: PathBuf, cause: String },
    #[error("this broker cannot register: {0}")]
    Refused(#[from] Refusal),
    #[error("cannot start the control thread: {0}. Raise the limits on threads and memory (ulimit -u, -v).")]
    Thread(io::Error),
}

impl ControlError {
    pub(super) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(super) fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }

    /// Tells contents that a later release wrote from contents that make no sense.
    pub(super) fn unreadable(path: &Path, cause: impl Into<ReplayError>) -> Self {
        match cause.into() {
            cause @ (ReplayError::FeatureLevel(_) | ReplayError::Decode(DecodeError::Unknown { .. })) => {
                Self::TooNew { path: path.to_owned(), cause: cause.to_string() }
            }
            cause => Self::damaged(path, cause),
        }
    }
}
