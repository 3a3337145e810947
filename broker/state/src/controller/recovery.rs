//! Finding a leader when no trusted replica is left.
//!
//! Publishing a partition without a leader asks its replicas for their logs. A keeper's log is a prefix of
//! one that had every committed record, so if any keeper is intact, the longest of them is complete.

use millrace_wire::TopicPartition;

use super::{Draft, LogReport, Notice, Refusal, policy};
use crate::metadata::{NO_LEADER, NodeId, PartitionImage};
use crate::safety::Rule;

/// How long a recovery waits for a running replica that it can do without. An offline log never answers.
pub(super) const PATIENCE_MS: u64 = 3_000;

/// The answers to one leaderless epoch of a partition.
pub(super) struct Recovery {
    leader_epoch: i32,
    since_ms: u64,
    answers: Vec<Answer>,
    has_complained: bool,
}

#[derive(Clone, Copy)]
struct Answer {
    broker: NodeId,
    broker_epoch: i64,
    last_epoch: i32,
    end_offset: i64,
}

enum Verdict {
    Wait,
    /// Only these keepers can end the wait.
    Missing(Vec<NodeId>),
    Winner(NodeId),
    UncleanWinner(NodeId),
}

impl Draft<'_> {
    pub(super) fn report_logs(
        &mut self,
        broker: NodeId,
        broker_epoch: i64,
        logs: Vec<LogReport>,
    ) -> Result<(), Refusal> {
        self.registered(broker, broker_epoch)?;
        for LogReport { partition: id, leader_epoch, last_epoch, end_offset } in logs {
            let asks =
                |state: &PartitionImage| awaits(state, leader_epoch) && state.replicas.contains(&broker);
            if !self.image.partition(id).is_some_and(asks) {
                continue;
            }
            let since_ms = self.controller.sessions.awake_ms();
            let fresh = || Recovery { leader_epoch, since_ms, answers: Vec::new(), has_complained: false };
            let recovery = self.controller.recoveries.entry(id).or_insert_with(fresh);
            if recovery.leader_epoch != leader_epoch {
                *recovery = fresh();
            }
            recovery.answers.retain(|answer| answer.broker != broker);
            recovery.answers.push(Answer { broker, broker_epoch, last_epoch, end_offset });
            self.finish_recovery(id);
        }
        Ok(())
    }

    pub(super) fn finish_recoveries(&mut self) {
        for id in Vec::from_iter(self.controller.recoveries.keys().copied()) {
            self.finish_recovery(id);
        }
    }

    fn finish_recovery(&mut self, id: TopicPartition) {
        let recovery = &self.controller.recoveries[&id];
        if let Some(state) = self.image.partition(id).filter(|state| awaits(state, recovery.leader_epoch)) {
            let waited_ms = self.controller.sessions.awake_ms() - recovery.since_ms;
            match self.judge(id, state, waited_ms >= PATIENCE_MS) {
                Verdict::Winner(winner) => self.revise(id, |change| change.promote(winner)),
                Verdict::UncleanWinner(winner) => self.elect_uncleanly(id, winner),
                Verdict::Missing(brokers) if waited_ms >= PATIENCE_MS && !recovery.has_complained => {
                    self.controller.recoveries.entry(id).and_modify(|it| it.has_complained = true);
                    return self.note(Notice::Waiting { partition: self.name_of(id), brokers });
                }
                Verdict::Wait | Verdict::Missing(_) => return,
            }
        }
        self.controller.recoveries.remove(&id);
    }

    fn judge(&self, id: TopicPartition, state: &PartitionImage, is_impatient: bool) -> Verdict {
        let rules = self.controller.config.rules;
        let answers = self.answers(id, state);
        let replicas = state.replicas.iter().copied();
        let silent = replicas.filter(|replica| answers.iter().all(|answer| answer.broker != *replica));
        if !is_impatient && silent.clone().any(|replica| self.controller.sessions.current(replica).is_some())
        {
            return Verdict::Wait;
        }
        let mut missing: Vec<_> = silent.filter(|replica| state.is_keeper(*replica)).collect();
        if missing.is_empty() || !rules.holds(Rule::AwaitLastEligible) {
            // A log that began afresh at its leader's start has no epoch, but its offsets must not be reused.
            let afresh = answers.iter().filter(|it| it.last_epoch < 0 && state.is_keeper(it.broker));
            let least_offset = afresh.map(|answer| answer.end_offset).max().unwrap_or(0);
            let answers = answers.iter().filter(|answer| answer.end_offset >= least_offset);
            let best_keeper = self.best(answers.clone().filter(|answer| state.is_keeper(answer.broker)));
            let may_win = |answer: &&Answer| {
                let is_safe = best_keeper.is_none_or(|keeper| answer.cannot_be_abandoned(keeper, state))
                    || !rules.holds(Rule::RefuseAbandonedBranch);
                state.is_keeper(answer.broker) || is_safe && self.image.is_active(answer.broker)
            };
            match self.best(answers.filter(may_win)).map(|answer| answer.broker) {
                Some(best) if self.image.is_active(best) => return Verdict::Winner(best),
                // It has answered, so it is most likely about to serve.
                Some(best) if self.controller.sessions.current(best).is_some() => return Verdict::Wait,
                best => missing.extend(best),
            }
        }
        let is_allowed =
            policy::allows_unclean_election(&self.image, &self.image.topics[&id.topic], &state.replicas);
        match self.best_active_answer(id, state) {
            Some(best) if is_allowed => Verdict::UncleanWinner(best),
            _ if missing.is_empty() => Verdict::Wait,
            _ => Verdict::Missing(missing),
        }
    }

    /// The active replica with the longest log, of those that have answered.
    pub(super) fn best_active_answer(&self, id: TopicPartition, state: &PartitionImage) -> Option<NodeId> {
        let answers = self.answers(id, state);
        self.best(answers.iter().filter(|answer| self.image.is_active(answer.broker))).map(|it| it.broker)
    }

    /// The answers that still hold, in the order of the replicas.
    fn answers(&self, id: TopicPartition, state: &PartitionImage) -> Vec<Answer> {
        let recovery = self.controller.recoveries.get(&id).filter(|it| it.leader_epoch == state.leader_epoch);
        let all = recovery.map_or(&[][..], |recovery| &recovery.answers);
        let of = |replica: &NodeId| all.iter().find(|answer| answer.broker == *replica).copied();
        let is_of_this_run = |answer: &Answer| {
            self.image.brokers.get(&answer.broker).is_some_and(|broker| broker.epoch == answer.broker_epoch)
        };
        state
            .replicas
            .iter()
            .filter(|it| !state.offline.contains(it))
            .filter_map(of)
            .filter(is_of_this_run)
            .collect()
    }

    /// Of equal logs: one that can lead now, and then the first.
    fn best<'a>(&self, answers: impl DoubleEndedIterator<Item = &'a Answer>) -> Option<&'a Answer> {
        let compares = self.controller.config.rules.holds(Rule::LongestLogWins);
        answers.rev().max_by_key(|answer| {
            (compares.then_some((answer.last_epoch, answer.end_offset)), self.image.is_active(answer.broker))
        })
    }

    pub(super) fn elect_uncleanly(&mut self, id: TopicPartition, leader: NodeId) {
        self.revise(id, |change| change.promote_uncleanly(leader));
        self.note(Notice::UncleanElection { partition: self.name_of(id), leader });
    }

    fn name_of(&self, id: TopicPartition) -> String {
        format!("{}-{}", self.image.topics[&id.topic].name, id.partition)
    }
}

impl Answer {
    /// A higher epoch alone proves nothing: its leader may have written records that nobody fetched, after
    /// which the next leader committed older ones at the same offsets without writing any of its own.
    fn cannot_be_abandoned(&self, keeper: &Self, state: &PartitionImage) -> bool {
        let is_of_the_last_leader = self.last_epoch == state.leader_epoch - 1;
        let is_of_the_same_leader = self.last_epoch >= 0 && self.last_epoch == keeper.last_epoch;
        is_of_the_same_leader || is_of_the_last_leader || keeper.end_offset == 0
    }
}

fn awaits(state: &PartitionImage, leader_epoch: i32) -> bool {
    state.leader == NO_LEADER && state.leader_epoch == leader_epoch
}
