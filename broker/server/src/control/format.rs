//! How openraft's values are stored. The layouts are permanent: see `docs/format-metadata.md`.

use std::collections::BTreeMap;

use millrace_state::metadata::records::EndpointV1;
use millrace_state::metadata::stored::{DecodeError, Stored};
use millrace_state::metadata::{Image, ReplayError};
use millrace_wire::envelope::{self, Envelope, EnvelopeError};
use openraft::EntryPayload;
use rkyv::{Archive, Deserialize, Serialize};

use super::raft::{Entry, LeaderId, LogId, Membership, Peer, Records, SnapshotMeta, StoredMembership, Vote};

macro_rules! tags {
    ($($layout:ty = $tag:expr,)*) => {
        $(impl millrace_state::metadata::stored::Stored for $layout {
            const TAG: (u16, u16) = $tag;
        })*
    };
}
pub(super) use tags;

tags! {
    JournalHeadV1 = (101, 1),
    VoteV1 = (102, 1),
    BlankEntryV1 = (103, 1),
    MembershipEntryV1 = (104, 1),
    RecordsEntryV1 = (105, 1),
    SyncedV1 = (106, 1),
    SnapshotHeadV1 = (110, 1),
}

#[derive(Archive, Serialize, Deserialize)]
pub struct JournalHeadV1 {
    pub cluster_id: [u8; 16],
    pub raft_id: u64,
    /// The entry before the first one in this file.
    pub purged: Option<LogIdV1>,
}

#[derive(Archive, Serialize, Deserialize)]
pub struct VoteV1 {
    term: u64,
    raft_id: u64,
    committed: bool,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy)]
pub struct LogIdV1 {
    term: u64,
    raft_id: u64,
    index: u64,
}

#[derive(Archive, Serialize, Deserialize)]
struct BlankEntryV1 {
    id: LogIdV1,
}

#[derive(Archive, Serialize, Deserialize)]
struct MembershipEntryV1 {
    id: LogIdV1,
    membership: MembershipV1,
}

#[derive(Archive, Serialize, Deserialize)]
struct RecordsEntryV1 {
    id: LogIdV1,
    records: Vec<u8>,
}

/// All of the journal before this mark was synced before the mark was written.
#[derive(Archive, Serialize, Deserialize)]
pub struct SyncedV1 {
    /// The mark's own place in the file, so that bytes inside a record can't pass for one.
    pub position: u64,
}

#[derive(Archive, Serialize, Deserialize)]
struct MembershipV1 {
    /// One set, or two while the membership changes.
    voters: Vec<Vec<u64>>,
    /// Voters and learners.
    peers: Vec<PeerV1>,
}

#[derive(Archive, Serialize, Deserialize)]
struct PeerV1 {
    raft_id: u64,
    node_id: i32,
    endpoints: Vec<EndpointV1>,
}

#[derive(Archive, Serialize, Deserialize)]
struct SnapshotHeadV1 {
    last: Option<LogIdV1>,
    membership_id: Option<LogIdV1>,
    membership: MembershipV1,
    /// Of the records that follow, so that a file cut between two of them is noticed.
    records_bytes: u64,
}

impl From<&Vote> for VoteV1 {
    fn from(vote: &Vote) -> Self {
        Self { term: vote.leader_id.term, raft_id: vote.leader_id.node_id, committed: vote.committed }
    }
}

impl From<VoteV1> for Vote {
    fn from(VoteV1 { term, raft_id, committed }: VoteV1) -> Self {
        Self { leader_id: LeaderId { term, node_id: raft_id }, committed }
    }
}

impl From<LogId> for LogIdV1 {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, raft_id: id.leader_id.node_id, index: id.index }
    }
}

impl From<LogIdV1> for LogId {
    fn from(LogIdV1 { term, raft_id, index }: LogIdV1) -> Self {
        Self::new(LeaderId { term, node_id: raft_id }, index)
    }
}

impl MembershipV1 {
    fn new(membership: &Membership) -> Self {
        let peer = |(raft_id, peer): (&u64, &Peer)| PeerV1 {
            raft_id: *raft_id,
            node_id: peer.node_id,
            endpoints: peer.endpoints.iter().cloned().map(Into::into).collect(),
        };
        let voters = membership.get_joint_config().iter().map(|set| set.iter().copied().collect());
        Self { voters: voters.collect(), peers: membership.nodes().map(peer).collect() }
    }

    /// `tag` is that of the enclosing struct.
    fn restore(self, (kind, version): (u16, u16)) -> Result<Membership, DecodeError> {
        // The state before the first entry, which openraft's constructor refuses.
        if self.voters.is_empty() && self.peers.is_empty() {
            return Ok(Membership::default());
        }
        let peer = |PeerV1 { raft_id, node_id, endpoints }| {
            (raft_id, Peer { node_id, endpoints: endpoints.into_iter().map(Into::into).collect() })
        };
        let peers: BTreeMap<_, _> = self.peers.into_iter().map(peer).collect();
        let voters = self.voters.into_iter().map(|set| set.into_iter().collect()).collect();
        Membership::new(voters, peers).map_err(|_| DecodeError::Malformed { kind, version })
    }
}

pub fn seal_entry(entry: &Entry, out: &mut Vec<u8>) {
    let id = entry.log_id.into();
    match &entry.payload {
        EntryPayload::Blank => BlankEntryV1 { id }.seal(out),
        EntryPayload::Normal(records) => RecordsEntryV1 { id, records: records.0.to_vec() }.seal(out),
        EntryPayload::Membership(members) => {
            MembershipEntryV1 { id, membership: MembershipV1::new(members) }.seal(out)
        }
    }
}

pub fn decode_entry(envelope: &Envelope<'_>) -> Result<Entry, DecodeError> {
    let (id, payload) = match (envelope.kind, envelope.version) {
        BlankEntryV1::TAG => (BlankEntryV1::decode(envelope)?.id, EntryPayload::Blank),
        MembershipEntryV1::TAG => {
            let MembershipEntryV1 { id, membership } = Stored::decode(envelope)?;
            (id, EntryPayload::Membership(membership.restore(MembershipEntryV1::TAG)?))
        }
        _ => {
            let RecordsEntryV1 { id, records } = Stored::decode(envelope)?;
            (id, EntryPayload::Normal(Records(records.into())))
        }
    };
    Ok(Entry { log_id: id.into(), payload })
}

pub fn open_entries(mut bytes: &[u8]) -> Result<Vec<Entry>, DecodeError> {
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        let (envelope, rest) = envelope::open(bytes)?;
        entries.push(decode_entry(&envelope)?);
        bytes = rest;
    }
    Ok(entries)
}

pub fn seal_snapshot(meta: &SnapshotMeta, image: &Image) -> Vec<u8> {
    let mut records = Vec::new();
    image.seal_records(&mut records);
    let head = SnapshotHeadV1 {
        last: meta.last_log_id.map(Into::into),
        membership_id: meta.last_membership.log_id().map(Into::into),
        membership: MembershipV1::new(meta.last_membership.membership()),
        records_bytes: records.len() as u64,
    };
    let mut bytes = Vec::new();
    head.seal(&mut bytes);
    bytes.append(&mut records);
    bytes
}

/// Returns the snapshot's records too.
pub fn open_snapshot_head(bytes: &[u8]) -> Result<(SnapshotMeta, &[u8]), DecodeError> {
    let (head, records) = SnapshotHeadV1::open(bytes)?;
    if records.len() as u64 != head.records_bytes {
        return Err(EnvelopeError::Truncated.into());
    }
    let membership = head.membership.restore(SnapshotHeadV1::TAG)?;
    let last_membership = StoredMembership::new(head.membership_id.map(Into::into), membership);
    Ok((SnapshotMeta { last_log_id: head.last.map(Into::into), last_membership }, records))
}

pub fn open_snapshot(bytes: &[u8]) -> Result<(SnapshotMeta, Image), ReplayError> {
    let (meta, records) = open_snapshot_head(bytes)?;
    let mut image = Image { position: meta.last_log_id.map_or(0, |id| id.index), ..Image::default() };
    image.replay_sealed(records)?;
    Ok((meta, image))
}
