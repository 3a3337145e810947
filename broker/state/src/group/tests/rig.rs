//! One coordinator whose records are committed at once.

use std::collections::BTreeMap;

use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, JoinGroupRequest, JoinGroupResponse,
    OffsetCommitRequest, SyncGroupRequest, SyncGroupResponse,
};
use millrace_wire::ErrorCode;

use super::requests::{SESSION_MS, Seat, assignment_in, state_of};
use super::*;
use crate::group::records::EncodedRecord;
use crate::group::{Coordinator, GroupConfig, Loader, Reply, Ticket, Time, TopicChanges};

pub const NOTHING: &Slots = &Slots::new();

/// Partitions of topic 0.
pub fn slots(partitions: impl IntoIterator<Item = i32>) -> Slots {
    partitions.into_iter().map(|partition| (0, partition)).collect()
}

pub fn error(code: i16) -> Option<ErrorCode> {
    ErrorCode::try_from_code(code)
}

pub struct Rig {
    pub coordinator: Coordinator,
    pub log: Vec<EncodedRecord>,
    /// How many records precede each marker, its producer, and whether it commits.
    pub markers: Vec<(usize, i64, bool)>,
    config: GroupConfig,
    image: Arc<Image>,
    now: Time,
    replies: BTreeMap<Ticket, Reply>,
    last_ticket: u64,
}

impl Rig {
    /// With two topics of four partitions.
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut GroupConfig)) -> Self {
        let mut config = GroupConfig {
            classic_initial_rebalance_delay_ms: 0,
            consumer_assignment_interval_ms: 0,
            consumer_session_timeout_ms: SESSION_MS,
            ..GroupConfig::default()
        };
        change(&mut config);
        let (image, now) = (image(&[4, 4]), Time { steady_ms: 0, unix_ms: 1_700_000_000_000 });
        let coordinator = Loader::default().finish(config.clone(), image.clone(), now, 0);
        Self {
            coordinator,
            log: Vec::new(),
            markers: Vec::new(),
            config,
            image,
            now,
            replies: BTreeMap::new(),
            last_ticket: 0,
        }
    }

    pub fn pass(&mut self, ms: impl Into<i64>) {
        let ms = ms.into();
        self.now = Time { steady_ms: self.now.steady_ms + ms, unix_ms: self.now.unix_ms + ms };
        self.coordinator.advance(self.now);
        let output = self.coordinator.take_output();
        self.log.extend(output.records);
        for (ticket, reply) in output.replies {
            assert!(self.replies.insert(ticket, reply).is_none(), "{ticket:?} is answered twice");
        }
    }

    /// Lets time pass a second at a time, with `each_second` keeping members alive.
    pub fn pass_with(&mut self, ms: i32, mut each_second: impl FnMut(&mut Self)) {
        for _ in 0..ms / 1000 {
            each_second(self);
            self.pass(1000);
        }
    }

    pub fn resize(&mut self, sizes: &[i32]) {
        let before = std::mem::replace(&mut self.image, image(sizes));
        self.coordinator.apply_image(self.image.clone(), &TopicChanges::between(&before, &self.image));
    }

    pub fn reload(&mut self) {
        self.reload_with(self.image.clone());
    }

    /// As if the topics had changed while no coordinator ran.
    pub fn reload_with(&mut self, image: Arc<Image>) {
        self.pass(0);
        let mut loader = Loader::default();
        let mut markers = self.markers.iter().peekable();
        for at in 0..=self.log.len() {
            while let Some(&(_, producer_id, commits)) = markers.next_if(|marker| marker.0 == at) {
                loader.replay_marker(producer_id, commits);
            }
            let Some(EncodedRecord { key, value, transaction, .. }) = self.log.get(at) else { break };
            match transaction {
                Some(by) => loader.replay_pending(by.producer_id, key, value.as_deref()).unwrap(),
                None => loader.replay(key, value.as_deref()).unwrap(),
            }
        }
        self.image = image;
        self.coordinator =
            loader.finish(self.config.clone(), self.image.clone(), self.now, self.last_ticket + 1);
    }

    #[track_caller]
    pub fn expect_state(&self, state: &str, members: usize) {
        assert_eq!(state_of(&self.coordinator), (state.to_owned(), members));
    }

    /// In version 3, which needs no member id first.
    pub fn join(&mut self, request: &JoinGroupRequest) -> Ticket {
        self.join_in(3, request)
    }

    pub fn join_in(&mut self, version: i16, request: &JoinGroupRequest) -> Ticket {
        self.last_ticket += 1;
        self.coordinator.join(Ticket(self.last_ticket), caller(version), request);
        Ticket(self.last_ticket)
    }

    pub fn sync(&mut self, request: &SyncGroupRequest) -> Ticket {
        self.last_ticket += 1;
        self.coordinator.sync(Ticket(self.last_ticket), request);
        Ticket(self.last_ticket)
    }

    pub fn is_parked(&mut self, ticket: Ticket) -> bool {
        self.pass(0);
        !self.replies.contains_key(&ticket)
    }

    #[track_caller]
    pub fn joined(&mut self, ticket: Ticket) -> JoinGroupResponse {
        self.pass(0);
        let Some(Reply::Join(response)) = self.replies.get(&ticket) else { panic!("the join is parked") };
        response.clone()
    }

    #[track_caller]
    pub fn synced(&mut self, ticket: Ticket) -> SyncGroupResponse {
        self.pass(0);
        let Some(Reply::Sync(response)) = self.replies.get(&ticket) else { panic!("the sync is parked") };
        response.clone()
    }

    #[track_caller]
    pub fn join_now(&mut self, version: i16, request: &JoinGroupRequest) -> JoinGroupResponse {
        let ticket = self.join_in(version, request);
        self.joined(ticket)
    }

    #[track_caller]
    pub fn sync_now(&mut self, request: &SyncGroupRequest) -> SyncGroupResponse {
        let ticket = self.sync(request);
        self.synced(ticket)
    }

    /// `seat` after the answer to its join.
    #[track_caller]
    pub fn seated(&mut self, seat: &Seat, ticket: Ticket) -> Seat {
        let response = self.joined(ticket);
        assert_eq!(response.error_code, 0);
        Seat { id: response.member_id, epoch: response.generation_id, instance: seat.instance.clone() }
    }

    /// A stable classic group on topic 0. The first member leads, and each has two partitions.
    pub fn classic_pair(&mut self, seats: [Seat; 2]) -> [Seat; 2] {
        let tickets = seats.each_ref().map(|seat| self.join(&seat.join(&[0], NOTHING)));
        let [leader, follower] = [0, 1].map(|index| self.seated(&seats[index], tickets[index]));
        let request = leader.sync([(leader.id.clone(), slots(0..2)), (follower.id.clone(), slots(2..4))]);
        assert_eq!(self.sync_now(&request).error_code, 0);
        assert_eq!(decode_assignment(&self.sync_now(&follower.sync([])).assignment), slots(2..4));
        [leader, follower]
    }

    pub fn heartbeat(&mut self, seat: &Seat) -> Option<ErrorCode> {
        self.coordinator.heartbeat(&seat.heartbeat()).err()
    }

    pub fn beat(&mut self, request: &ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
        self.coordinator.consumer_heartbeat(caller(1), request)
    }

    /// A heartbeat that must succeed. It moves `seat` to its new epoch, and gives the assignment if one came.
    #[track_caller]
    pub fn step(
        &mut self,
        seat: &mut Seat,
        request: impl FnOnce(&Seat) -> ConsumerGroupHeartbeatRequest,
    ) -> Option<Slots> {
        let response = self.beat(&request(seat));
        assert_eq!(response.error_code, 0, "{:?}", response.error_message);
        seat.epoch = response.member_epoch;
        assignment_in(&response)
    }

    /// As on a broker, the marker overtakes queued records unless they are its producer's.
    pub fn end_transaction(&mut self, producer_id: i64, commits: bool) {
        while !self.coordinator.may_end_transaction(producer_id) {
            self.pass(0);
        }
        self.markers.push((self.log.len(), producer_id, commits));
        self.coordinator.end_transaction(producer_id, commits);
    }

    pub fn commit(&mut self, request: &OffsetCommitRequest) -> Option<ErrorCode> {
        error(self.coordinator.commit_offsets(9, request)[0].partitions[0].error_code)
    }
}
