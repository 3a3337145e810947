//! The controller: the one place that decides how the metadata changes.
//!
//! A [`Draft`] starts from the committed image and decides commands one after another, each seeing the
//! effect of those before it. Its records go to the metadata log as one entry, and only replaying that
//! entry changes the image that others see. Outcomes hold only once the entry is committed.
//!
//! The [`Controller`] holds what is not worth storing, such as sessions. A node makes a new one each time
//! it becomes the active controller, and whenever a draft's entry was not committed.

mod access;
mod brokers;
mod change;
mod command;
mod configs;
mod disks;
mod elections;
mod isr;
mod notice;
mod placement;
mod policy;
mod reassignment;
mod recovery;
mod sessions;
#[cfg(test)]
mod tests;
mod topics;

use std::collections::{BTreeMap, BTreeSet};

pub use access::check_access_level;
pub use command::{
    AccessChange, Command, ConfigChange, ConfigEdit, ConfigResource, Elected, Election, Growth, IsrChange,
    Layout, LogReport, NewTopic, Outcome, Reassignment, Refusal, Registration, Standing, Wants,
};
use millrace_wire::{Id128, TopicPartition};
pub use notice::Notice;
use recovery::Recovery;
use sessions::Sessions;

use crate::metadata::{Image, NodeId, Record};
use crate::safety::Rules;

/// The most partitions that one command adds.
pub const MAX_PARTITIONS_PER_COMMAND: usize = 10_000;
/// The most topics or other resources that one command names.
pub const MAX_ITEMS_PER_COMMAND: usize = 10_000;
/// The most partitions of all topics together.
pub const MAX_PARTITIONS: usize = 200_000;
/// How many producer ids a broker gets at a time.
pub const PRODUCER_ID_BLOCK: i64 = 1_000;
/// How often [`Draft::tick`] is due. A much longer gap between drafts counts as a pause of the controller.
pub const TICK_MS: u64 = 100;
/// How often a tick looks at recoveries and internal topics.
const UPKEEP_MS: u64 = 1_000;
const NOTICES_PER_DRAFT: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ControllerConfig {
    /// A broker that sends no heartbeat for this long is fenced.
    pub session_timeout_ms: u64,
    pub auto_leader_rebalance: bool,
    pub leader_imbalance_check_interval_ms: u64,
    pub rules: Rules,
}

impl Default for ControllerConfig {
    fn default() -> Self {
        Self {
            session_timeout_ms: 2_000,
            auto_leader_rebalance: true,
            leader_imbalance_check_interval_ms: 5_000,
            rules: Rules::ALL,
        }
    }
}

pub struct Controller {
    config: ControllerConfig,
    sessions: Sessions,
    recoveries: BTreeMap<TopicPartition, Recovery>,
    /// Holds every partition whose preferred leader is in sync but does not lead, and perhaps others.
    displaced: BTreeSet<TopicPartition>,
    /// These three are on the clock of `sessions`.
    last_full_ms: BTreeMap<NodeId, u64>,
    rebalanced_ms: u64,
    kept_up_ms: u64,
}

impl Controller {
    /// Every broker that is not fenced gets a whole session.
    pub fn new(config: ControllerConfig, image: &Image, now_ms: u64) -> Self {
        let mut controller = Self {
            config,
            sessions: Sessions::new(config.session_timeout_ms, now_ms),
            recoveries: BTreeMap::new(),
            displaced: BTreeSet::new(),
            last_full_ms: BTreeMap::new(),
            rebalanced_ms: 0,
            kept_up_ms: 0,
        };
        for broker in image.live_brokers() {
            controller.sessions.renew(broker.id);
        }
        for topic in image.topics.values() {
            for (state, partition) in topic.partitions.iter().zip(0..) {
                controller.watch_leadership(TopicPartition { topic: topic.id, partition }, state);
            }
        }
        controller
    }

    /// Shortens the session of a broker that is known to have been silent since `at_ms`.
    pub fn last_heard(&mut self, broker: NodeId, at_ms: u64) {
        self.sessions.backdate(broker, at_ms);
    }

    /// `image` holds the records of all earlier drafts. `fresh_id` names topics.
    pub fn draft<'a>(
        &'a mut self,
        image: Image,
        now_ms: u64,
        fresh_id: &'a mut dyn FnMut() -> Id128,
    ) -> Draft<'a> {
        self.sessions.advance(now_ms);
        Draft {
            controller: self,
            committed: image.clone(),
            image,
            sealed: Vec::new(),
            notices: Vec::new(),
            fresh_id,
        }
    }
}

pub struct Draft<'a> {
    controller: &'a mut Controller,
    committed: Image,
    /// `committed` with the records decided so far.
    image: Image,
    sealed: Vec<u8>,
    notices: Vec<Notice>,
    fresh_id: &'a mut dyn FnMut() -> Id128,
}

impl Draft<'_> {
    pub fn decide(&mut self, command: Command) -> Outcome {
        match command {
            Command::RegisterBroker(registration) => Outcome::Registered(self.register(registration)),
            Command::Heartbeat { broker, broker_epoch, applied_position, wants } => {
                Outcome::Heartbeat(self.heartbeat(broker, broker_epoch, applied_position, wants))
            }
            Command::AlterIsr { broker, broker_epoch, changes } => {
                Outcome::Done(self.alter_isr(broker, broker_epoch, changes))
            }
            Command::ReportLogs { broker, broker_epoch, logs } => {
                Outcome::Done(self.report_logs(broker, broker_epoch, logs))
            }
            Command::ReplicasLost { broker, broker_epoch, partitions, at_start } => {
                Outcome::Done(self.lose_replicas(broker, broker_epoch, partitions, at_start))
            }
            Command::ReplicasOffline { broker, broker_epoch, partitions } => {
                Outcome::Done(self.take_offline(broker, broker_epoch, partitions))
            }
            Command::ReplicasFull { broker, broker_epoch, partitions } => {
                Outcome::Done(self.relieve(broker, broker_epoch, partitions))
            }
            Command::ElectLeaders { election, partitions } => {
                Outcome::Elections(self.elect_leaders(election, partitions))
            }
            Command::AlterReassignments { moves, allow_replication_factor_change } => {
                Outcome::Reassignments(self.reassign_all(moves, allow_replication_factor_change))
            }
            Command::UnregisterBroker(broker) => Outcome::Done(self.unregister(broker)),
            Command::AllocateProducerIds { broker, incarnation } => {
                Outcome::ProducerIds(self.allocate_producer_ids(broker, incarnation))
            }
            Command::CreateTopics { topics, validate_only } => {
                Outcome::Topics(self.unless_trial(validate_only, |draft| draft.create_topics(topics)))
            }
            Command::CreatePartitions { topics, validate_only } => {
                Outcome::Topics(self.unless_trial(validate_only, |draft| draft.grow_topics(topics)))
            }
            Command::DeleteTopics(topics) => Outcome::Topics(self.delete_topics(topics)),
            Command::AlterConfigs { changes, validate_only } => {
                Outcome::Configs(self.unless_trial(validate_only, |draft| draft.alter_configs(changes)))
            }
            Command::AlterAccess { changes, validate_only } => {
                Outcome::Configs(self.unless_trial(validate_only, |draft| draft.alter_access(changes)))
            }
        }
    }

    /// Decides what time alone brings about. Call it after the heartbeats that are waiting.
    pub fn tick(&mut self) {
        self.fence_the_silent();
        let now_ms = self.controller.sessions.awake_ms();
        if now_ms - self.controller.kept_up_ms >= UPKEEP_MS {
            self.controller.kept_up_ms = now_ms;
            self.finish_recoveries();
            self.grow_internal_topics();
        }
        let interval_ms = self.controller.config.leader_imbalance_check_interval_ms;
        if now_ms - self.controller.rebalanced_ms >= interval_ms && !self.return_leaderships() {
            self.controller.rebalanced_ms = now_ms;
        }
    }

    /// The first few, to be logged as warnings.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub fn size_bytes(&self) -> usize {
        self.sealed.len()
    }

    /// The records decided, back to back in their envelopes. Empty if nothing changes.
    pub fn finish(self) -> Vec<u8> {
        self.sealed
    }

    fn note(&mut self, notice: Notice) {
        if self.notices.len() < NOTICES_PER_DRAFT {
            self.notices.push(notice);
        }
    }

    fn emit(&mut self, record: impl Into<Record>) {
        let record = record.into();
        record.seal(&mut self.sealed);
        self.image.replay(record).expect("the controller decides only records that fit its image");
    }

    /// Keeps what `decide` emits, unless this is a trial. A trial thus answers exactly as the real run.
    fn unless_trial<T>(&mut self, is_trial: bool, decide: impl FnOnce(&mut Self) -> T) -> T {
        let before = is_trial.then(|| (self.image.clone(), self.sealed.len()));
        let outcome = decide(self);
        if let Some((image, size_bytes)) = before {
            self.image = image;
            self.sealed.truncate(size_bytes);
        }
        outcome
    }
}
