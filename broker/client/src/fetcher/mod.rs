//! Reads assigned partitions. One Fetch is in flight per broker, and the next one leaves before the
//! records of the last are handed out, so that the broker works while the caller does.

mod chunk;
mod config;
mod exchange;
mod session;

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_wire::batch::Record;
use millrace_wire::{TopicId, TopicRef};

use self::chunk::Chunk;
pub use self::config::FetcherConfig;
use self::exchange::Asked;
use self::session::Session;
use crate::network::{LinkId, Network, deadline_after};
use crate::{ClientError, EARLIEST, LATEST};

/// Where to begin reading a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Offset(i64),
    Earliest,
    Latest,
    /// As `auto.offset.reset` says.
    Reset,
}

pub struct Fetched<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub leader_epoch: i32,
    /// Whether the broker set the timestamp.
    pub log_append_time: bool,
    pub record: Record<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unassigned,
    /// Waits for ListOffsets with this timestamp, which is `None` under `auto.offset.reset=none`.
    Locating(Option<i64>),
    Reading,
}

/// A partition that is or was assigned. Slots are never removed, so their indexes stay valid.
struct Slot {
    topic: Arc<str>,
    topic_id: TopicId,
    partition: i32,
    state: State,
    leader: Option<LinkId>,
    leader_epoch: i32,
    /// The next offset to hand out.
    position: i64,
    /// The next offset to ask for, past all that is buffered.
    fetch_offset: i64,
    high_watermark: Option<i64>,
}

impl Slot {
    fn name(&self) -> String {
        format!("partition {} of {:?}", self.partition, self.topic)
    }

    fn topic_ref(&self, by_id: bool) -> TopicRef {
        if by_id { TopicRef::Id(self.topic_id) } else { TopicRef::Name(self.topic.clone()) }
    }

    fn corrupt(&self, cause: impl Display) -> ClientError {
        ClientError::Corrupt(format!(
            "the batch at offset {} in {} is damaged: {cause}",
            self.position,
            self.name()
        ))
    }
}

pub struct Fetcher {
    config: FetcherConfig,
    network: Network<Asked>,
    slots: Vec<Slot>,
    slot_of: BTreeMap<Arc<str>, BTreeMap<i32, usize>>,
    topic_names: BTreeMap<TopicId, Arc<str>>,
    /// By link.
    sessions: Vec<Session>,
    /// Nothing is read while this holds records, which bounds it to one response per broker.
    buffered: VecDeque<Chunk>,
}

impl Fetcher {
    pub fn new(config: FetcherConfig) -> Result<Self, ClientError> {
        Ok(Self {
            network: Network::new(config.network.clone(), config.allow_auto_create_topics, config.max_wait)?,
            config,
            slots: Vec::new(),
            slot_of: BTreeMap::new(),
            topic_names: BTreeMap::new(),
            sessions: Vec::new(),
            buffered: VecDeque::new(),
        })
    }

    /// Adds a partition to those that are read.
    pub fn assign(&mut self, topic: &str, partition: i32, start: Start) {
        let topic: Arc<str> = topic.into();
        let partitions = self.slot_of.entry(topic.clone()).or_default();
        let index = *partitions.entry(partition).or_insert(self.slots.len());
        if index == self.slots.len() {
            self.slots.push(Slot {
                topic: topic.clone(),
                topic_id: TopicId::ZERO,
                partition,
                state: State::Unassigned,
                leader: None,
                leader_epoch: -1,
                position: 0,
                fetch_offset: 0,
                high_watermark: None,
            });
        }
        self.network.watch(topic);
        self.start_at(index, start);
    }

    /// Does nothing for a partition that is not assigned.
    pub fn seek(&mut self, topic: &str, partition: i32, start: Start) {
        if let Some(index) = self.assigned(topic, partition) {
            self.start_at(index, start);
        }
    }

    pub fn unassign(&mut self, topic: &str, partition: i32) {
        let Some(index) = self.assigned(topic, partition) else { return };
        self.slots[index].state = State::Unassigned;
        self.buffered.retain(|chunk| chunk.slot != index);
        if self.slot_of[topic].values().all(|&index| self.slots[index].state == State::Unassigned) {
            self.network.unwatch(topic);
        }
    }

    pub fn unassign_all(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.state = State::Unassigned);
        self.slot_of.keys().for_each(|topic| self.network.unwatch(topic));
        self.buffered.clear();
    }

    /// In order of topic and partition.
    pub fn assignment(&self) -> Vec<(Arc<str>, i32)> {
        let slots = self.slot_of.values().flat_map(BTreeMap::values).map(|&index| &self.slots[index]);
        slots
            .filter(|slot| slot.state != State::Unassigned)
            .map(|slot| (slot.topic.clone(), slot.partition))
            .collect()
    }

    /// The next offset to hand out, once it is known.
    pub fn position(&self, topic: &str, partition: i32) -> Option<i64> {
        let slot = &self.slots[self.assigned(topic, partition)?];
        (slot.state == State::Reading).then_some(slot.position)
    }

    /// As of the latest response.
    pub fn high_watermark(&self, topic: &str, partition: i32) -> Option<i64> {
        self.slots[self.assigned(topic, partition)?].high_watermark
    }

    /// The failure that is being retried, if no fetch has succeeded since.
    pub fn trouble(&self) -> Option<&ClientError> {
        self.network.trouble.as_ref()
    }

    /// How long this fetcher has slept, waiting for brokers.
    pub fn waited(&self) -> Duration {
        self.network.waited
    }

    /// The sum of the times for which brokers asked it to send nothing.
    pub fn throttled(&self) -> Duration {
        self.network.throttled
    }

    /// Waits until every assigned partition has a position.
    pub fn resolve_positions(&mut self, timeout: Duration) -> Result<(), ClientError> {
        let deadline = deadline_after(timeout);
        while let Some(slot) = self.slots.iter().find(|slot| matches!(slot.state, State::Locating(_))) {
            if Instant::now() >= deadline {
                return Err(self
                    .network
                    .timed_out(format!("finding where to start in {}", slot.name()), timeout));
            }
            self.ask(false)?;
            self.receive(deadline)?;
        }
        Ok(())
    }

    /// Hands out the records that have arrived, or waits up to `timeout` for some, and returns their
    /// number. After a `Break` the position is exact, and the rest stays buffered.
    pub fn poll(
        &mut self,
        timeout: Duration,
        mut on_record: impl FnMut(&Fetched) -> ControlFlow<()>,
    ) -> Result<usize, ClientError> {
        let deadline = deadline_after(timeout);
        if self.buffered.is_empty() {
            self.ask(true)?;
        }
        while self.buffered.is_empty() {
            self.receive(deadline)?;
            self.ask(true)?;
            self.network.flush()?;
            if Instant::now() >= deadline {
                break;
            }
        }
        let mut count = 0;
        let mut counting = |fetched: &Fetched| {
            count += 1;
            on_record(fetched)
        };
        while let Some(chunk) = self.buffered.front_mut() {
            let flow = chunk.hand_out(&mut self.slots[chunk.slot], self.config.check_crcs, &mut counting)?;
            self.buffered.pop_front_if(|chunk| chunk.is_empty());
            if flow.is_break() {
                break;
            }
        }
        Ok(count)
    }

    fn assigned(&self, topic: &str, partition: i32) -> Option<usize> {
        let index = *self.slot_of.get(topic)?.get(&partition)?;
        (self.slots[index].state != State::Unassigned).then_some(index)
    }

    fn start_at(&mut self, index: usize, start: Start) {
        self.buffered.retain(|chunk| chunk.slot != index);
        let slot = &mut self.slots[index];
        slot.state = match start {
            Start::Offset(offset) => {
                (slot.position, slot.fetch_offset) = (offset, offset);
                State::Reading
            }
            Start::Earliest => State::Locating(Some(EARLIEST)),
            Start::Latest => State::Locating(Some(LATEST)),
            Start::Reset => State::Locating(self.config.auto_offset_reset),
        };
    }
}
