//! Why the control plane does not start. Each message gives the cause and the cure.

use std::io;
use std::path::{Path, PathBuf};

use millrace_state::controller::Refusal;
use millrace_state::metadata::stored::DecodeError;
use millrace_state::metadata::{NodeId, ReplayError};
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
         from a backup; or, if most other controllers are well, remove it and this one copies theirs."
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
        "the log folder that was at {path:?} is gone or was emptied, and {count} partition(s) without another \
         replica are missing, such as {example}. Mount its disk or put it back in log.dirs. If it is lost for good, create the empty file \
         {consent:?} to start with those partitions empty."
    )]
    Vanished { path: String, count: usize, example: String, consent: PathBuf },
    #[error("the metadata log in {path:?} failed: {cause}. Check that its disk works and has space.")]
    Quorum { path: PathBuf, cause: String },
    #[error(
        "this node's data belongs to cluster {ours}, and the controller at {at} to cluster {theirs}. Correct {key} \
         or log.dirs. If that controller has lost its folder, restore it. To join its cluster and lose this \
         node's data, empty the data folders."
    )]
    Foreign { ours: Id128, theirs: Id128, at: String, key: &'static str },
    #[error(
        "node id {id} is taken by the node that runs at {at}. Give each node its own node.id and data folders."
    )]
    DuplicateId { id: NodeId, at: String },
    #[error("broker {id} was unregistered while it ran. Start it again to register it anew.")]
    Unregistered { id: NodeId },
    #[error(
        "no controller became active in time: {seen}. Start the controllers or correct {key}. To wait longer, raise \
         initial.broker.registration.timeout.ms."
    )]
    NoController { key: &'static str, seen: String },
    #[error(
        "the metadata in {path:?} is that of a quorum with other voters, and this node has no controller listener. \
         Add one to listeners and name it in controller.listener.names."
    )]
    NoListener { path: PathBuf },
    #[error(
        "this node started empty and founded a new cluster, but node {peer} counts it as a controller of cluster \
         {cluster}. List all controllers in controller.quorum.voters, empty its data folders and start again."
    )]
    Forgotten { peer: NodeId, cluster: Id128 },
    #[error(
        "this controller has no whole log to take over with. Remove {path:?}, and use another controller."
    )]
    NothingToTakeOver { path: PathBuf },
    #[error("the controller at {at} has older metadata than this broker had seen. Start this broker again.")]
    Rewound { at: String },
    #[error(
        "the metadata from the controller at {at} cannot be read: {cause}. Upgrade this broker to its release."
    )]
    Unfollowable { at: String, cause: ReplayError },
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
