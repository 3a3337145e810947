//! The controller listener: one task for each connection, and where each request goes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_state::controller::Outcome;
use millrace_state::metadata::stored::{DecodeError, Stored};
use millrace_wire::{ErrorCode, envelope};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::hub::{Hub, compute};
use super::protocol::messages::{
    AppendV1, CandidacyV1, DeclinedV1, DescribeQuorumV1, FollowV1, InstallV1, RemoveVoterV1, StatusV1, ToV1,
};
use super::protocol::{Link, LinkError, commands, outcomes, sealed};
use super::{follow, membership, network, pings};
use crate::caller::Caller;
use crate::complaints::Complaints;

const MAX_CONNECTIONS: usize = 4096;
/// Each caller's last status is kept.
const MAX_STATUS_BYTES: usize = 32 << 10;
const HELLO_WITHIN: Duration = Duration::from_secs(10);
/// For a whole request and its answer, with the pause before them.
const EXCHANGE_WITHIN: Duration = Duration::from_secs(600);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

thread_local! {
    static COMPLAINTS: Complaints = Complaints::default();
}

fn complain(message: String) {
    COMPLAINTS.with(|complaints| complaints.warn(format_args!("{message}")));
}

pub async fn accept(hub: Arc<Hub>, listener: TcpListener) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(cause) => {
                complain(format!("cannot accept on the controller listener: {cause}"));
                sleep(PAUSE_AFTER_FAILURE).await;
                continue;
            }
        };
        let Ok(place) = room.clone().try_acquire_owned() else {
            complain(format!("refused {peer}: the controller listener has {MAX_CONNECTIONS} connections"));
            continue;
        };
        let hub = hub.clone();
        tokio::spawn(async move {
            match converse(&hub, stream, peer).await {
                Ok(()) | Err(LinkError::Closed | LinkError::Io(_) | LinkError::Silent) => {}
                Err(cause @ LinkError::Stranger) => {
                    complain(format!("refused {peer}: {cause}. Clients connect to brokers"))
                }
                Err(cause) => complain(format!("refused {peer}: {cause}")),
            }
            drop(place);
        });
    }
}

async fn converse(hub: &Arc<Hub>, stream: TcpStream, peer: SocketAddr) -> Result<(), LinkError> {
    let greeted = timeout(HELLO_WITHIN, hub.security.accept(stream, peer, &hub.image())).await;
    let (mut link, caller) = greeted.map_err(|_| LinkError::Silent)??;
    if !hub.security.admits(&hub.image(), &caller) {
        // A refusal that overtook the request could be lost to a reset.
        let _ = timeout(HELLO_WITHIN, link.receive_within(MAX_STATUS_BYTES)).await;
        return turn_away(&mut link).await;
    }
    while let Ok(exchanged) = timeout(EXCHANGE_WITHIN, exchange(hub, &mut link, &caller)).await {
        exchanged?;
    }
    Ok(())
}

fn decline(code: ErrorCode) -> Vec<u8> {
    sealed(&DeclinedV1 { code: code.code() })
}

/// The authorizer has logged why.
async fn turn_away(link: &mut Link) -> Result<(), LinkError> {
    link.send(&decline(ErrorCode::ClusterAuthorizationFailed)).await?;
    Err(LinkError::Closed)
}

async fn exchange(hub: &Arc<Hub>, link: &mut Link, caller: &Caller) -> Result<(), LinkError> {
    let request = link.receive().await?;
    if !hub.security.admits(&hub.image(), caller) {
        return turn_away(link).await;
    }
    let answer = tokio::select! {
        biased;
        answer = answer(hub, request) => answer,
        () = link.abandoned() => return Err(LinkError::Closed),
    };
    let answer = match answer {
        Err(LinkError::Declined(code)) => decline(code),
        Err(LinkError::Unreadable(DecodeError::Unknown { .. })) => decline(ErrorCode::UnsupportedVersion),
        other => other?,
    };
    link.send(&answer).await
}

async fn answer(hub: &Arc<Hub>, frame: Bytes) -> Result<Vec<u8>, LinkError> {
    let (first, rest) = envelope::open(&frame).map_err(DecodeError::from)?;
    if (first.kind, first.version) == StatusV1::TAG {
        if frame.len() > MAX_STATUS_BYTES {
            return Err(LinkError::Declined(ErrorCode::MessageTooLarge));
        }
        return Ok(sealed(&pings::answer(hub, StatusV1::decode(&first)?)));
    }
    let to = ToV1::decode(&first)?;
    let seat = hub.seat.get().filter(|_| to.raft_id == hub.raft_id);
    let seat = seat.ok_or(LinkError::Declined(ErrorCode::NotController))?;
    let (request, tail) = envelope::open(rest).map_err(DecodeError::from)?;
    let tail = frame.slice_ref(tail);
    match (request.kind, request.version) {
        AppendV1::TAG => network::append(&seat.raft, Stored::decode(&request)?, tail).await,
        CandidacyV1::TAG => network::vote(&seat.raft, Stored::decode(&request)?).await,
        InstallV1::TAG => network::install(&seat.raft, Stored::decode(&request)?, tail).await,
        FollowV1::TAG => Ok(follow::answer(hub, Stored::decode(&request)?).await),
        DescribeQuorumV1::TAG => Ok(sealed(&membership::describe(hub).map_err(LinkError::Declined)?)),
        RemoveVoterV1::TAG => {
            let removed = membership::remove_voter(hub, Stored::decode(&request)?).await;
            Ok(outcomes::seal((Outcome::Done(removed.map_err(LinkError::Declined)?), 0)))
        }
        _ => {
            let sealed = frame.slice_ref(rest);
            let command = compute(move || commands::decode(&envelope::open(&sealed)?.0)).await?;
            let decided = seat.decide(command).await.map_err(LinkError::Declined)?;
            Ok(compute(move || outcomes::seal(decided)).await)
        }
    }
}
