//! What this node has last heard from the others. Every node pings every controller that it knows of.

use std::collections::{BTreeMap, BTreeSet};

use millrace_state::metadata::records::EndpointV1;

use super::protocol::commands::HeartbeatV1;
use super::protocol::messages::{ControllerV1, StatusV1};
use super::raft::RaftId;
use crate::config::Address;

const MAX_CALLERS: usize = 4096;
const CALLER_KEPT_MS: u64 = 300_000;

pub type Run = [u8; 16];

/// An address that this node pings.
#[derive(Default)]
pub struct Contact {
    /// The answer to the last ping, unless that failed.
    pub answer: Option<StatusV1>,
    /// Why it failed. With neither this nor an answer, the first ping is under way.
    pub trouble: Option<String>,
    pub asked_at_ms: u64,
}

/// A process that pings this controller.
pub struct Caller {
    pub status: StatusV1,
    pub first_at_ms: u64,
    pub last_at_ms: u64,
    /// When it last had all that this controller had applied.
    pub caught_up_at_ms: Option<u64>,
}

/// A controller of this cluster that answers.
#[derive(Clone, Copy)]
pub struct Answering<'a> {
    pub address: &'a Address,
    pub asked_at_ms: u64,
    pub status: &'a StatusV1,
    pub controller: &'a ControllerV1,
}

#[derive(Default)]
pub struct Contacts {
    pub own_run: Run,
    /// `None` until a new node has joined.
    pub cluster_id: Option<[u8; 16]>,
    pub pinged: BTreeMap<Address, Contact>,
    pub callers: BTreeMap<Run, Caller>,
    /// The controllers that lost their vote on request, until they stop. All controllers pass this on.
    pub removed: BTreeSet<Run>,
}

pub fn address_of(endpoint: &EndpointV1) -> Address {
    Address { host: endpoint.host.clone(), port: endpoint.port }
}

impl Contacts {
    pub fn is_ours(&self, status: &StatusV1) -> bool {
        self.cluster_id.is_some() && status.cluster_id == self.cluster_id
    }

    pub fn is_foreign(&self, status: &StatusV1) -> bool {
        self.cluster_id.zip(status.cluster_id).is_some_and(|(ours, theirs)| ours != theirs)
    }

    pub fn answer_at(&self, address: &Address) -> Option<&StatusV1> {
        self.pinged.get(address)?.answer.as_ref()
    }

    pub fn is_tried(&self, address: &Address) -> bool {
        self.pinged.get(address).is_some_and(|it| it.answer.is_some() || it.trouble.is_some())
    }

    /// Without this node.
    pub fn answering(&self) -> impl Iterator<Item = Answering<'_>> + Clone {
        self.pinged.iter().filter_map(|(address, contact)| {
            let status = contact.answer.as_ref().filter(|it| self.is_ours(it) && it.run != self.own_run)?;
            Some(Answering {
                address,
                asked_at_ms: contact.asked_at_ms,
                status,
                controller: status.controller.as_ref()?,
            })
        })
    }

    pub fn find(&self, raft_id: RaftId) -> Option<Answering<'_>> {
        self.answering().find(|it| it.controller.raft_id == raft_id)
    }

    pub fn leader(&self) -> Option<Answering<'_>> {
        self.answering().filter(|it| it.controller.leads).max_by_key(|it| it.controller.term)
    }

    pub fn callers_since(&self, since_ms: u64) -> impl Iterator<Item = &Caller> {
        self.callers.values().filter(move |caller| caller.last_at_ms >= since_ms)
    }

    /// Returns the caller's previous status.
    pub fn hear(&mut self, status: StatusV1, own_position: u64, now_ms: u64) -> Option<StatusV1> {
        let (run, caught_up_at_ms) = (status.run, (status.position >= own_position).then_some(now_ms));
        self.learn_removals(&status);
        if let Some(caller) = self.callers.get_mut(&run) {
            caller.last_at_ms = now_ms;
            caller.caught_up_at_ms = caught_up_at_ms.or(caller.caught_up_at_ms);
            return Some(std::mem::replace(&mut caller.status, status));
        }
        self.callers.retain(|_, caller| now_ms < caller.last_at_ms + CALLER_KEPT_MS);
        if self.callers.len() >= MAX_CALLERS
            && let Some((&oldest, _)) = self.callers.iter().min_by_key(|(_, caller)| caller.last_at_ms)
        {
            self.callers.remove(&oldest);
        }
        self.removed.retain(|run| *run == self.own_run || self.callers.contains_key(run));
        self.callers.insert(run, Caller { status, first_at_ms: now_ms, last_at_ms: now_ms, caught_up_at_ms });
        None
    }

    fn learn_removals(&mut self, status: &StatusV1) {
        let Some(controller) = status.controller.as_ref().filter(|_| self.is_ours(status)) else { return };
        let known =
            controller.removed.iter().filter(|&run| *run == self.own_run || self.callers.contains_key(run));
        self.removed.extend(known);
    }

    /// Each heartbeat is given out once.
    pub fn take_heartbeats(&mut self, since_ms: u64) -> Vec<HeartbeatV1> {
        let ours = self.callers.values_mut().filter(|caller| caller.status.cluster_id == self.cluster_id);
        ours.filter_map(|caller| caller.status.heartbeat.take().filter(|_| caller.last_at_ms >= since_ms))
            .collect()
    }

    /// For a message on why this node waits.
    pub fn describe(&self) -> String {
        let line = |(address, contact): (&Address, &Contact)| {
            let state = match (&contact.answer, &contact.trouble) {
                (Some(status), _) if status.run == self.own_run => return None,
                (Some(status), _) if self.is_foreign(status) => "belongs to another cluster".into(),
                (Some(status), _) if status.cluster_id.is_none() => "has an empty folder".into(),
                (Some(status), _) if status.controller.as_ref().is_some_and(|it| it.leads) => {
                    "is active".into()
                }
                (Some(_), _) => "runs, and is not active".into(),
                (None, Some(trouble)) => format!("cannot be reached: {trouble}"),
                (None, None) => "has not answered yet".into(),
            };
            Some(format!("{address} {state}"))
        };
        self.pinged.iter().filter_map(line).collect::<Vec<_>>().join("; ")
    }
}
