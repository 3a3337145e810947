//! Which cluster a starting node belongs to, and when a new one is founded.
//!
//! Only all of the controllers that a file names, all empty, found a cluster. Any fewer might be the
//! wiped part of a quorum whose rest is down.

use millrace_state::metadata::NodeId;
use millrace_wire::Id128;

use super::ControlError;
use super::contacts::{Caller, Contacts};
use super::hub::Hub;
use super::protocol::messages::StatusV1;

pub enum Way {
    /// With this many voters.
    Found(usize),
    Join(Id128),
}

/// The ids of the controllers in this one's file, if nothing here speaks against their founding a cluster.
pub fn founders(hub: &Hub, contacts: &Contacts) -> Vec<NodeId> {
    let blank = |seed| contacts.answer_at(seed).filter(|it| it.cluster_id.is_none()).map(|it| it.node_id);
    let ids: Option<Vec<_>> = hub.settings.seeds.iter().map(blank).collect();
    let mut ids = ids.filter(|_| witness(hub, contacts).is_none()).unwrap_or_default();
    ids.sort_unstable();
    ids
}

/// A running node that remembers a cluster.
fn witness<'a>(hub: &Hub, contacts: &'a Contacts) -> Option<&'a Caller> {
    let since_ms = hub.now_ms() - 2 * hub.settings.silence_ms;
    contacts.callers_since(since_ms).find(|caller| caller.status.cluster_id.is_some())
}

/// For a node whose folders hold nothing.
pub async fn find_way(hub: &Hub) -> Result<Way, ControlError> {
    if hub.settings.seeds.is_empty() {
        return Ok(Way::Found(1));
    }
    let why = || match witness(hub, &hub.contacts()) {
        Some(caller) => format!("to join the cluster that node {} belongs to", caller.status.node_id),
        None if hub.settings.roles.controller => format!(
            "to join an active controller, or for all of {} to start empty and with that same list",
            hub.settings.seeds_key
        ),
        None => "for an active controller".to_owned(),
    };
    hub.explaining(why, hub.wait_for(|| way(hub))).await
}

fn way(hub: &Hub) -> Option<Result<Way, ControlError>> {
    let contacts = hub.contacts();
    let seeds = hub.settings.seeds.iter().filter_map(|seed| Some((seed, contacts.answer_at(seed)?)));
    // One that is not active itself leads to the one that is.
    let is_alive = |status: &StatusV1| status.controller.as_ref().is_some_and(|it| it.hears_leader);
    if let Some(cluster_id) = seeds.clone().find_map(|(_, it)| it.cluster_id.filter(|_| is_alive(it))) {
        return Some(Ok(Way::Join(Id128(cluster_id))));
    }
    if !seeds.clone().any(|(_, it)| it.run == hub.run.0) {
        return None;
    }
    let is_twin = |it: &StatusV1| it.node_id == hub.node_id && it.run != hub.run.0;
    if let Some((address, _)) = seeds.clone().find(|(_, it)| is_twin(it)) {
        return Some(Err(ControlError::DuplicateId { id: hub.node_id, at: address.to_string() }));
    }
    let ids = founders(hub, &contacts);
    let all_agree = seeds.clone().all(|(_, it)| it.controller.as_ref().is_some_and(|it| it.founders == ids));
    // The nodes of an earlier cluster get time to ping a controller that has lost its folder.
    let may_found = ids.first() == Some(&hub.node_id) && all_agree && !hub.is_young();
    let mut distinct = ids;
    distinct.dedup();
    may_found.then_some(Ok(Way::Found(distinct.len())))
}

/// Whether each controller in the file has been tried.
pub fn has_tried_all(hub: &Hub) -> bool {
    let contacts = hub.contacts();
    hub.settings.seeds.iter().all(|seed| contacts.is_tried(seed))
}

/// The cluster of the controllers in the file, if this node's data is outvoted by theirs.
pub fn rival_cluster(hub: &Hub) -> Option<(Id128, String)> {
    let is_sole_voter = hub.seat.get().is_some_and(|seat| seat.is_sole_voter());
    let contacts = hub.contacts();
    let seeds = hub.settings.seeds.iter().filter_map(|seed| Some((seed, contacts.answer_at(seed)?)));
    let ours =
        seeds.clone().filter(|(_, it)| contacts.is_ours(it) && !(is_sole_voter && it.run == hub.run.0));
    let mut foreign = seeds.clone().filter(|(_, it)| contacts.is_foreign(it));
    let is_outvoted = foreign.clone().count() > ours.count();
    let (address, status) = foreign.next().filter(|_| is_outvoted)?;
    Some((Id128(status.cluster_id?), address.to_string()))
}

/// A node whose file names no other controller founds at once. If it had been wiped, its peers now say so.
pub fn check_not_forgotten(hub: &Hub, foreign: &StatusV1) {
    let members = foreign.controller.iter().flat_map(|it| &it.members);
    let mut former = members.filter(|it| it.node_id == hub.node_id && it.endpoint == hub.endpoint);
    if hub.seat.get().is_some_and(|seat| seat.is_newly_founded) && former.next().is_some() {
        let cluster = Id128(foreign.cluster_id.unwrap_or_default());
        hub.fail(ControlError::Forgotten { peer: foreign.node_id, cluster });
    }
}
