//! openraft's types, as Millrace uses them.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use millrace_state::metadata::{Endpoint, NodeId};
use openraft::SnapshotPolicy;
use openraft::type_config::alias::{
    EntryOf, LeaderIdOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf,
};

use super::machine::Machine;

openraft::declare_raft_types!(pub Quorum: D = Records, R = (), NodeId = RaftId, Node = Peer);

/// Random, and made with the journal. Never `node.id`: a node that comes back with an empty journal
/// has forgotten its votes, and so must not be taken for its former self.
pub type RaftId = u64;
pub type Raft = openraft::Raft<Quorum, Machine>;
pub type Entry = EntryOf<Quorum>;
pub type Payload = openraft::EntryPayload<Records, RaftId, Peer>;
pub type LeaderId = LeaderIdOf<Quorum>;
pub type LogId = LogIdOf<Quorum>;
pub type Vote = VoteOf<Quorum>;
pub type Membership = openraft::Membership<RaftId, Peer>;
pub type StoredMembership = StoredMembershipOf<Quorum>;
pub type SnapshotMeta = SnapshotMetaOf<Quorum>;
/// Its data is the snapshot file's contents.
pub type Snapshot = SnapshotOf<Quorum, Bytes>;

/// Metadata records, back to back in their envelopes. They apply together or not at all.
#[derive(Clone, PartialEq)]
pub struct Records(pub Bytes);

impl fmt::Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of records", self.0.len())
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A member of the quorum.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    pub node_id: NodeId,
    /// Its controller listener, if it has one.
    pub endpoints: Vec<Endpoint>,
}

pub fn config(is_only_member: bool) -> Arc<openraft::Config> {
    let config = openraft::Config {
        cluster_name: "millrace".to_owned(),
        // `election` decides when to stand and to send heartbeats. These only bound the wait for answers.
        enable_tick: false,
        heartbeat_interval: 5_000,
        election_timeout_min: 10_000,
        election_timeout_max: 10_001,
        backoff: "20ms 40ms ...200ms".to_owned(),
        // It saves a lone node two syncs. With peers, it could reuse the id of an entry that only they stored.
        enable_leader_restore: Some(is_only_member),
        // A follower that was restored from a backup would otherwise stop the leader.
        allow_log_reversion: Some(true),
        // Entries differ in size by four orders of magnitude, so `Seat` snapshots by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Default::default()
    };
    Arc::new(config.validate().expect("the quorum's settings are constant"))
}

pub fn size_bytes(entry: &Entry) -> usize {
    /// About what an entry costs beyond its records.
    const OVERHEAD_BYTES: usize = 80;
    match &entry.payload {
        openraft::EntryPayload::Normal(records) => OVERHEAD_BYTES + records.0.len(),
        _ => OVERHEAD_BYTES,
    }
}
