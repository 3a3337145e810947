//! A client of either protocol, with one request under way at a time.
//!
//! Like a real one, it reads its partitions only while it knows that the coordinator counts it as a member: until
//! a session timeout after it sent the last request that found nothing amiss.

use fastrand::Rng;
use kafka_protocol::messages::{ConsumerGroupHeartbeatResponse, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_wire::ErrorCode;

use super::Flaw;
use super::leader::assign;
use super::server::{Request, Response};
use crate::group::tests::requests::{SESSION_MS, Seat, assignment_in};
use crate::group::tests::{Slots, decode_assignment};

const HEARTBEAT_MS: i64 = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Eager,
    Cooperative,
    Consumer,
}

#[derive(Debug)]
enum Step {
    Join,
    Sync(Vec<(StrBytes, Slots)>),
    Heartbeat,
}

#[derive(Debug)]
pub struct Member {
    pub kind: Kind,
    pub seat: Seat,
    pub topics: Vec<u8>,
    pub by_pattern: bool,
    pub assignor: Option<&'static str>,
    pub flaw: Option<Flaw>,
    pub owned: Slots,
    /// The part of `owned` that it has been told to give up.
    revoking: Slots,
    /// What it last told the coordinator that it owns, unless a request may have been lost since.
    reported: Option<Slots>,
    step: Step,
    has_new_topics: bool,
    is_leader: bool,
    /// The topic sizes for which this leader has given out every partition.
    assigned_for: Option<Vec<i32>>,
    lease_end_ms: i64,
    next_heartbeat_ms: i64,
    /// When the request that is under way was sent.
    sent_ms: Option<i64>,
    /// Until then it does nothing, as in a long pause for garbage collection.
    pub frozen_until_ms: i64,
    /// Until then only its heartbeats go on, as when the application is slow to poll.
    pub busy_until_ms: i64,
    pub is_gone: bool,
}

impl Member {
    pub fn new(kind: Kind, index: usize, instance: Option<StrBytes>, topics: Vec<u8>) -> Self {
        let id = if kind == Kind::Consumer { format!("member-{index}") } else { String::new() };
        Self {
            kind,
            seat: Seat { instance, ..Seat::named(&id) },
            topics,
            by_pattern: false,
            assignor: None,
            flaw: None,
            owned: Slots::new(),
            revoking: Slots::new(),
            reported: None,
            step: Step::Join,
            has_new_topics: false,
            is_leader: false,
            assigned_for: None,
            lease_end_ms: 0,
            next_heartbeat_ms: 0,
            sent_ms: None,
            frozen_until_ms: 0,
            busy_until_ms: 0,
            is_gone: false,
        }
    }

    pub fn is_reading(&self, now_ms: i64) -> bool {
        !self.is_gone && now_ms < self.lease_end_ms
    }

    pub fn is_at_rest(&self) -> bool {
        matches!(self.step, Step::Heartbeat) && self.revoking.is_empty()
    }

    pub fn resubscribe(&mut self, topics: Vec<u8>) {
        self.topics = topics;
        self.reported = None;
        self.has_new_topics = self.kind != Kind::Consumer;
    }

    /// The last request of a member that closes in good order.
    pub fn farewell(&self) -> Option<Request> {
        match (self.kind, self.seat.instance.is_some()) {
            _ if self.sent_ms.is_some() => None,
            (Kind::Consumer, is_static) => {
                Some(Request::Beat(self.seat.at(if is_static { -2 } else { -1 }).beat()))
            }
            (_, is_static) => (!is_static).then(|| Request::Leave(self.seat.leave())),
        }
    }

    fn lose_partitions(&mut self) {
        (self.owned, self.revoking, self.reported) = (Slots::new(), Slots::new(), None);
        self.step = Step::Join;
    }

    pub fn act(&mut self, now_ms: i64, sizes: &[i32], rng: &mut Rng) -> Option<Request> {
        if self.is_gone || now_ms < self.frozen_until_ms || self.sent_ms.is_some() {
            return None;
        }
        let is_busy = now_ms < self.busy_until_ms;
        if !is_busy {
            self.poll(now_ms, sizes, rng);
        }
        let is_reading = self.is_reading(now_ms);
        let request = match &mut self.step {
            Step::Sync(assignments) if !is_busy => Request::Sync(self.seat.sync(std::mem::take(assignments))),
            Step::Sync(_) => return None,
            _ if !is_busy && is_reading && !self.owned.is_empty() && rng.u8(..8) == 0 => {
                Request::Commit(self.seat.commit(*rng.choice(&self.owned)?, now_ms))
            }
            Step::Join if self.kind == Kind::Consumer => self.beat(),
            Step::Join if !is_busy && self.revoking.is_empty() => self.join(),
            _ if now_ms < self.next_heartbeat_ms => return None,
            _ if self.kind == Kind::Consumer => self.beat(),
            _ => Request::Heartbeat(self.seat.heartbeat()),
        };
        if !matches!(request, Request::Commit(_)) {
            self.next_heartbeat_ms = now_ms + HEARTBEAT_MS;
        }
        self.sent_ms = Some(now_ms);
        Some(request)
    }

    fn poll(&mut self, now_ms: i64, sizes: &[i32], rng: &mut Rng) {
        if !self.is_reading(now_ms) && !self.owned.is_empty() {
            self.lose_partitions();
        }
        if !self.revoking.is_empty() && rng.u8(..10) == 0 {
            self.owned = &self.owned - &std::mem::take(&mut self.revoking);
        }
        let must_reassign = self.is_leader && self.assigned_for.as_deref() != Some(sizes);
        if self.is_at_rest() && (must_reassign || self.has_new_topics) {
            self.step = Step::Join;
        }
    }

    fn join(&mut self) -> Request {
        self.has_new_topics = false;
        if self.kind == Kind::Eager {
            self.owned.clear();
        }
        Request::Join(self.seat.join(&self.topics, &self.owned))
    }

    fn beat(&mut self) -> Request {
        if matches!(self.step, Step::Join) {
            (self.seat.epoch, self.reported) = (0, None);
        }
        let is_hasty = self.flaw == Some(Flaw::ConfirmsBeforeRevoking);
        let owned = if is_hasty { &self.owned - &self.revoking } else { self.owned.clone() };
        Request::Beat(match self.reported.replace(owned.clone()) {
            Some(reported) if reported == owned => self.seat.beat(),
            Some(_) => self.seat.report(&owned),
            None if self.by_pattern => {
                let digits: String = self.topics.iter().map(u8::to_string).collect();
                self.seat
                    .subscribe(&[], &owned)
                    .with_subscribed_topic_regex(Some(format!("t[{digits}]").into()))
            }
            None => {
                self.seat.subscribe(&self.topics, &owned).with_server_assignor(self.assignor.map(Into::into))
            }
        })
    }

    pub fn hear(&mut self, response: Response, sizes: &[i32]) {
        let Some(sent_ms) = self.sent_ms.take().filter(|_| !self.is_gone) else { return };
        let lease_end_ms = sent_ms + i64::from(SESSION_MS);
        match response {
            Response::Join(response) => self.hear_join(&response, sizes),
            Response::Sync(response) if response.error_code == 0 => {
                self.lease_end_ms = lease_end_ms;
                self.take(decode_assignment(&response.assignment));
                if matches!(self.step, Step::Sync(_)) && self.revoking.is_empty() {
                    self.step = Step::Heartbeat;
                } else {
                    self.step = Step::Join;
                }
            }
            Response::Sync(response) => self.hear_classic_error(response.error_code),
            Response::Heartbeat(0) if self.is_at_rest() => self.lease_end_ms = lease_end_ms,
            Response::Heartbeat(0) | Response::Committed(..) | Response::Other => {}
            Response::Heartbeat(code) => self.hear_classic_error(code),
            Response::Beat(response) => self.hear_beat(&response, lease_end_ms),
            Response::Lost if matches!(self.step, Step::Sync(_)) => self.step = Step::Join,
            Response::Lost => self.reported = None,
        }
    }

    fn take(&mut self, assignment: Slots) {
        self.revoking = &self.owned - &assignment;
        self.owned.extend(assignment);
    }

    fn hear_join(&mut self, response: &JoinGroupResponse, sizes: &[i32]) {
        if response.error_code == ErrorCode::MemberIdRequired.code() {
            self.seat.id = response.member_id.clone();
            return;
        } else if response.error_code != 0 {
            return self.hear_classic_error(response.error_code);
        }
        (self.seat.id, self.seat.epoch) = (response.member_id.clone(), response.generation_id);
        self.is_leader = response.leader == response.member_id;
        let members = if response.skip_assignment { &[][..] } else { &response.members };
        let (assignments, is_complete) = assign(members, sizes);
        self.assigned_for = (is_complete && !members.is_empty()).then(|| sizes.to_vec());
        self.step = Step::Sync(assignments);
    }

    fn hear_classic_error(&mut self, code: i16) {
        match ErrorCode::try_from_code(code) {
            Some(ErrorCode::RebalanceInProgress) => self.step = Step::Join,
            Some(ErrorCode::IllegalGeneration) => self.lose_partitions(),
            // A reload can bring back this member's own earlier id, which fences the one that it has.
            Some(ErrorCode::UnknownMemberId | ErrorCode::FencedInstanceId) => {
                self.seat.id = StrBytes::default();
                self.lose_partitions();
            }
            other => panic!("a classic member can't go on after {other:?}"),
        }
    }

    fn hear_beat(&mut self, response: &ConsumerGroupHeartbeatResponse, lease_end_ms: i64) {
        use ErrorCode::*;
        match ErrorCode::try_from_code(response.error_code) {
            None => {
                (self.seat.epoch, self.step) = (response.member_epoch, Step::Heartbeat);
                assignment_in(response).into_iter().for_each(|assignment| self.take(assignment));
                if self.revoking.is_empty() {
                    self.lease_end_ms = lease_end_ms;
                }
            }
            Some(FencedMemberEpoch | UnknownMemberId | UnreleasedInstanceId | GroupIdNotFound) => {
                self.lose_partitions();
            }
            other => panic!("a member can't go on after {other:?}: {:?}", response.error_message),
        }
    }
}
