//! Moving a partition to other brokers: at an operator's word, or because an internal topic grows.
//!
//! New replicas join the old ones, and the old ones leave once that costs no safety. Cancelling is a move
//! back to the original replicas, under the same condition.

use millrace_wire::{ErrorCode, TopicPartition};

use super::change::Change;
use super::placement::{bad_assignment, check_replicas, widened};
use super::topics::check_size;
use super::{Draft, Reassignment, Refusal, policy};
use crate::metadata::records::TopicGrowthV1;
use crate::metadata::{CONSUMER_OFFSETS_TOPIC, NodeId, TRANSACTION_STATE_TOPIC};
use crate::safety::Rule;

impl Draft<'_> {
    pub(super) fn reassign_all(
        &mut self,
        moves: Vec<Reassignment>,
        may_resize: bool,
    ) -> Vec<Result<(), Refusal>> {
        if let Err(refusal) = check_size(moves.len(), 0) {
            return vec![Err(refusal); moves.len()];
        }
        moves.into_iter().map(|asked| self.reassign(asked, may_resize)).collect()
    }

    fn reassign(&mut self, asked: Reassignment, may_resize: bool) -> Result<(), Refusal> {
        let (id, state) = self.partition_named(&asked.topic, asked.partition)?;
        let count = state.target().len();
        let target = match asked.target {
            None if state.is_reassigning() => state.original.clone(),
            None => {
                let message = "The partition is not being reassigned.";
                return Err(Refusal::new(ErrorCode::NoReassignmentInProgress, message));
            }
            Some(target) => {
                check_replicas(&self.image, &target)?;
                if !may_resize && target.len() != count {
                    let message = format!(
                        "The replication factor would change from {count} to {}, which the request forbids.",
                        target.len()
                    );
                    return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
                }
                target
            }
        };
        if !target.iter().any(|broker| self.image.brokers.contains_key(broker)) {
            return Err(bad_assignment(format!("none of the brokers {target:?} is registered")));
        }
        // Growing back would undo the operator's choice.
        if target.len() < count && self.image.topics[&id.topic].grows_to > 0 {
            self.emit(TopicGrowthV1 { topic: id.topic.0.0, replicas: 0 });
        }
        self.revise(id, |change| change.aim_at(target));
        Ok(())
    }

    pub(super) fn grow_internal_topics(&mut self) {
        for name in [CONSUMER_OFFSETS_TOPIC, TRANSACTION_STATE_TOPIC] {
            let Some(topic) = self.image.topic_named(name).cloned() else { continue };
            for (state, partition) in topic.partitions.iter().zip(0..) {
                if state.replicas.len() < topic.grows_to
                    && !state.is_reassigning()
                    && let Some(target) =
                        widened(&self.image, &state.replicas, partition as usize, topic.grows_to)
                {
                    self.revise(TopicPartition { topic: topic.id, partition }, |change| {
                        change.aim_at(target)
                    });
                }
            }
        }
    }
}

impl Change<'_> {
    fn aim_at(&mut self, target: Vec<NodeId>) {
        let state = &mut self.state;
        if !state.is_reassigning() {
            state.original = state.replicas.clone();
        }
        let others = state.replicas.iter().copied().filter(|replica| !target.contains(replica));
        // One that an earlier target added can go at once, unless it has come to hold commits.
        let (removing, dropped): (Vec<_>, Vec<_>) =
            others.partition(|replica| state.original.contains(replica) || state.is_keeper(*replica));
        self.ends_leader_epoch |= !dropped.is_empty();
        state.adding = target.iter().copied().filter(|replica| !state.original.contains(replica)).collect();
        state.replicas = [&target[..], &removing].concat();
        state.removing = removing;
    }

    pub(super) fn advance_reassignment(&mut self) {
        if !self.state.is_reassigning() || !self.may_complete() {
            return;
        }
        for removed in std::mem::take(&mut self.state.removing) {
            self.dismiss(removed);
            self.state.replicas.retain(|replica| *replica != removed);
            // It deletes its log, so its fetches so far must not count if it is added again.
            self.ends_leader_epoch = true;
        }
        self.state.adding.clear();
        self.state.original.clear();
    }

    fn may_complete(&self) -> bool {
        let state = &self.state;
        if state.adding.is_empty() && state.removing.is_empty() {
            return true;
        }
        let target = state.target();
        let needed = if !self.rules.holds(Rule::CompleteAtMinIsr) {
            1
        } else if target.len() < state.original.len() {
            target.len()
        } else {
            policy::min_isr(self.image, self.topic, target)
        };
        let is_in_sync = |replica: &&NodeId| state.isr.contains(replica);
        state.adding.iter().all(|added| is_in_sync(&added))
            && target.iter().filter(is_in_sync).count() >= needed
    }
}
