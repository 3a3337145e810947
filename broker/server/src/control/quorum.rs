//! openraft's types, as Millrace uses them.

use std::fmt;

use bytes::Bytes;
use millrace_state::metadata::{Endpoint, NodeId};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{
    EntryOf, LeaderIdOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf,
};
use openraft::{AnyError, RaftNetworkFactory, RaftNetworkV2, SnapshotPolicy};

openraft::declare_raft_types!(pub Quorum: D = Records, R = (), NodeId = RaftId, Node = Peer);

/// Random, and made with the journal. Never `node.id`: a node that comes back with an empty journal
/// has forgotten its votes, and so must not be taken for its former self.
pub type RaftId = u64;
pub type Entry = EntryOf<Quorum>;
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
    /// Its controller listeners. A lone node has none.
    pub endpoints: Vec<Endpoint>,
}

pub fn config() -> openraft::Config {
    openraft::Config {
        cluster_name: "millrace".to_owned(),
        // The only voter resumes its leadership at once, and has nobody to send heartbeats to.
        enable_tick: false,
        enable_leader_restore: Some(true),
        // Entries differ in size by four orders of magnitude, so `Service` snapshots by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Default::default()
    }
}

/// The network of a node that has no controller listener: it reaches no peer.
pub struct NoNetwork;

impl NoNetwork {
    fn unreachable() -> Unreachable<Quorum> {
        Unreachable::new(&AnyError::error("this node has no controller listener"))
    }
}

impl RaftNetworkFactory<Quorum> for NoNetwork {
    type Network = Self;

    async fn new_client(&mut self, _: RaftId, _: &Peer) -> Self {
        Self
    }
}

impl RaftNetworkV2<Quorum> for NoNetwork {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Quorum>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Quorum>, RPCError<Quorum>> {
        Err(Self::unreachable().into())
    }

    async fn vote(
        &mut self,
        _: VoteRequest<Quorum>,
        _: RPCOption,
    ) -> Result<VoteResponse<Quorum>, RPCError<Quorum>> {
        Err(Self::unreachable().into())
    }

    async fn full_snapshot(
        &mut self,
        _: Vote,
        _: Snapshot,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Quorum>, StreamingError<Quorum>> {
        Err(Self::unreachable().into())
    }
}
