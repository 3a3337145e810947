//! Copies a shard's partitions from their leaders, with one connection and one fetch session for each leader.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::join_all;
use millrace_log::LogError;
use millrace_runtime::{self as runtime, Signal, now_ms, steady_ms, timeout, timeout_at};
use millrace_state::metadata::NodeId;
use millrace_wire::fetch::{self, Partition as Asked, PartitionResponse, Request, Response};
use millrace_wire::{ErrorCode, TopicPartition, TopicRef};

use super::peer::Peer;
use crate::partition::Partition;
use crate::replica_log::FollowError;
use crate::shard::Shard;

/// A new leader often hears of its election just after its followers do, so the first retries come soon.
const FIRST_BACKOFF_MS: u64 = 5;
const THROTTLED_PAUSE: Duration = Duration::from_millis(100);
/// Errors that pass by themselves are logged only if they last for this many tries.
const QUIET_FAILURES: u32 = 12;
/// Beyond `replica.fetch.response.max.bytes`: the framing, and a first batch of any size that a leader takes.
const SPARE_ANSWER_BYTES: usize = 64 << 20;

type Changed = HashMap<TopicPartition, Rc<Partition>>;

#[derive(Default)]
pub struct Links {
    /// For each leader that has a task, the partitions that have changed since it looked.
    changed: RefCell<HashMap<NodeId, Changed>>,
    unstarted: RefCell<Vec<NodeId>>,
    noticed: Signal,
}

impl Links {
    /// The partition begins or ends following `leader`, or follows it in another way.
    pub fn notice(&self, leader: Option<NodeId>, partition: &Rc<Partition>) {
        let Some(leader) = leader else { return };
        let start = || {
            self.unstarted.borrow_mut().push(leader);
            Changed::default()
        };
        self.changed.borrow_mut().entry(leader).or_insert_with(start).insert(partition.id, partition.clone());
        self.noticed.raise();
    }

    async fn news(&self, leader: NodeId) {
        self.noticed.until(|| !self.changed.borrow()[&leader].is_empty()).await;
    }
}

pub(super) async fn start_links(shard: Rc<Shard>) {
    let links = &shard.replication.links;
    loop {
        let leader = links.noticed.until_some(|| links.unstarted.borrow_mut().pop()).await;
        let (slots, due, resting) = Default::default();
        runtime::spawn(Link { shard: shard.clone(), leader, slots, due, resting, failures: 0 }.run());
    }
}

struct Slot {
    partition: Rc<Partition>,
    failures: u32,
    rests_until: Option<Instant>,
}

/// The leader's session, as this side knows it. It ends with the connection.
#[derive(Default)]
struct Session {
    id: i32,
    epoch: i32,
    told: HashMap<TopicPartition, Asked>,
}

struct Link {
    shard: Rc<Shard>,
    leader: NodeId,
    slots: HashMap<TopicPartition, Slot>,
    /// Those that the next request may have to add, change or drop.
    due: BTreeSet<TopicPartition>,
    resting: BTreeSet<(Instant, TopicPartition)>,
    /// Of the connection, in a row.
    failures: u32,
}

impl Link {
    async fn run(mut self) {
        while self.absorb() {
            let Err(error) = self.fetch_until_done().await else { continue };
            self.failures += 1;
            if self.failures.is_multiple_of(QUIET_FAILURES) {
                self.shard.complaints.warn(format_args!("cannot copy from broker {}: {error}", self.leader));
            }
            timeout(self.backoff(self.failures), self.shard.replication.links.news(self.leader)).await;
        }
        self.shard.replication.links.changed.borrow_mut().remove(&self.leader);
    }

    fn backoff(&self, failures: u32) -> Duration {
        let longest_ms = self.shard.node.config.replication.fetch_backoff_ms.clamp(1, u32::MAX.into());
        Duration::from_millis((FIRST_BACKOFF_MS << failures.saturating_sub(1).min(32)).min(longest_ms))
    }

    /// Takes in the changed partitions, and says whether any is left to copy.
    fn absorb(&mut self) -> bool {
        let mut changed = self.shard.replication.links.changed.borrow_mut();
        for (id, partition) in
            std::mem::take(changed.get_mut(&self.leader).expect("only this task removes it"))
        {
            let follows = !partition.is_closed() && partition.replica().followed() == Some(self.leader);
            let earlier = match follows {
                true => self.slots.insert(id, Slot { partition, failures: 0, rests_until: None }),
                false => self.slots.remove(&id),
            };
            if let Some(until) = earlier.and_then(|slot| slot.rests_until) {
                self.resting.remove(&(until, id));
            }
            self.due.insert(id);
        }
        !self.slots.is_empty()
    }

    async fn fetch_until_done(&mut self) -> io::Result<()> {
        let shard = self.shard.clone();
        let (settings, links) = (&shard.node.config.replication, &shard.replication.links);
        let patience = Duration::from_millis(settings.socket_timeout_ms.min(u32::MAX.into()));
        let max_bytes = settings.fetch_response_max_bytes.max(0) as usize
            + shard.node.config.socket_request_max_bytes
            + SPARE_ANSWER_BYTES;
        let mut peer = Peer::connect(&shard, self.leader, patience).await?;
        let mut session = Session::default();
        while self.absorb() {
            let request = self.next_request(&mut session);
            if session.told.is_empty() {
                let until =
                    self.resting.first().map_or_else(|| Instant::now() + patience, |&(until, _)| until);
                timeout_at(until, links.news(self.leader)).await;
                session = Session { id: session.id, ..Session::default() };
                continue;
            }
            peer.ask(&request).await?;
            let deadline = Instant::now() + patience;
            loop {
                let answering = async { Some(peer.answering().await) };
                let news = async {
                    links.news(self.leader).await;
                    None
                };
                match timeout_at(deadline, futures_lite::future::or(answering, news)).await {
                    None => return Err(io::ErrorKind::TimedOut.into()),
                    Some(Some(answering)) => break answering?,
                    Some(None) if self.absorb() => peer.nudge().await?,
                    Some(None) => return Ok(()),
                }
            }
            let response = peer.answer(max_bytes).await?;
            if !self.take(response, &mut session).await? {
                peer.rest();
            }
            self.failures = 0;
        }
        Ok(())
    }

    fn next_request(&mut self, session: &mut Session) -> Request {
        let now = Instant::now();
        while let Some(&(until, id)) = self.resting.first().filter(|&&(until, _)| until <= now) {
            self.resting.remove(&(until, id));
            self.slots.get_mut(&id).expect("only a slot rests").rests_until = None;
            self.due.insert(id);
        }
        if session.epoch == 0 {
            session.told.clear();
            self.due.extend(self.slots.keys());
        }
        let mut asked = BTreeMap::<_, Vec<_>>::new();
        let mut forgotten = BTreeMap::<_, Vec<_>>::new();
        for id in std::mem::take(&mut self.due) {
            match self.position(id) {
                Some(position) if session.told.insert(id, position) == Some(position) => {}
                Some(position) => asked.entry(id.topic).or_default().push(position),
                None if session.told.remove(&id).is_none() => {}
                None => forgotten.entry(id.topic).or_default().push(id.partition),
            }
        }
        let settings = &self.shard.node.config.replication;
        let rest_ms = self.resting.first().map(|(until, _)| until.duration_since(now).as_millis() as i32 + 1);
        let topic = |(id, partitions)| fetch::Topic { topic: TopicRef::Id(id), partitions };
        Request {
            replica_id: self.shard.node.id,
            replica_epoch: self.shard.control().broker_epoch(),
            rack: String::new(),
            max_wait_ms: settings.fetch_wait_max_ms.min(rest_ms.unwrap_or(i32::MAX)),
            min_bytes: settings.fetch_min_bytes,
            max_bytes: settings.fetch_response_max_bytes,
            read_committed: false,
            session_id: session.id,
            session_epoch: session.epoch,
            topics: asked.into_iter().map(topic).collect(),
            forgotten: forgotten.into_iter().map(|(id, indexes)| (TopicRef::Id(id), indexes)).collect(),
        }
    }

    /// `None` for a partition that is not to be fetched now.
    fn position(&mut self, id: TopicPartition) -> Option<Asked> {
        let partition = &self.slots.get(&id).filter(|slot| slot.rests_until.is_none())?.partition;
        let node = &self.shard.node;
        if self.throttle_rate(partition).is_some() && !node.throttles.follower.is_open(steady_ms()) {
            self.rest(id, THROTTLED_PAUSE);
            return None;
        }
        // The role may have changed with a notice still to come.
        let replica = partition.replica();
        let max_bytes = if partition.tab.is_full() { 1 } else { node.config.replication.fetch_max_bytes };
        replica.position(max_bytes).filter(|_| replica.followed() == Some(self.leader))
    }

    fn throttle_rate(&self, partition: &Partition) -> Option<u64> {
        let is_throttled = !partition.replica().is_in_sync()
            && partition.settings().follower_throttled.covers(partition.id.partition, self.shard.node.id);
        is_throttled.then(|| self.shard.view().follower_throttle_rate).flatten()
    }

    fn rest(&mut self, id: TopicPartition, pause: Duration) {
        let until = Instant::now() + pause;
        if let Some(slot) = self.slots.get_mut(&id).filter(|slot| slot.rests_until.is_none()) {
            slot.rests_until = Some(until);
            self.resting.insert((until, id));
        }
    }

    /// Writes what the leader sent, and says whether that had any records.
    async fn take(&mut self, response: Response, session: &mut Session) -> io::Result<bool> {
        if let Some(code) = response.error {
            return Err(io::Error::other(FollowError::Refused(code)));
        }
        session.id = response.session_id;
        session.epoch = if session.id == 0 { 0 } else { session.epoch.checked_add(1).unwrap_or(1) };
        let (mut has_records, mut writes) = (false, Vec::new());
        for topic in response.topics {
            let TopicRef::Id(topic_id) = topic.topic else { continue };
            for (answer, records) in topic.partitions {
                let id = TopicPartition { topic: topic_id, partition: answer.index };
                let (Some(slot), Some(&asked)) = (self.slots.get(&id), session.told.get(&id)) else {
                    continue;
                };
                has_records |= !records.is_empty();
                if let Some(rate) = self.throttle_rate(&slot.partition) {
                    self.shard.node.throttles.follower.charge(answer.records_bytes, rate, steady_ms());
                }
                writes.push(write(slot.partition.clone(), asked, answer, records));
            }
        }
        for (id, outcome) in join_all(writes).await {
            self.due.insert(id);
            let slot = self.slots.get_mut(&id).expect("no slot goes while the writes run");
            slot.failures = if outcome.is_ok() { 0 } else { slot.failures + 1 };
            let Err(error) = outcome else { continue };
            let failures = slot.failures;
            if failures.is_multiple_of(QUIET_FAILURES) || (failures == 1 && !passes_by_itself(&error)) {
                let (partition, leader) = (&slot.partition, self.leader);
                self.shard
                    .complaints
                    .warn(format_args!("cannot copy {partition} from broker {leader}: {error}"));
            }
            self.rest(id, self.backoff(failures));
        }
        Ok(has_records)
    }
}

async fn write(
    partition: Rc<Partition>,
    asked: Asked,
    answer: PartitionResponse,
    records: Bytes,
) -> (TopicPartition, Result<(), FollowError>) {
    runtime::pause().await;
    let room = if records.is_empty() { Ok(()) } else { partition.tab.charge(records.len()) };
    // A full follower still heeds the leader's start, which may be what frees its disk.
    let records = if room.is_ok() { records } else { Bytes::new() };
    crate::metrics::note_copied(records.len());
    let _writing = partition.tab.write(steady_ms());
    let outcome = partition.replica().follow(asked, &answer, records, now_ms()).await;
    partition.settle();
    (partition.id, outcome.and(room.map_err(FollowError::NoRoom)))
}

/// The two brokers have not seen the same image yet.
fn passes_by_itself(error: &FollowError) -> bool {
    use ErrorCode::*;
    matches!(
        error,
        FollowError::Log(LogError::Closed)
            | FollowError::Refused(
                NotLeaderOrFollower
                    | FencedLeaderEpoch
                    | UnknownLeaderEpoch
                    | UnknownTopicId
                    | UnknownTopicOrPartition
            )
    )
}
