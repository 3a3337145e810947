//! A node's figures, and their page in Prometheus's text format.

mod histogram;
mod page;
mod snapshot;
mod text;

pub use histogram::Histogram;
pub use page::{PageLimits, render};
pub use snapshot::{
    Cluster, Event, Events, Folder, FolderState, GroupLag, Groups, Phase, Process, Quorum, Replication,
    ShardSnapshot, Snapshot, Topic, Traffic,
};
pub use text::CONTENT_TYPE;
