//! Elections that no failure forces: an operator's, and the return of preferred leaders.

use millrace_wire::{ErrorCode, TopicPartition};

use super::{Controller, Draft, Elected, Election, Refusal};
use crate::metadata::{NO_LEADER, PartitionImage};

/// Leaderships return in steps of this many, so that no entry holds up heartbeats for long.
const RETURNS_PER_TICK: usize = 1_000;

impl Controller {
    /// Remembers a partition whose preferred leader could take over, which spares `tick` a search.
    pub(super) fn watch_leadership(&mut self, id: TopicPartition, state: &PartitionImage) {
        if self.config.auto_leader_rebalance && can_return(state) {
            self.displaced.insert(id);
        }
    }
}

impl Draft<'_> {
    /// Returns whether some are left.
    pub(super) fn return_leaderships(&mut self) -> bool {
        for _ in 0..RETURNS_PER_TICK {
            let Some(id) = self.controller.displaced.pop_first() else { return false };
            if self.image.partition(id).is_some_and(can_return) {
                self.revise(id, |change| change.state.leader = change.state.replicas[0]);
            }
        }
        true
    }

    pub(super) fn elect_leaders(
        &mut self,
        election: Election,
        partitions: Option<Vec<(String, i32)>>,
    ) -> Vec<Elected> {
        let partitions = partitions.unwrap_or_else(|| {
            let of_topics = self.image.topics.values().flat_map(|topic| {
                let needy = topic.partitions.iter().zip(0..).filter(|(state, _)| needs(state, election));
                needy.map(|(_, index)| (topic.name.to_string(), index))
            });
            of_topics.collect()
        });
        let elect = |(topic, partition): (String, i32)| {
            let result = self.elect_leader(election, &topic, partition);
            Elected { topic, partition, result }
        };
        partitions.into_iter().map(elect).collect()
    }

    fn elect_leader(&mut self, election: Election, topic: &str, index: i32) -> Result<(), Refusal> {
        let (id, state) = self.partition_named(topic, index)?;
        if !needs(state, election) {
            let message = format!("Broker {} leads the partition already.", state.leader);
            return Err(Refusal::new(ErrorCode::ElectionNotNeeded, message));
        }
        match election {
            Election::Preferred if can_return(state) => {
                self.revise(id, |change| change.state.leader = change.state.replicas[0]);
            }
            Election::Preferred => {
                let message = format!("The preferred leader, broker {}, is not in sync.", state.replicas[0]);
                return Err(Refusal::new(ErrorCode::PreferredLeaderNotAvailable, message));
            }
            Election::Unclean => {
                let any =
                    || state.replicas.iter().copied().find(|replica| self.image.may_serve(*replica, state));
                let leader = self.best_active_answer(id, state).or_else(any).ok_or_else(|| {
                    let message = format!("None of the brokers {:?} is running.", state.replicas);
                    Refusal::new(ErrorCode::EligibleLeadersNotAvailable, message)
                })?;
                self.elect_uncleanly(id, leader);
            }
        }
        Ok(())
    }
}

fn needs(state: &PartitionImage, election: Election) -> bool {
    match election {
        Election::Preferred => state.leader != state.replicas[0],
        Election::Unclean => state.leader == NO_LEADER,
    }
}

fn can_return(state: &PartitionImage) -> bool {
    state
        .replicas
        .first()
        .is_some_and(|preferred| state.leader != *preferred && state.isr.contains(preferred))
}
