//! What a leader knows during one leader epoch.

use millrace_wire::{ErrorCode, TopicPartition};

use super::ReplicaConfig;
use crate::controller::IsrChange;
use crate::metadata::{Image, NodeId, PartitionImage};
use crate::safety::Rule;

/// Shorter than producers' delivery timeouts, so that doubts about a former leader never outlast them.
const NEWLY_ELECTED_MS: i64 = 60_000;

/// What a follower's fetch says of its log, which matches the leader's as far as it goes.
///
/// It stays true for as long as the leader epoch and the follower's broker epoch last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub broker_epoch: i64,
    pub start_offset: i64,
    pub end_offset: i64,
}

#[derive(Debug)]
struct Follower {
    id: NodeId,
    is_in_isr: bool,
    /// Whether the proposal in flight has it in the ISR.
    is_proposed: bool,
    /// Its broker's epoch, unless that is fenced or shutting down, or the replica is offline.
    live_epoch: Option<i64>,
    claim: Option<Claim>,
    /// The last time at which it had all that the leader had.
    caught_up_ms: Option<i64>,
    /// The leader's end at its last fetch, and the time of that.
    chased: Option<(i64, i64)>,
}

impl Follower {
    fn end_offset(&self) -> i64 {
        self.claim.map_or(-1, |claim| claim.end_offset)
    }

    fn keeps_up(&self, leader_end_offset: i64, since_ms: i64) -> bool {
        self.end_offset() >= leader_end_offset || self.caught_up_ms.is_some_and(|at_ms| at_ms >= since_ms)
    }

    /// Whether the claim came from the run of its broker that is serving now.
    fn is_live(&self) -> bool {
        self.claim.is_some_and(|claim| Some(claim.broker_epoch) == self.live_epoch)
    }
}

#[derive(Debug)]
pub struct Leadership {
    config: ReplicaConfig,
    epoch_start_offset: i64,
    began_ms: i64,
    end_offset: i64,
    leader_epoch: i32,
    partition_epoch: i32,
    has_min_isr: bool,
    followers: Vec<Follower>,
    /// The controller may commit it at any time until the partition epoch changes.
    proposal: Option<Vec<(NodeId, i64)>>,
}

impl Leadership {
    pub(super) fn new(config: ReplicaConfig, end_offset: i64, now_ms: i64) -> Self {
        Self {
            config,
            epoch_start_offset: end_offset,
            began_ms: now_ms,
            end_offset,
            leader_epoch: -1,
            partition_epoch: -1,
            has_min_isr: false,
            followers: Vec::new(),
            proposal: None,
        }
    }

    pub(super) fn apply(&mut self, partition: &PartitionImage, image: &Image, now_ms: i64) {
        if partition.partition_epoch != self.partition_epoch {
            self.proposal = None;
        }
        (self.leader_epoch, self.partition_epoch) = (partition.leader_epoch, partition.partition_epoch);
        self.has_min_isr = partition.isr.len() >= partition.min_isr;
        self.followers.retain(|follower| partition.replicas.contains(&follower.id));
        for &id in partition.replicas.iter().filter(|&&id| id != self.config.node) {
            let index = self.followers.iter().position(|follower| follower.id == id).unwrap_or_else(|| {
                self.followers.push(Follower {
                    id,
                    is_in_isr: false,
                    is_proposed: false,
                    live_epoch: None,
                    claim: None,
                    caught_up_ms: None,
                    chased: None,
                });
                self.followers.len() - 1
            });
            let follower = &mut self.followers[index];
            follower.is_in_isr = partition.isr.contains(&id);
            follower.is_proposed &= self.proposal.is_some();
            let broker = image.brokers.get(&id).filter(|broker| !broker.fenced && !broker.shutting_down);
            follower.live_epoch =
                broker.filter(|_| !partition.offline.contains(&id)).map(|broker| broker.epoch);
            if follower.is_in_isr {
                follower.caught_up_ms.get_or_insert(now_ms);
            }
        }
    }

    /// Until the high watermark reaches this, an earlier leader may have shown clients a higher one.
    pub fn epoch_start_offset(&self) -> i64 {
        self.epoch_start_offset
    }

    /// Whether it was just elected, and has stored nothing of a producer that last wrote at `last_offset`.
    pub fn is_new_to(&self, last_offset: Option<i64>, now_ms: i64) -> bool {
        self.leader_epoch > 0
            && now_ms < self.began_ms + NEWLY_ELECTED_MS
            && last_offset.is_none_or(|offset| offset < self.epoch_start_offset)
    }

    pub fn partition_epoch(&self) -> i32 {
        self.partition_epoch
    }

    /// Whether any follower that the high watermark may wait for is short of the end.
    pub fn has_laggards(&self) -> bool {
        self.followers.iter().any(|it| (it.is_in_isr || it.is_live()) && it.end_offset() < self.end_offset)
    }

    pub fn has_min_isr(&self) -> bool {
        self.has_min_isr
    }

    pub fn is_in_isr(&self, follower: NodeId) -> bool {
        self.followers.iter().any(|it| it.id == follower && it.is_in_isr)
    }

    /// The leader's own log now ends at `end_offset`.
    pub fn written(&mut self, end_offset: i64, now_ms: i64) {
        let before = std::mem::replace(&mut self.end_offset, end_offset);
        for follower in self.followers.iter_mut().filter(|follower| follower.end_offset() >= before) {
            follower.caught_up_ms = Some(now_ms);
        }
    }

    pub fn fetched(&mut self, id: NodeId, claim: Claim, now_ms: i64) -> Result<(), ErrorCode> {
        let follower = self.followers.iter_mut().find(|follower| follower.id == id);
        let follower = follower.ok_or(ErrorCode::NotLeaderOrFollower)?;
        if follower.claim.is_some_and(|earlier| earlier.broker_epoch > claim.broker_epoch) {
            return Err(ErrorCode::NotLeaderOrFollower);
        }
        // Under steady writes a follower is never at the end, but it reaches where the end last was.
        if let Some((_, at_ms)) = follower.chased.filter(|&(chased, _)| claim.end_offset >= chased) {
            follower.caught_up_ms = follower.caught_up_ms.max(Some(at_ms));
        }
        (follower.claim, follower.chased) = (Some(claim), Some((self.end_offset, now_ms)));
        Ok(())
    }

    /// The offset that the high watermark may rise to. Negative while it must stand still.
    pub fn replicated_offset(&self, now_ms: i64) -> i64 {
        let rules = self.config.rules;
        if !self.has_min_isr && rules.holds(Rule::HoldBelowMinIsr) {
            return -1;
        }
        let is_awaited = |follower: &&Follower| match &self.proposal {
            Some(_) if !rules.holds(Rule::WaitForProposedIsr) => follower.is_in_isr && follower.is_proposed,
            // One that is about to join counts too, or it could chase the high watermark for ever.
            _ => follower.is_in_isr || follower.is_proposed || self.could_join(follower, now_ms),
        };
        self.followers.iter().filter(is_awaited).map(Follower::end_offset).fold(self.end_offset, i64::min)
    }

    fn keeps_up(&self, follower: &Follower, now_ms: i64) -> bool {
        follower.keeps_up(self.end_offset, now_ms.saturating_sub(self.config.lag_time_max_ms))
    }

    fn could_join(&self, follower: &Follower, now_ms: i64) -> bool {
        follower.is_live() && self.keeps_up(follower, now_ms)
    }

    /// Proposes another ISR if one is due and no proposal is in flight.
    pub fn reconsider(&mut self, high_watermark: i64, now_ms: i64) {
        // This leader's high watermark may be behind the last one's, but the epoch's start is not.
        let needed_offset = match self.config.rules.holds(Rule::JoinAtEpochStart) {
            true => high_watermark.max(self.epoch_start_offset),
            false => high_watermark,
        };
        let belongs = |follower: &Follower| match follower.is_in_isr {
            true => self.keeps_up(follower, now_ms),
            false if follower.end_offset() < needed_offset => false,
            false if !self.config.rules.holds(Rule::JoinAtEpochStart) => follower.is_live(),
            false => self.could_join(follower, now_ms),
        };
        if self.proposal.is_some() || self.followers.iter().all(|it| belongs(it) == it.is_in_isr) {
            return;
        }
        let members = self.followers.iter().filter(|follower| belongs(follower));
        let members = members.map(|it| (it.id, it.live_epoch.filter(|_| !it.is_in_isr).unwrap_or(-1)));
        let isr: Vec<_> = [(self.config.node, -1)].into_iter().chain(members).collect();
        for follower in &mut self.followers {
            follower.is_proposed = isr.iter().any(|&(id, _)| id == follower.id);
        }
        self.proposal = Some(isr);
    }

    pub fn has_proposal(&self) -> bool {
        self.proposal.is_some()
    }

    pub fn proposal(&self, partition: TopicPartition) -> Option<IsrChange> {
        let (leader_epoch, partition_epoch) = (self.leader_epoch, self.partition_epoch);
        Some(IsrChange { partition, leader_epoch, partition_epoch, isr: self.proposal.clone()? })
    }

    /// The lowest start among the live followers' logs.
    pub fn lowest_start_offset(&self) -> Option<i64> {
        let live = self.followers.iter().filter(|follower| follower.live_epoch.is_some());
        live.map(|follower| follower.claim.map_or(-1, |claim| claim.start_offset)).min()
    }

    /// The in-sync followers whose logs reach `offset`, each with its end.
    pub fn holders_of(&self, offset: i64) -> impl Iterator<Item = (NodeId, i64)> {
        let in_sync = self.followers.iter().filter(|follower| follower.is_in_isr && follower.is_live());
        in_sync.filter_map(move |follower| {
            let claim = follower.claim.filter(|it| (it.start_offset..=it.end_offset).contains(&offset))?;
            Some((follower.id, claim.end_offset))
        })
    }
}
