//! Pings: they carry brokers' heartbeats, find the active controller, and tell the living from the dead.
//!
//! A ping is answered from memory, so no disk and no large command delays it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use millrace_state::metadata::stored::Stored;
use millrace_wire::Id128;
use tokio::task::AbortHandle;
use tracing::{info, warn};

use super::contacts::{Contact, address_of};
use super::hub::Hub;
use super::protocol::messages::StatusV1;
use super::protocol::{Dialer, LinkError, sealed};
use super::{ControlError, founding, membership};
use crate::config::Address;

/// While no controller is active, this many pings follow each other quickly.
const QUICK_PINGS: u32 = 100;
const QUICK_INTERVAL: Duration = Duration::from_millis(50);
const PINGS_PER_TIMEOUT: u64 = 4;
const MAX_TARGETS: usize = 64;

/// Keeps one task for each controller that this node knows of.
pub async fn ping_all(hub: Arc<Hub>) {
    let mut tasks: BTreeMap<Address, AbortHandle> = BTreeMap::new();
    let mut active = None;
    let mut changed = hub.changed.subscribe();
    loop {
        let wanted = targets(&hub);
        for (address, task) in tasks.extract_if(.., |address, _| !wanted.contains(address)) {
            task.abort();
            hub.contacts().pinged.remove(&address);
        }
        for address in wanted {
            tasks.entry(address).or_insert_with_key(|address| {
                hub.contacts().pinged.insert(address.clone(), Contact::default());
                tokio::spawn(ping(hub.clone(), address.clone())).abort_handle()
            });
        }
        let now_active =
            if hub.leads() { Some(hub.node_id) } else { hub.contacts().leader().map(|it| it.status.node_id) };
        match now_active {
            _ if now_active == active || tasks.is_empty() => {}
            Some(id) => info!("node {id} is the active controller"),
            None if hub.seat.get().is_some_and(|seat| seat.stands_aside()) => {}
            None => {
                warn!("no controller is active: until one is, leaders, topics and settings cannot change")
            }
        }
        active = now_active;
        let _ = changed.changed().await;
    }
}

fn targets(hub: &Hub) -> BTreeSet<Address> {
    let members = hub.seat.get().map(|seat| seat.members()).unwrap_or_default();
    let since_ms = hub.now_ms() - 5 * hub.settings.silence_ms;
    let contacts = hub.contacts();
    let told = contacts.answering().flat_map(|it| &it.controller.members);
    let callers = contacts.callers_since(since_ms).filter(|caller| contacts.is_ours(&caller.status));
    let endpoints = members.iter().chain(told).map(|member| &member.endpoint);
    let endpoints =
        endpoints.chain(callers.filter_map(|caller| Some(&caller.status.controller.as_ref()?.endpoint)));
    // A seed may be another name for a member's address.
    let seeds = hub.settings.seeds.iter().filter_map(|seed| contacts.answer_at(seed)?.controller.as_ref());
    let covered: Vec<_> = seeds.map(|it| &it.endpoint).chain([&hub.endpoint]).collect();
    let others = endpoints.filter(|it| !covered.contains(it)).flatten().map(address_of);
    let mut wanted: BTreeSet<_> = others.collect();
    if contacts.answering().next().is_none() && hub.seat.get().is_none() {
        wanted.extend(contacts.pinged.keys().cloned());
    }
    wanted.into_iter().take(MAX_TARGETS).chain(hub.settings.seeds.iter().cloned()).collect()
}

async fn ping(hub: Arc<Hub>, address: Address) {
    let mut dialer = Dialer::default();
    let mut hurry = hub.hurry.subscribe();
    let mut quick_pings = QUICK_PINGS;
    let mut shortest_timeout_ms = hub.settings.silence_ms;
    loop {
        let (asked_at, asked_at_ms) = (Instant::now(), hub.now_ms());
        let is_stalled = hub.is_stalled.load(Ordering::Relaxed);
        let answer = dialer.call(&hub.security, &address, &sealed(&hub.status()), hub.silence()).await;
        let answer = answer.and_then(|frame| Ok(StatusV1::open(&frame)?.0));
        let is_self =
            answer.as_ref().is_ok_and(|status| status.run == hub.run.0 && status.cluster_id.is_some());
        if let Ok(StatusV1 { controller: Some(controller), .. }) = &answer {
            shortest_timeout_ms = controller.session_timeout_ms.max(100).min(hub.settings.silence_ms);
        }
        let assuring = answer.as_ref().ok().filter(|_| !is_stalled).cloned();
        note(&hub, &address, asked_at_ms, answer);
        if let Some(status) = assuring {
            hub.reassure(asked_at, &status);
        }
        if is_self {
            return;
        }
        quick_pings = if hub.active().is_some() { QUICK_PINGS + 1 } else { quick_pings.saturating_sub(1) };
        let usual = hub
            .settings
            .heartbeat_interval
            .min(Duration::from_millis(shortest_timeout_ms / PINGS_PER_TIMEOUT));
        let pause = if (1..=QUICK_PINGS).contains(&quick_pings) { QUICK_INTERVAL.min(usual) } else { usual };
        let _ = tokio::time::timeout(pause, hurry.changed()).await;
    }
}

fn note(hub: &Hub, address: &Address, asked_at_ms: u64, answer: Result<StatusV1, LinkError>) {
    let mut contacts = hub.contacts();
    let before = contacts.pinged.remove(address).unwrap_or_default();
    let is_new_run =
        |status: &StatusV1| before.answer.as_ref().is_none_or(|it| it.cluster_id != status.cluster_id);
    match &answer {
        Ok(StatusV1 { namesake: Some(endpoint), .. }) => {
            hub.fail(ControlError::DuplicateId { id: hub.node_id, at: address_of(endpoint).to_string() });
        }
        Ok(status) if contacts.is_foreign(status) && is_new_run(status) => warn!(
            "the controller at {address} belongs to another cluster, and is ignored. If it has lost its folder, \
             see \"Lost controllers\" in docs/cluster.md"
        ),
        Err(cause) if before.answer.is_some() => {
            info!("lost contact with the controller at {address}: {cause}")
        }
        Err(cause @ (LinkError::Version { .. } | LinkError::Insecure(_)))
            if before.trouble != Some(cause.to_string()) =>
        {
            warn!("cannot use the controller at {address}: {cause}");
        }
        _ => {}
    }
    let trouble = answer.as_ref().err().map(LinkError::to_string);
    contacts.pinged.insert(address.clone(), Contact { answer: answer.ok(), trouble, asked_at_ms });
    drop(contacts);
    hub.changed.send_replace(());
}

/// A controller's answer to a ping.
pub fn answer(hub: &Hub, theirs: StatusV1) -> StatusV1 {
    let mut own = hub.status();
    if theirs.run == own.run {
        return own;
    }
    let role = |status: &StatusV1| {
        status.controller.as_ref().map(|it| (status.cluster_id, it.leads, it.hears_leader))
    };
    let (before, is_foreign) = {
        let mut contacts = hub.contacts();
        (contacts.hear(theirs.clone(), own.position, hub.now_ms()), contacts.is_foreign(&theirs))
    };
    if is_foreign && before.is_none() {
        let cluster = Id128(theirs.cluster_id.unwrap_or_default());
        warn!("ignoring node {}, which belongs to another cluster, {cluster}", theirs.node_id);
    }
    if is_foreign {
        founding::check_not_forgotten(hub, &theirs);
    } else if before.as_ref().and_then(role) != role(&theirs) {
        hub.hurry.send_replace(());
        hub.changed.send_replace(());
    }
    if own.controller.as_ref().is_some_and(|it| it.leads) && !is_foreign {
        own.namesake = membership::namesake(hub, &theirs);
    }
    own
}
