//! Why a folder is refused. Each message gives the cause and the cure.

use std::io;
use std::path::{Path, PathBuf};

use millrace_wire::Id128;

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error(
        "cannot use {path:?} for data: {cause}. Make it writable for this user, on a disk with free space, or \
         set log.dirs to another folder."
    )]
    Unusable { path: PathBuf, cause: io::Error },
    #[error("{path:?} is a file, not a folder. Set log.dirs to a folder.")]
    NotAFolder { path: PathBuf },
    #[error("log.dirs lists one folder twice, as {first:?} and as {second:?}. Remove one of them.")]
    ListedTwice { first: PathBuf, second: PathBuf },
    #[error(
        "the data folder {inner:?} lies inside the data folder {outer:?}. Set log.dirs and metadata.log.dir to \
         folders that lie side by side."
    )]
    Nested { outer: PathBuf, inner: PathBuf },
    #[error(
        "the data folder {path:?} is locked by another running broker. Stop that broker, or set log.dirs to \
         another folder."
    )]
    Locked { path: PathBuf },
    #[error(
        "{path:?} is an Apache Kafka data folder (it holds meta.properties), and Millrace cannot take it over. \
         Set log.dirs to a new or empty folder."
    )]
    OfKafka { path: PathBuf },
    #[error(
        "{path:?} is not empty (it holds {example:?}) and is not a Millrace data folder (it has no millrace.id). \
         Set log.dirs to a new or empty folder."
    )]
    NotEmpty { path: PathBuf, example: String },
    #[error("{path:?} is missing, but its folder holds Millrace's metadata. Restore the file from a backup.")]
    IdentityMissing { path: PathBuf },
    #[error("{path:?} is damaged: {cause}. Restore the file from a backup.")]
    IdentityDamaged { path: PathBuf, cause: String },
    #[error(
        "the data folder {path:?} needs {feature}, which this release of Millrace lacks. Run the newer release \
         that wrote it."
    )]
    TooNew { path: PathBuf, feature: String },
    #[error(
        "the data folder {path:?} belongs to cluster {found}, and {first:?} to cluster {expected}. List only one \
         cluster's folders in log.dirs and metadata.log.dir."
    )]
    OtherCluster { path: PathBuf, found: Id128, first: PathBuf, expected: Id128 },
    #[error(
        "the data folder {path:?} belongs to node {found}, and this is node {expected}. Set node.id={found}, or \
         set log.dirs to this node's own folders."
    )]
    OtherNode { path: PathBuf, found: i32, expected: i32 },
    #[error(
        "the data folders {first:?} and {second:?} have the same id, so one is a copy of the other. Remove the \
         copy from log.dirs."
    )]
    Copied { first: PathBuf, second: PathBuf },
}

impl FolderError {
    pub(super) fn unusable(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Unusable { path: path.to_owned(), cause }
    }
}
