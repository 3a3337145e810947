//! What a node knows of itself at one moment. Counters run from the start of its process.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use super::Histogram;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub taken_at_ms: i64,
    pub phase: Phase,
    pub is_broker: bool,
    pub is_controller: bool,
    /// `None` until the node has joined its cluster.
    pub cluster: Option<Cluster>,
    pub quorum: Quorum,
    /// Empty on a controller alone, and on a broker that is starting. So are `topics` and `folders`.
    pub shards: Vec<ShardSnapshot>,
    /// Those that this broker holds a replica of.
    pub topics: BTreeMap<Arc<str>, Topic>,
    pub folders: Vec<Folder>,
    pub replication: Replication,
    pub connection_limit: usize,
    pub events: Events,
    pub process: Process,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// It joins its cluster, or recovers its logs.
    #[default]
    Starting,
    Serving,
    Stopping,
}

/// The whole cluster, as this node's metadata has it.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub id: String,
    pub node_id: i32,
    /// Whether the controller counts this broker as gone.
    pub is_fenced: bool,
    pub live_brokers: usize,
    pub fenced_brokers: usize,
    pub topics: usize,
    pub partitions: usize,
    pub offline_partitions: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Quorum {
    pub has_active_controller: bool,
    pub is_active_controller: bool,
    pub term: u64,
    /// The index of the last metadata entry that this node has applied.
    pub position: u64,
    pub voters: usize,
    pub reachable_voters: usize,
}

#[derive(Clone, Debug, Default)]
pub struct ShardSnapshot {
    pub cpu: usize,
    /// For how long it has left a question unanswered. Unless this is zero, the rest is its last answer.
    pub stalled_seconds: f64,
    /// The CPU time of its thread.
    pub busy_seconds: f64,
    pub partitions: usize,
    pub leaders: usize,
    pub connections: usize,
    /// Records in count on the partition's shard, and records out on the connection's.
    pub traffic: Traffic,
    /// By the API's name. Followers' fetches are `FetchFollower`.
    pub requests: BTreeMap<String, Histogram>,
    /// Refused partitions, by the names of the API and the error.
    pub errors: BTreeMap<(String, String), u64>,
}

/// Bytes are those of whole batches, as they are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub bytes_in: u64,
    pub records_in: u64,
    pub bytes_out: u64,
    pub records_out: u64,
}

impl AddAssign for Traffic {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.bytes_in += other.bytes_in;
        self.records_in += other.records_in;
        self.bytes_out += other.bytes_out;
        self.records_out += other.records_out;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Topic {
    pub traffic: Traffic,
    /// Of this broker's replicas.
    pub size_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Folder {
    pub path: String,
    pub state: FolderState,
    pub log_bytes: u64,
    /// The volume's size and what is free of it. `None` if the file system does not say.
    pub total_and_free_bytes: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FolderState {
    #[default]
    Online,
    Full,
    Offline,
}

/// Of the partitions that this broker leads, but for `bytes_in`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replication {
    pub under_replicated: usize,
    pub under_min_isr: usize,
    pub reassigning: usize,
    pub isr_shrinks: u64,
    pub isr_expands: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    FailedLogin,
    FailedHandshake,
    Denial,
    Throttle,
    RefusedConnection,
    /// The broker closed it for a fault of the client's.
    DroppedConnection,
}

/// Indexed by [`Event`].
pub type Events = [u64; Event::DroppedConnection as usize + 1];

/// A figure is `None` where `/proc` does not give it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    pub started_at_ms: i64,
    pub cpu_seconds: f64,
    pub resident_bytes: Option<u64>,
    pub threads: Option<u64>,
    pub open_descriptors: Option<u64>,
    pub max_descriptors: Option<u64>,
}

/// The groups that this broker coordinates.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    pub count: usize,
    pub lags: Vec<GroupLag>,
    /// Committed offsets whose lag is missing from `lags`, in records or in seconds.
    pub unmeasured_offsets: usize,
}

/// One group's lag on one topic.
#[derive(Clone, Debug)]
pub struct GroupLag {
    pub group: Arc<str>,
    pub members: usize,
    pub topic: Arc<str>,
    /// Summed over the partitions.
    pub records: u64,
    /// Of the partition that is furthest behind.
    pub seconds: Option<f64>,
}
