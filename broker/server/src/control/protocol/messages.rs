//! The messages of the quorum itself, and of the brokers that follow it.

use millrace_state::metadata::records::EndpointV1;
use rkyv::{Archive, Deserialize, Serialize};

use super::commands::HeartbeatV1;
use crate::control::format::{LogIdV1, VoteV1, tags};

tags! {
    HelloV1 = (300, 1),
    StatusV1 = (301, 1),
    ToV1 = (302, 1),
    DeclinedV1 = (303, 1),
    AppendV1 = (310, 1),
    AppendedV1 = (311, 1),
    CandidacyV1 = (312, 1),
    BallotV1 = (313, 1),
    InstallV1 = (314, 1),
    FollowV1 = (320, 1),
    EntriesV1 = (321, 1),
    DescribeQuorumV1 = (322, 1),
    QuorumV1 = (323, 1),
    RemoveVoterV1 = (324, 1),
}

/// The first message in both directions, in every release.
#[derive(Archive, Serialize, Deserialize)]
pub struct HelloV1 {
    pub min_version: u16,
    pub max_version: u16,
    pub release: String,
}

/// What a node says of itself, in a ping and in the answer to one.
#[derive(Archive, Serialize, Deserialize, Clone, Default)]
pub struct StatusV1 {
    /// `None` until a new node has joined.
    pub cluster_id: Option<[u8; 16]>,
    pub node_id: i32,
    /// Random for each run of its process.
    pub run: [u8; 16],
    /// Of its newest image.
    pub position: u64,
    /// From a registered broker whose shards make progress.
    pub heartbeat: Option<HeartbeatV1>,
    pub controller: Option<ControllerV1>,
    /// In an answer: the running controller that has the asker's node id.
    pub namesake: Option<EndpointV1>,
}

#[derive(Archive, Serialize, Deserialize, Clone, Default)]
pub struct ControllerV1 {
    pub raft_id: u64,
    pub endpoint: Option<EndpointV1>,
    pub session_timeout_ms: u64,
    pub term: u64,
    pub last_entry: Option<LogIdV1>,
    /// It is the active controller.
    pub leads: bool,
    /// It leads, or gets answers from a controller that does.
    pub hears_leader: bool,
    /// It votes, but will not stand.
    pub stands_aside: bool,
    pub members: Vec<MemberV1>,
    /// The runs that have lost their vote on request.
    pub removed: Vec<[u8; 16]>,
    /// From a new controller that sees nothing against founding a cluster: the ids of all that its file names.
    pub founders: Vec<i32>,
}

#[derive(Archive, Serialize, Deserialize, Clone)]
pub struct MemberV1 {
    pub raft_id: u64,
    pub node_id: i32,
    pub votes: bool,
    pub endpoint: Option<EndpointV1>,
}

/// Opens every request but a ping, so that a wiped controller never answers for its former self.
#[derive(Archive, Serialize, Deserialize)]
pub struct ToV1 {
    pub raft_id: u64,
}

/// May answer any request. The code is Kafka's.
#[derive(Archive, Serialize, Deserialize)]
pub struct DeclinedV1 {
    pub code: i16,
}

/// The entries follow, as in the journal.
#[derive(Archive, Serialize, Deserialize)]
pub struct AppendV1 {
    pub vote: VoteV1,
    pub previous: Option<LogIdV1>,
    pub committed: Option<LogIdV1>,
}

#[derive(Archive, Serialize, Deserialize)]
pub enum AppendedV1 {
    All,
    UpTo(Option<LogIdV1>),
    Conflict,
    HigherVote(VoteV1),
}

#[derive(Archive, Serialize, Deserialize)]
pub struct CandidacyV1 {
    pub vote: VoteV1,
    pub last_entry: Option<LogIdV1>,
}

#[derive(Archive, Serialize, Deserialize)]
pub struct BallotV1 {
    pub vote: VoteV1,
    pub granted: bool,
    pub last_entry: Option<LogIdV1>,
}

/// The snapshot follows, as in its file. A vote answers.
#[derive(Archive, Serialize, Deserialize)]
pub struct InstallV1 {
    pub vote: VoteV1,
}

/// A broker asks for what was committed after this entry. Entries answer, or a snapshot.
#[derive(Archive, Serialize, Deserialize)]
pub struct FollowV1 {
    pub after: Option<LogIdV1>,
}

/// The entries follow, as in the journal.
#[derive(Archive, Serialize, Deserialize)]
pub struct EntriesV1;

#[derive(Archive, Serialize, Deserialize)]
pub struct DescribeQuorumV1;

#[derive(Archive, Serialize, Deserialize)]
pub struct QuorumV1 {
    pub leader_id: i32,
    pub term: u64,
    pub position: u64,
    pub nodes: Vec<ProgressV1>,
}

/// Each number is -1 if it is not known.
#[derive(Archive, Serialize, Deserialize)]
pub struct ProgressV1 {
    /// A broker that is no controller has the Raft id 0.
    pub member: MemberV1,
    pub position: i64,
    pub heard_at_ms: i64,
    pub caught_up_at_ms: i64,
}

/// An outcome answers.
#[derive(Archive, Serialize, Deserialize, Clone, Copy)]
pub struct RemoveVoterV1 {
    pub node_id: i32,
    pub raft_id: u64,
}
