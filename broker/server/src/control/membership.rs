//! Who is in the quorum. Every running controller becomes a learner, and a voter once it has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use millrace_state::controller::Refusal;
use millrace_state::metadata::records::EndpointV1;
use millrace_wire::ErrorCode;
use openraft::ChangeMembers;
use tracing::{info, warn};

use super::contacts::{Answering, Contacts, address_of};
use super::hub::Hub;
use super::protocol::messages::{MemberV1, ProgressV1, QuorumV1, RemoveVoterV1, StatusV1};
use super::raft::{Peer, RaftId};

const RETRY_AFTER: Duration = Duration::from_millis(200);
/// A learner that lacks more entries than this would hold up commits as a voter.
const MAX_LAG_ENTRIES: u64 = 16;
/// In units of the silence that makes a controller count as gone.
const LEARNER_KEPT: u64 = 5;

type Change = ChangeMembers<RaftId, Peer>;

pub async fn run(hub: Arc<Hub>) {
    let seat = hub.seated();
    let mut has_warned = false;
    loop {
        hub.until(|| {
            if !has_warned && hub.settings.seeds.is_empty() && seat.settled_voters().len() > 1 {
                has_warned = true;
                warn!("list all controllers in controller.quorum.voters and set node.id, or this node cannot rejoin if it loses its folder");
            }
            next_change(&hub).is_some()
        })
        .await;
        let regrouping = seat.regrouping.lock().await;
        let Some((change, news)) = next_change(&hub) else { continue };
        let changed = seat.raft.change_membership(change, true).await;
        drop(regrouping);
        match changed {
            Ok(_) => info!("{news}"),
            Err(_) => tokio::time::sleep(RETRY_AFTER).await,
        }
    }
}

fn is_member(members: &[MemberV1], status: &StatusV1) -> bool {
    let same = |member: &MemberV1| {
        status
            .controller
            .as_ref()
            .is_some_and(|it| (it.raft_id, &it.endpoint) == (member.raft_id, &member.endpoint))
    };
    members.iter().any(same)
}

/// The member that has the caller's node id, and has been seen to run since the caller first called.
pub fn namesake(hub: &Hub, caller: &StatusV1) -> Option<EndpointV1> {
    caller.controller.as_ref()?;
    if caller.node_id == hub.node_id {
        // A copy of a sole voter's folder leads too, and must not end the original.
        return hub.endpoint.clone().filter(|_| is_member(&hub.seated().members(), &hub.status()));
    }
    let members = Some(hub.seat.get()?.members()).filter(|members| !is_member(members, caller))?;
    let contacts = hub.contacts();
    let first_at_ms = contacts.callers.get(&caller.run)?.first_at_ms;
    if is_a_brokers_id(&contacts, caller.node_id, first_at_ms + 1) {
        return Some(hub.image().brokers.get(&caller.node_id)?.endpoints.first()?.clone().into());
    }
    let mut others =
        contacts.answering().filter(|it| it.status.run != caller.run && it.asked_at_ms > first_at_ms);
    others
        .find(|it| it.status.node_id == caller.node_id && is_member(&members, it.status))?
        .controller
        .endpoint
        .clone()
}

/// Whether a broker that is no controller has called under this id.
fn is_a_brokers_id(contacts: &Contacts, node_id: i32, since_ms: u64) -> bool {
    let mut statuses = contacts.callers_since(since_ms).map(|caller| &caller.status);
    statuses.any(|it| it.node_id == node_id && it.controller.is_none() && contacts.is_ours(it))
}

fn peer(node_id: i32, endpoint: &Option<EndpointV1>) -> Peer {
    Peer { node_id, endpoints: endpoint.iter().cloned().map(Into::into).collect() }
}

fn next_change(hub: &Hub) -> Option<(Change, String)> {
    let (seat, contacts, now_ms) = (hub.seated(), hub.contacts(), hub.now_ms());
    if !seat.leads(&contacts) {
        return None;
    }
    if let [_, goal] =
        &seat.inspect(|raft| raft.membership_config.membership().get_joint_config().clone())[..]
    {
        return Some((Change::ReplaceAllVoters(goal.clone()), "finished a change of the voters".into()));
    }
    let members = seat.members();
    let stored = members.iter().find(|it| it.raft_id == hub.raft_id).and_then(|it| it.endpoint.as_ref());
    // If this folder is a copy, the original answers at the stored address and says so.
    let is_free =
        |at| contacts.is_tried(&at) && contacts.answer_at(&at).is_none_or(|it| it.namesake.is_none());
    let is_tried = stored.map(address_of).is_none_or(is_free);
    if hub.endpoint.is_some() && stored != hub.endpoint.as_ref() && is_tried {
        let own = BTreeMap::from([(hub.raft_id, peer(hub.node_id, &hub.endpoint))]);
        return Some((Change::SetNodes(own), "stored this controller's address".into()));
    }
    let since_ms = now_ms - LEARNER_KEPT * hub.settings.silence_ms;
    let has_called = |id| {
        contacts
            .callers_since(since_ms)
            .any(|it| it.status.controller.as_ref().is_some_and(|it| it.raft_id == id))
    };
    let is_gone = |it: &&MemberV1| {
        !it.votes
            && it.raft_id != hub.raft_id
            && contacts.find(it.raft_id).is_none()
            && !has_called(it.raft_id)
    };
    if let Some(gone) = members.iter().find(is_gone) {
        return Some((
            Change::RemoveNodes([gone.raft_id].into()),
            format!("forgot a stopped run of controller {}", gone.node_id),
        ));
    }
    contacts.answering().find_map(|it| admit(hub, &contacts, &members, it, now_ms))
}

/// The next step on a running controller's way to a vote.
fn admit(
    hub: &Hub,
    contacts: &Contacts,
    members: &[MemberV1],
    it: Answering<'_>,
    now_ms: u64,
) -> Option<(Change, String)> {
    let (node_id, raft_id, run) = (it.status.node_id, it.controller.raft_id, it.status.run);
    let endpoint = &it.controller.endpoint;
    let mut namesakes =
        contacts.answering().filter(|other| other.status.node_id == node_id && other.status.run != run);
    if node_id == hub.node_id || namesakes.any(|other| is_member(members, other.status)) {
        return None;
    }
    if !is_member(members, it.status) {
        // Its broker would be refused, and leave the quorum with a dead voter.
        if is_a_brokers_id(contacts, node_id, now_ms - hub.settings.session_timeout_ms) {
            return None;
        }
        // One at another address may be a duplicate, whose original has missed a ping.
        let is_elsewhere =
            members.iter().any(|member| member.node_id == node_id && member.endpoint != *endpoint);
        let has_waited = now_ms >= contacts.callers.get(&run)?.first_at_ms + hub.settings.silence_ms;
        let change = Change::SetNodes([(raft_id, peer(node_id, endpoint))].into());
        return (has_waited || !is_elsewhere)
            .then(|| (change, format!("controller {node_id} is at {}", it.address)));
    }
    let is_learner = members.iter().any(|member| member.raft_id == raft_id && !member.votes);
    let has_caught_up = hub.seated().inspect(|raft| {
        let matched = raft.replication.as_ref()?.get(&raft_id).copied()??;
        Some(Some(matched.index + MAX_LAG_ENTRIES) >= raft.last_log_index)
    });
    if !is_learner
        || has_caught_up != Some(true)
        || contacts.removed.contains(&run)
        || it.controller.stands_aside
    {
        return None;
    }
    let (former, others): (Vec<_>, Vec<_>) =
        members.iter().filter(|it| it.votes).partition(|it| it.node_id == node_id);
    let voters = others.iter().map(|it| it.raft_id).chain([raft_id]).collect();
    let how = if former.is_empty() { "" } else { ", in place of its former self" };
    Some((Change::ReplaceAllVoters(voters), format!("controller {node_id} is now a voter{how}")))
}

pub async fn remove_voter(hub: &Hub, request: RemoveVoterV1) -> Result<Result<(), Refusal>, ErrorCode> {
    let RemoveVoterV1 { node_id, raft_id } = request;
    let seat = hub.seat.get().filter(|_| hub.leads()).ok_or(ErrorCode::NotController)?;
    let _regrouping = seat.regrouping.lock().await;
    let voters: Vec<_> = seat.members().into_iter().filter(|member| member.votes).collect();
    if !voters.iter().any(|it| (it.node_id, it.raft_id) == (node_id, raft_id)) {
        let message =
            format!("Node {node_id} is not a voter with that directory id. Describe the quorum to see them.");
        return Ok(Err(Refusal::new(ErrorCode::VoterNotFound, message)));
    }
    let rest: BTreeSet<_> = voters.iter().map(|it| it.raft_id).filter(|&id| id != raft_id).collect();
    let running = rest.iter().filter(|&&id| id == hub.raft_id || hub.contacts().find(id).is_some()).count();
    if running * 2 <= rest.len() {
        let message = format!(
            "Without node {node_id}, no majority of the voters would be running. Start or add one first."
        );
        return Ok(Err(Refusal::new(ErrorCode::InvalidRequest, message)));
    }
    if raft_id == hub.raft_id {
        seat.hand_over(hub).await;
        return Err(ErrorCode::NotController);
    }
    {
        let mut contacts = hub.contacts();
        let run = contacts.find(raft_id).map(|it| it.status.run);
        contacts.removed.extend(run);
    }
    hub.hurry.send_replace(());
    seat.raft.change_membership(rest, true).await.map_err(|_| ErrorCode::NotController)?;
    info!("controller {node_id} is no longer a voter");
    Ok(Ok(()))
}

pub fn describe(hub: &Hub) -> Result<QuorumV1, ErrorCode> {
    let seat = hub.seat.get().filter(|_| hub.leads()).ok_or(ErrorCode::NotController)?;
    let (position, now_ms, wall_ms) = (hub.image().position, hub.now_ms(), millrace_runtime::now_ms());
    let contacts = hub.contacts();
    let callers = contacts.callers.values().filter(|caller| contacts.is_ours(&caller.status));
    let brokers: BTreeSet<_> =
        callers.clone().filter(|it| it.status.controller.is_none()).map(|it| it.status.node_id).collect();
    let brokers =
        brokers.into_iter().map(|node_id| MemberV1 { raft_id: 0, node_id, votes: false, endpoint: None });
    let progress = |member: MemberV1| {
        if member.raft_id == hub.raft_id {
            return ProgressV1 {
                member,
                position: position as i64,
                heard_at_ms: wall_ms,
                caught_up_at_ms: wall_ms,
            };
        }
        let ids = |status: &StatusV1| (status.node_id, status.controller.as_ref().map_or(0, |it| it.raft_id));
        let runs = callers.clone().filter(|it| ids(&it.status) == (member.node_id, member.raft_id));
        let caller = runs.max_by_key(|it| it.last_at_ms);
        let wall =
            |at_ms: Option<u64>| at_ms.map_or(-1, |at_ms| wall_ms - now_ms.saturating_sub(at_ms) as i64);
        ProgressV1 {
            member,
            position: caller.map_or(-1, |it| it.status.position.min(position) as i64),
            heard_at_ms: wall(caller.map(|it| it.last_at_ms)),
            caught_up_at_ms: wall(caller.and_then(|it| it.caught_up_at_ms)),
        }
    };
    let mut nodes: Vec<_> = seat.members().into_iter().chain(brokers).map(progress).collect();
    nodes.sort_by_key(|it| it.member.node_id);
    Ok(QuorumV1 { leader_id: hub.node_id, term: seat.inspect(|raft| raft.current_term), position, nodes })
}
