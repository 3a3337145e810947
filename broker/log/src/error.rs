//! Why an operation failed, or a batch was turned away.

use std::io;
use std::path::{Path, PathBuf};

use millrace_wire::{ErrorCode, TopicId};

use crate::names::CHECKPOINT;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LogError {
    #[error("offset {offset} is outside the log, which spans {start_offset} to {end_offset}")]
    OffsetOutOfRange { offset: i64, start_offset: i64, end_offset: i64 },
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        action: &'static str,
        path: PathBuf,
        kind: io::ErrorKind,
        cause: String,
        is_out_of_descriptors: bool,
    },
    #[error(
        "cannot sync {path:?}: {cause}. Written data may be lost, so the partition is offline. \
         Repair the disk and restart the broker"
    )]
    SyncFailed { path: PathBuf, cause: String },
    #[error(
        "{path:?} is damaged: {problem}. The partition is offline. Stop the broker and restore the file; or \
         delete {CHECKPOINT:?} from the same folder, and the next start keeps all that it can read and sets \
         the rest aside"
    )]
    Damaged { path: PathBuf, problem: String },
    #[error(
        "{path:?} holds a record of type {kind}, version {version}, which this release cannot read. \
         Run the release that wrote it"
    )]
    UnknownFormat { path: PathBuf, kind: u16, version: u16 },
    #[error(
        "{marker:?} says that acknowledged records may be missing, because a journal or a segment was damaged. \
         The partition is offline. To go on with the records that are there, stop the broker and delete that \
         file"
    )]
    JournalDamaged { marker: PathBuf },
    #[error(
        "{marker:?} names a journal that may hold acknowledged records, but is missing or could not be replayed. \
         The partition is offline. Stop the broker, and repair the disk or bring back the journal's log folder; \
         or delete that file, to go on with the records that are there"
    )]
    JournalNotReplayed { marker: PathBuf },
    #[error("{dir:?} belongs to the topic with id {found}, not {expected}. Move the folder away")]
    OtherTopic { dir: PathBuf, found: TopicId, expected: TopicId },
    #[error("a batch from the leader was refused: {0}")]
    UnfitBatch(String),
    #[error("the log is being truncated")]
    Truncating,
    #[error("the log is closed")]
    Closed,
    /// Operations start again when they meet this, so callers never see it.
    #[error("the segment was deleted or compacted while it was being read")]
    SegmentRetired,
}

impl LogError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::OffsetOutOfRange { .. } => ErrorCode::OffsetOutOfRange,
            Self::Closed | Self::Truncating => ErrorCode::NotLeaderOrFollower,
            Self::UnfitBatch(_) => ErrorCode::CorruptMessage,
            _ => ErrorCode::KafkaStorageError,
        }
    }

    /// Whether stored bytes are wrong or gone, which [`crate::Log::open_emptied`] gets past.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::JournalDamaged { .. })
    }

    pub(crate) fn io(action: &'static str, path: &Path, error: io::Error) -> Self {
        let (kind, is_out_of_descriptors) = (error.kind(), is_out_of_descriptors(&error));
        Self::Io { action, path: path.to_owned(), kind, cause: error.to_string(), is_out_of_descriptors }
    }

    pub(crate) fn sync_failed(path: &Path, error: io::Error) -> Self {
        Self::SyncFailed { path: path.to_owned(), cause: error.to_string() }
    }

    pub(crate) fn damaged(path: PathBuf, problem: impl ToString) -> Self {
        Self::Damaged { path, problem: problem.to_string() }
    }

    pub(crate) fn is_missing_file(&self) -> bool {
        matches!(self, Self::Io { kind: io::ErrorKind::NotFound, .. })
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Io { kind: io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded, .. })
    }

    /// Whether trying again later may succeed.
    pub fn is_shortage(&self) -> bool {
        self.is_disk_full() || matches!(self, Self::Io { is_out_of_descriptors: true, .. })
    }
}

/// `ENFILE` or `EMFILE`, which have no kind.
pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(23 | 24))
}

/// A batch that was not appended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
}
