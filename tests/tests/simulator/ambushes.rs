//! Sequences of faults that chance alone would hardly ever line up. Each stays within the run's budget.
//!
//! They return `None` if the partition is in no state for them.

use millrace_state::controller::{Command, Election};
use millrace_state::metadata::NodeId;

use crate::network::Outage::{self, Drops, Holds};
use crate::network::{CLIENTS, QUORUM};
use crate::world::World;

impl World {
    /// A follower loses its tail and is back before the proposal to admit it reaches the controller.
    pub async fn lose_the_joiner(&self) -> Option<()> {
        let (leader, followers) = self.cast(1)?;
        let lag_ms = self.plan.lag_time_max_ms as u64 + 2_000;
        self.block(followers[0], leader, Holds, lag_ms);
        self.executor.sleep(lag_ms).await;
        self.block(leader, QUORUM, Holds, 1_400);
        let has_proposal = || self.machine(leader).broker()?.replica()?.isr_change();
        self.executor.watch(&self.machine(leader).broker()?.changed, 500, has_proposal).await?;
        self.lose_power(self.machine(followers[0]), 0);
        self.block(followers[0], leader, Holds, 3_000);
        self.rest(3_000).await
    }

    /// A follower's fetch arrives after its replica was removed and added again.
    pub async fn replay_a_fetch(&self) -> Option<()> {
        let (leader, followers) = self.cast(1)?;
        let replicas = self.partition().filter(|it| it.replicas.len() > self.plan.min_isr)?.replicas;
        self.block(followers[0], leader, Holds, 1_000);
        self.executor.sleep(550).await;
        self.move_to(Some(replicas.iter().copied().filter(|id| *id != followers[0]).collect()));
        self.executor.sleep(150).await;
        self.move_to(Some(replicas));
        self.rest(1_500).await
    }

    /// A leader is deposed, truncates and copies its successor while it sends a range of its file.
    pub async fn race_a_truncation(&self) -> Option<()> {
        let (leader, followers) = self.cast(2)?;
        let (successor, reader) = (followers[0], followers[1]);
        self.block(leader, successor, Holds, 1_400);
        self.executor.sleep(700).await;
        self.block(leader, reader, Holds, 3_500);
        self.block(QUORUM, reader, Holds, 4_000);
        self.executor.sleep(500).await;
        self.hand_over(successor)?;
        self.rest(5_000).await
    }

    /// A leader of a moment writes what nobody fetches. Its predecessor returns and commits an older epoch's
    /// records at those offsets, but none of its own. Then all restart.
    pub async fn abandon_a_branch(&self) -> Option<()> {
        let (leader, followers) = self.cast(1)?;
        let (usurper, settling_ms) = (followers[0], self.plan.lag_time_max_ms as u64 + 1_500);
        followers.iter().for_each(|id| self.block(leader, *id, Drops, 1_200));
        self.executor.sleep(500).await;
        self.block(CLIENTS, leader, Drops, settling_ms + 1_500);
        for other in 1..=self.plan.brokers {
            self.block(usurper, other, Drops, settling_ms + 1_500);
        }
        self.hand_over(usurper)?;
        self.executor.sleep(700).await;
        self.hand_over(leader)?;
        self.executor.sleep(settling_ms).await;
        self.machines.iter().for_each(|machine| self.take_down(machine, 0));
        self.rest(3_000).await
    }

    /// The followers go down one by one, the leader loses power, and it is the first to return.
    pub async fn fell_the_last_replica(&self) -> Option<()> {
        let (leader, followers) = self.cast(1)?;
        for follower in followers {
            self.take_down(self.machine(follower), self.now_ms() + 8_000);
            self.executor.sleep(self.between(0, 1_000)).await;
        }
        self.executor.sleep(2_500).await;
        self.lose_power(self.machine(leader), 0);
        self.rest(7_000).await
    }

    /// The leader, and its in-sync followers in some order.
    fn cast(&self, least_followers: usize) -> Option<(NodeId, Vec<NodeId>)> {
        let partition = self.partition()?;
        let mut followers: Vec<_> =
            partition.isr.iter().copied().filter(|id| *id != partition.leader).collect();
        let turn = self.between(0, followers.len() as u64) as usize;
        followers.rotate_left(turn);
        (followers.len() >= least_followers).then_some((partition.leader, followers))
    }

    fn block(&self, from: NodeId, to: NodeId, outage: Outage, duration_ms: u64) {
        self.network.cut(from, to, outage, self.now_ms() + duration_ms);
    }

    fn hand_over(&self, successor: NodeId) -> Option<()> {
        let mut target = self.partition()?.target().to_vec();
        target.sort_by_key(|id| *id != successor);
        self.move_to(Some(target));
        self.enqueue(Command::ElectLeaders { election: Election::Preferred, partitions: None });
        Some(())
    }

    async fn rest(&self, longest_ms: u64) -> Option<()> {
        self.executor.sleep(self.between(longest_ms / 2, longest_ms)).await;
        Some(())
    }
}
