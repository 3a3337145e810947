//! Raft's messages between controllers, in both directions.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_state::metadata::records::EndpointV1;
use millrace_state::metadata::stored::Stored;
use millrace_wire::ErrorCode;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, RaftNetworkFactory, RaftNetworkV2};

use super::format::{VoteV1, open_entries, open_snapshot_head, seal_entry};
use super::hub::{Hub, compute};
use super::protocol::messages::{AppendV1, AppendedV1, BallotV1, CandidacyV1, InstallV1, ToV1};
use super::protocol::{Dialer, LinkError, sealed};
use super::raft::{Peer, Quorum, Raft, RaftId, Snapshot, Vote};

/// For a peer that answers its pings. A call to one that stops ends sooner.
const PATIENCE: Duration = Duration::from_secs(120);
/// Short, because openraft keeps every entry that a call in progress might need.
const FIND_WITHIN: Duration = Duration::from_millis(500);

pub struct Network(pub Arc<Hub>);

impl RaftNetworkFactory<Quorum> for Network {
    type Network = PeerClient;

    async fn new_client(&mut self, raft_id: RaftId, peer: &Peer) -> PeerClient {
        let endpoint = peer.endpoints.first().cloned().map(Into::into);
        PeerClient { hub: self.0.clone(), raft_id, endpoint, dialer: Dialer::default() }
    }
}

pub struct PeerClient {
    hub: Arc<Hub>,
    raft_id: RaftId,
    endpoint: Option<EndpointV1>,
    dialer: Dialer,
}

impl PeerClient {
    fn request(&self, message: &impl Stored) -> Vec<u8> {
        let mut bytes = sealed(&ToV1 { raft_id: self.raft_id });
        message.seal(&mut bytes);
        bytes
    }

    /// Goes to wherever the peer answers, so controllers find each other even if all have moved.
    async fn call<T: Stored>(&mut self, request: &[u8]) -> Result<T, Unreachable<Quorum>> {
        let Self { hub, raft_id, endpoint, dialer } = self;
        let exchange = async {
            let found = hub.wait_for(|| {
                let contacts = hub.contacts();
                // A process on a copy of its folder has the same id, until it is refused.
                let all = contacts.answering().filter(|it| it.controller.raft_id == *raft_id);
                Some(all.max_by_key(|it| it.controller.endpoint == *endpoint)?.address.clone())
            });
            let address = tokio::time::timeout(FIND_WITHIN, found).await.map_err(|_| LinkError::Silent)?;
            let silent = hub.until(|| hub.contacts().answer_at(&address).is_none());
            tokio::select! {
                answer = dialer.call(&hub.security, &address, request, PATIENCE) => Ok(T::open(&answer?)?.0),
                () = silent => Err(LinkError::Silent),
            }
        };
        exchange.await.map_err(|cause| {
            if let LinkError::TooLarge(_) = cause {
                tracing::error!("cannot send the metadata to another controller: {cause}");
            }
            Unreachable::new(&AnyError::error(cause))
        })
    }
}

impl RaftNetworkV2<Quorum> for PeerClient {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        append: AppendEntriesRequest<Quorum>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Quorum>, RPCError<Quorum>> {
        let AppendEntriesRequest { vote, prev_log_id, entries, leader_commit } = append;
        let (previous, committed) = (prev_log_id.map(Into::into), leader_commit.map(Into::into));
        let mut request = self.request(&AppendV1 { vote: (&vote).into(), previous, committed });
        if !entries.is_empty() {
            request = compute(move || {
                entries.iter().for_each(|entry| seal_entry(entry, &mut request));
                request
            })
            .await;
        }
        Ok(match self.call(&request).await? {
            AppendedV1::All => AppendEntriesResponse::Success,
            AppendedV1::UpTo(last) => AppendEntriesResponse::PartialSuccess(last.map(Into::into)),
            AppendedV1::Conflict => AppendEntriesResponse::Conflict,
            AppendedV1::HigherVote(vote) => AppendEntriesResponse::HigherVote(vote.into()),
        })
    }

    async fn vote(
        &mut self,
        asked: VoteRequest<Quorum>,
        _: RPCOption,
    ) -> Result<VoteResponse<Quorum>, RPCError<Quorum>> {
        let candidacy =
            CandidacyV1 { vote: (&asked.vote).into(), last_entry: asked.last_log_id.map(Into::into) };
        let BallotV1 { vote, granted, last_entry } = self.call(&self.request(&candidacy)).await?;
        Ok(VoteResponse::new(Vote::from(vote), last_entry.map(Into::into), granted))
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Quorum>, StreamingError<Quorum>> {
        let head = self.request(&InstallV1 { vote: (&vote).into() });
        let request = compute(move || [&head[..], &snapshot.snapshot].concat()).await;
        tokio::select! {
            vote = self.call::<VoteV1>(&request) => Ok(SnapshotResponse::new(vote?.into())),
            closed = cancel => Err(closed.into()),
        }
    }
}

const STOPPED: LinkError = LinkError::Declined(ErrorCode::NotController);

pub async fn append(raft: &Raft, head: AppendV1, entries: Bytes) -> Result<Vec<u8>, LinkError> {
    let entries =
        if entries.is_empty() { Vec::new() } else { compute(move || open_entries(&entries)).await? };
    // openraft trusts its peers, and would leave a hole in the journal.
    let first = head.previous.map_or(Some(0), |id| super::raft::LogId::from(id).index.checked_add(1));
    let is_in_order =
        |(nth, entry): (usize, &super::raft::Entry)| entry.log_id.index.checked_sub(nth as u64) == first;
    let vote = Vote::from(head.vote);
    if !vote.committed || !entries.iter().enumerate().all(is_in_order) {
        return Err(LinkError::Declined(ErrorCode::InvalidRequest));
    }
    let (prev_log_id, leader_commit) = (head.previous.map(Into::into), head.committed.map(Into::into));
    let request = AppendEntriesRequest { vote, prev_log_id, entries, leader_commit };
    Ok(sealed(&match raft.append_entries(request).await.map_err(|_| STOPPED)? {
        AppendEntriesResponse::Success => AppendedV1::All,
        AppendEntriesResponse::PartialSuccess(last) => AppendedV1::UpTo(last.map(Into::into)),
        AppendEntriesResponse::Conflict => AppendedV1::Conflict,
        AppendEntriesResponse::HigherVote(vote) => AppendedV1::HigherVote((&vote).into()),
    }))
}

pub async fn vote(raft: &Raft, CandidacyV1 { vote, last_entry }: CandidacyV1) -> Result<Vec<u8>, LinkError> {
    // The candidate has asked a majority first. The flag sets openraft's lease aside, which no read relies on.
    let request =
        VoteRequest { vote: vote.into(), last_log_id: last_entry.map(Into::into), leadership_transfer: true };
    let VoteResponse { vote, vote_granted, last_log_id } = raft.vote(request).await.map_err(|_| STOPPED)?;
    Ok(sealed(&BallotV1 {
        vote: (&vote).into(),
        granted: vote_granted,
        last_entry: last_log_id.map(Into::into),
    }))
}

pub async fn install(raft: &Raft, head: InstallV1, snapshot: Bytes) -> Result<Vec<u8>, LinkError> {
    let (meta, _) = open_snapshot_head(&snapshot)?;
    let installed = raft.install_full_snapshot(head.vote.into(), Snapshot { meta, snapshot }).await;
    Ok(sealed(&VoteV1::from(&installed.map_err(|_| STOPPED)?.vote)))
}
