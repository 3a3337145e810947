//! One replica's role and, while it leads, how far its followers are and who should be in sync.
//!
//! The log keeps the offsets. This decides which of them are safe to acknowledge.

mod leadership;
#[cfg(test)]
mod tests;

pub use leadership::{Claim, Leadership};

use crate::metadata::{Image, NO_LEADER, NodeId, PartitionImage};
use crate::safety::Rules;

#[derive(Clone, Copy, Debug)]
pub struct ReplicaConfig {
    pub node: NodeId,
    /// How long a follower may stay behind before it leaves the ISR.
    pub lag_time_max_ms: i64,
    pub rules: Rules,
}

#[derive(Debug)]
pub struct Replica {
    config: ReplicaConfig,
    leader: NodeId,
    leader_epoch: i32,
    is_in_sync: bool,
    leadership: Option<Leadership>,
}

impl Replica {
    /// It neither leads nor follows until it has seen an image.
    pub fn new(config: ReplicaConfig) -> Self {
        Self { config, leader: NO_LEADER, leader_epoch: -1, is_in_sync: false, leadership: None }
    }

    /// Takes the role that the controller gave. `end_offset` is where this replica's log ends.
    pub fn apply(&mut self, partition: &PartitionImage, image: &Image, end_offset: i64, now_ms: i64) {
        if partition.leader_epoch != self.leader_epoch {
            // What followers said in another epoch proves nothing: they may have truncated since.
            let leads = partition.leader == self.config.node;
            self.leadership = leads.then(|| Leadership::new(self.config, end_offset, now_ms));
        }
        (self.leader, self.leader_epoch) = (partition.leader, partition.leader_epoch);
        self.is_in_sync = partition.isr.contains(&self.config.node);
        if let Some(leadership) = &mut self.leadership {
            leadership.apply(partition, image, now_ms);
        }
    }

    pub fn node(&self) -> NodeId {
        self.config.node
    }

    pub fn rules(&self) -> Rules {
        self.config.rules
    }

    /// -1 before the first image.
    pub fn leader_epoch(&self) -> i32 {
        self.leader_epoch
    }

    pub fn is_in_sync(&self) -> bool {
        self.is_in_sync
    }

    pub fn is_leaderless(&self) -> bool {
        self.leader == NO_LEADER && self.leader_epoch >= 0
    }

    /// The leader, if that is another broker.
    pub fn followed(&self) -> Option<NodeId> {
        Some(self.leader).filter(|&leader| leader != NO_LEADER && leader != self.config.node)
    }

    pub fn leadership(&self) -> Option<&Leadership> {
        self.leadership.as_ref()
    }

    pub fn leadership_mut(&mut self) -> Option<&mut Leadership> {
        self.leadership.as_mut()
    }
}
