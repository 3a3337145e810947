//! The coordinator with its log, which commits late, loses its tail in a crash, and is compacted.

use std::collections::{BTreeMap, HashMap, VecDeque};

use fastrand::Rng;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, OffsetCommitRequest, SyncGroupRequest, SyncGroupResponse,
};

use super::{Flaw, Violation};
use crate::group::env::error_code;
use crate::group::records::EncodedRecord;
use crate::group::tests::requests::{SESSION_MS, committed_offsets};
use crate::group::tests::{GROUP, Slot, caller, image, topic_number};
use crate::group::{Coordinator, GroupConfig, Loader, Reply, Ticket, Time, TopicChanges};

pub enum Request {
    Join(JoinGroupRequest),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Leave(LeaveGroupRequest),
    Beat(ConsumerGroupHeartbeatRequest),
    Commit(OffsetCommitRequest),
}

pub enum Response {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
    Heartbeat(i16),
    Beat(ConsumerGroupHeartbeatResponse),
    Committed(Slot, i64),
    Other,
    /// The connection broke or the coordinator moved, before or after the request took effect.
    Lost,
}

/// Responses, each with the index of the member that gets it.
type Answers = Vec<(usize, Response)>;

pub struct Server {
    pub coordinator: Coordinator,
    /// Each topic's partition count.
    pub sizes: Vec<i32>,
    flaw: Option<Flaw>,
    now: Time,
    log: Vec<EncodedRecord>,
    /// The writes under way, each with the answers that wait for it.
    writes: VecDeque<(Vec<EncodedRecord>, Answers)>,
    held: Answers,
    parked: BTreeMap<Ticket, usize>,
    last_ticket: u64,
    acknowledged: BTreeMap<Slot, i64>,
}

fn config() -> GroupConfig {
    GroupConfig {
        classic_initial_rebalance_delay_ms: 300,
        consumer_session_timeout_ms: SESSION_MS,
        ..GroupConfig::default()
    }
}

impl Server {
    pub fn new(sizes: Vec<i32>, flaw: Option<Flaw>, rng: &mut Rng) -> Self {
        let now = Time { steady_ms: 0, unix_ms: 1_700_000_000_000 };
        Self {
            coordinator: Loader::default().finish(config(), image(&sizes), now, rng.u64(..)),
            sizes,
            flaw,
            now,
            log: Vec::new(),
            writes: VecDeque::new(),
            held: Vec::new(),
            parked: BTreeMap::new(),
            last_ticket: 0,
            acknowledged: BTreeMap::new(),
        }
    }

    pub fn pass(&mut self, ms: i64) {
        self.now.unix_ms += ms;
        self.now.steady_ms +=
            if self.flaw == Some(Flaw::StoppedClock) && self.now.steady_ms > 5000 { 0 } else { ms };
        self.coordinator.advance(self.now);
    }

    pub fn resize(&mut self, topic: usize, size: i32) {
        let before = image(&self.sizes);
        self.sizes[topic] = size;
        let after = image(&self.sizes);
        self.coordinator.apply_image(after.clone(), &TopicChanges::between(&before, &after));
    }

    fn park(&mut self, member: usize) -> Ticket {
        self.last_ticket += 1;
        self.parked.insert(Ticket(self.last_ticket), member);
        Ticket(self.last_ticket)
    }

    pub fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    pub fn handle(&mut self, member: usize, request: Request) {
        let response = match request {
            Request::Join(request) => {
                let ticket = self.park(member);
                return self.coordinator.join(ticket, caller(9), &request);
            }
            Request::Sync(request) => {
                let ticket = self.park(member);
                return self.coordinator.sync(ticket, &request);
            }
            Request::Heartbeat(request) => {
                Response::Heartbeat(error_code(&self.coordinator.heartbeat(&request)))
            }
            Request::Leave(request) => self.coordinator.leave(&request).map(|_| Response::Other).unwrap(),
            Request::Beat(request) => {
                Response::Beat(self.coordinator.consumer_heartbeat(caller(1), &request))
            }
            Request::Commit(request) => {
                let (topic, partition) = (&request.topics[0], &request.topics[0].partitions[0]);
                let slot = (topic_number(&topic.name), partition.partition_index);
                match self.coordinator.commit_offsets(9, &request)[0].partitions[0].error_code {
                    0 => Response::Committed(slot, partition.committed_offset),
                    _ => Response::Other,
                }
            }
        };
        self.held.push((member, response));
    }

    fn start_write(&mut self) {
        let output = self.coordinator.take_output();
        let mut answers = std::mem::take(&mut self.held);
        for (ticket, reply) in output.replies {
            let member = self.parked.remove(&ticket).expect("a ticket gets one answer");
            answers.push(match reply {
                Reply::Join(response) => (member, Response::Join(response)),
                Reply::Sync(response) => (member, Response::Sync(response)),
            });
        }
        self.writes.push_back((output.records, answers));
    }

    /// Starts a write. If `commits`, all writes end, and their answers may leave.
    pub fn write(&mut self, commits: bool) -> Result<Answers, Violation> {
        self.start_write();
        let mut released = Vec::new();
        if commits || self.flaw == Some(Flaw::AnswersBeforeCommit) {
            self.writes.iter_mut().for_each(|(_, answers)| released.append(answers));
        }
        if commits {
            self.log.extend(self.writes.drain(..).flat_map(|(records, _)| records));
        }
        for (_, response) in &released {
            // Members commit the time, so only one that should have been fenced can go back.
            if let &Response::Committed(slot, offset) = response
                && self.acknowledged.insert(slot, offset).is_some_and(|earlier| earlier > offset)
            {
                return Err(Violation::OffsetRewound(slot));
            }
        }
        Ok(released)
    }

    /// Drops the coordinator and loads a new one. Returns the members whose requests are lost.
    pub fn crash(&mut self, rng: &mut Rng) -> Result<Vec<usize>, Violation> {
        self.start_write();
        let mut orphans: Vec<usize> = std::mem::take(&mut self.parked).into_values().collect();
        let mut tail = Vec::new();
        for (records, answers) in self.writes.drain(..) {
            orphans.extend(answers.into_iter().map(|(member, _)| member));
            tail.extend(records);
        }
        let cuts = (0..=tail.len()).filter(|&at| tail.get(at).is_none_or(|record| record.may_start_batch));
        let cut = rng.choice(cuts.collect::<Vec<_>>()).unwrap();
        let before = (cut == tail.len()).then(|| self.stored_state());
        self.log.extend(tail.drain(..cut));
        self.compact(rng);

        let mut loader = Loader::default();
        self.log.iter().for_each(|record| loader.replay(&record.key, record.value.as_deref()).unwrap());
        self.coordinator = loader.finish(config(), image(&self.sizes), self.now, rng.u64(..));
        if let Some(before) = before.filter(|before| *before != self.stored_state()) {
            return Err(Violation::ReloadDiffers(before, self.stored_state()));
        }
        let offsets = committed_offsets(&self.coordinator);
        let mut acknowledged =
            self.acknowledged.iter().filter(|((topic, _), _)| self.sizes[*topic as usize] > 0);
        match acknowledged.find(|(slot, offset)| offsets.get(slot) < Some(offset)) {
            Some((&slot, _)) => Err(Violation::OffsetLost(slot)),
            None => Ok(orphans),
        }
    }

    /// All that the records describe in full.
    fn stored_state(&self) -> String {
        let mut group = self.coordinator.describe_consumer(GROUP).with_error_message(None);
        group.members.sort_by(|one, other| one.member_id.cmp(&other.member_id));
        let room_bytes = (group.error_code == 0).then(|| self.coordinator.room_bytes());
        format!("{group:?} {room_bytes:?} {:?}", committed_offsets(&self.coordinator))
    }

    /// Cleans a prefix of the log, and drops the tombstones of a shorter one.
    fn compact(&mut self, rng: &mut Rng) {
        let cleaned = rng.usize(..=self.log.len());
        let horizon = rng.usize(..=cleaned);
        let last: HashMap<_, _> =
            self.log[..cleaned].iter().map(|record| record.key.clone()).zip(0..).collect();
        let mut positions = 0..;
        self.log.retain(|record| {
            let at = positions.next().unwrap();
            at >= cleaned || (last[&record.key] == at && (record.value.is_some() || at >= horizon))
        });
    }
}
