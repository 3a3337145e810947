//! A change to one partition. Whatever its cause, [`Change::finish`] restores the same invariants:
//!
//! - The ISR holds only active brokers whose replicas are online, and has the leader in it unless it is empty.
//! - The keepers (the ISR, the eligible and the last known eligible) were all given every committed record.
//! - Only below `min_isr`, where the high watermark stands still, are there keepers outside the ISR.

use millrace_wire::{TopicId, TopicPartition};

use super::{Draft, policy};
use crate::metadata::records::{PartitionV1, PartitionsV1};
use crate::metadata::{Image, NO_LEADER, NodeId, PartitionImage, TopicImage};
use crate::safety::{Rule, Rules};

pub(super) struct Change<'a> {
    pub image: &'a Image,
    pub topic: &'a TopicImage,
    pub rules: Rules,
    pub state: PartitionImage,
    /// Raises the leader epoch even if the leader stays.
    pub ends_leader_epoch: bool,
    /// Raises the partition epoch even if nothing else changes.
    pub ends_partition_epoch: bool,
}

impl Change<'_> {
    /// Those who leave stay eligible if the new ISR turns out to be below the minimum.
    pub fn set_isr(&mut self, isr: Vec<NodeId>) {
        let state = &mut self.state;
        if self.rules.holds(Rule::KeepEligible) || isr.is_empty() {
            state.eligible.extend(state.isr.iter().filter(|member| !isr.contains(member)));
        }
        state.eligible.retain(|broker| !isr.contains(broker));
        state.last_known_eligible.retain(|broker| !isr.contains(broker));
        state.isr = isr;
    }

    /// The replica may have lost its tail.
    pub fn distrust(&mut self, broker: NodeId) {
        if self.state.is_keeper(broker) {
            self.dismiss(broker);
            self.state.last_known_eligible.push(broker);
        }
    }

    /// The replica may have lost everything.
    pub fn lose(&mut self, broker: NodeId) {
        if !self.state.replicas.contains(&broker) || !self.rules.holds(Rule::ForgetLostReplicas) {
            return;
        }
        self.dismiss(broker);
        // What it has fetched or reported so far no longer counts.
        self.ends_leader_epoch = true;
        let state = &mut self.state;
        if !state.replicas.iter().any(|replica| state.is_keeper(*replica)) {
            let may_hold_data = |other: &NodeId| *other != broker && self.image.brokers.contains_key(other);
            state.last_known_eligible = state.replicas.iter().copied().filter(may_hold_data).collect();
        }
    }

    /// Takes the broker out of the keepers.
    pub fn dismiss(&mut self, broker: NodeId) {
        let state = &mut self.state;
        for set in [&mut state.isr, &mut state.eligible, &mut state.last_known_eligible] {
            set.retain(|member| *member != broker);
        }
    }

    /// Makes a replica from outside the ISR, which is empty, the leader.
    pub fn promote(&mut self, broker: NodeId) {
        self.set_isr(vec![broker]);
        self.state.leader = broker;
    }

    /// The leader's log becomes the truth, whatever the others hold.
    pub fn promote_uncleanly(&mut self, broker: NodeId) {
        self.state.eligible.clear();
        self.state.last_known_eligible.clear();
        self.promote(broker);
    }

    /// The new state, if it differs.
    fn finish(mut self, before: &PartitionImage) -> Option<PartitionImage> {
        self.set_isr(
            self.state.isr.iter().copied().filter(|it| self.image.may_serve(*it, &self.state)).collect(),
        );
        self.elect();
        self.advance_reassignment();
        self.elect();
        let mut state = self.state;
        let settled = if state.is_reassigning() { &state.original } else { &state.replicas };
        state.min_isr = policy::min_isr(self.image, self.topic, settled);
        if state.isr.len() >= state.min_isr {
            state.last_known_eligible.clear();
            if self.rules.holds(Rule::ExpireEligible) {
                state.eligible.clear();
            }
        }
        state.leader_epoch += i32::from(self.ends_leader_epoch || state.leader != before.leader);
        (self.ends_partition_epoch || state != *before)
            .then(|| PartitionImage { partition_epoch: before.partition_epoch + 1, ..state })
    }

    /// Finds a leader among the trusted replicas. Failing that, a recovery follows.
    fn elect(&mut self) {
        let state = &self.state;
        if state.isr.contains(&state.leader) {
            return;
        }
        if let Some(member) = state.replicas.iter().find(|replica| state.isr.contains(replica)) {
            self.state.leader = *member;
            return;
        }
        let anyone_will_do = state.replicas.len() == 1 || !self.rules.holds(Rule::ElectOnlyComplete);
        let mut active =
            state.replicas.iter().copied().filter(|replica| self.image.may_serve(*replica, state));
        match active.find(|replica| anyone_will_do || state.eligible.contains(replica)) {
            Some(replica) => self.promote(replica),
            None => self.state.leader = NO_LEADER,
        }
    }
}

impl Draft<'_> {
    /// Does nothing if there is no such partition.
    pub(super) fn revise(&mut self, id: TopicPartition, edit: impl FnOnce(&mut Change<'_>)) {
        let Some(before) = self.image.partition(id) else { return };
        let revised = self.revised(&self.image.topics[&id.topic], before, edit);
        self.record(id.topic, Vec::from_iter(revised.map(|state| (id.partition as usize, state))));
    }

    pub(super) fn revise_replicas_of(&mut self, brokers: &[NodeId], edit: impl Fn(&mut Change<'_>)) {
        let is_affected = |state: &PartitionImage| state.replicas.iter().any(|it| brokers.contains(it));
        for topic in self.image.topics.clone().values() {
            self.revise_topic(topic, is_affected, &edit);
        }
    }

    pub(super) fn revise_topic(
        &mut self,
        topic: &TopicImage,
        is_affected: impl Fn(&PartitionImage) -> bool,
        edit: impl Fn(&mut Change<'_>),
    ) {
        let affected = topic.partitions.iter().enumerate().filter(|(_, state)| is_affected(state));
        let revised = affected.filter_map(|(index, state)| Some((index, self.revised(topic, state, &edit)?)));
        self.record(topic.id, revised.collect());
    }

    fn revised(
        &self,
        topic: &TopicImage,
        before: &PartitionImage,
        edit: impl FnOnce(&mut Change<'_>),
    ) -> Option<PartitionImage> {
        let mut change = Change {
            image: &self.image,
            topic,
            rules: self.controller.config.rules,
            state: before.clone(),
            ends_leader_epoch: false,
            ends_partition_epoch: false,
        };
        edit(&mut change);
        change.finish(before)
    }

    pub(super) fn record(&mut self, topic: TopicId, states: Vec<(usize, PartitionImage)>) {
        if states.is_empty() {
            return;
        }
        for (index, state) in &states {
            self.controller.watch_leadership(TopicPartition { topic, partition: *index as i32 }, state);
        }
        let partitions = states.into_iter().map(|(index, state)| PartitionV1::new(index, state)).collect();
        self.emit(PartitionsV1 { topic: topic.0.0, partitions });
    }
}
