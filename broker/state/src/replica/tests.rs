use std::sync::Arc;

use millrace_wire::{ErrorCode, Id128, TopicId, TopicPartition};

use super::*;
use crate::metadata::BrokerImage;

const LAG_MS: i64 = 1000;
const BROKER_EPOCH: i64 = 7;

/// Broker 0 leads a partition of brokers 0, 1 and 2, from offset 10 on.
struct Leader {
    replica: Replica,
    partition: PartitionImage,
    image: Image,
}

impl Leader {
    fn new(isr: &[NodeId], min_isr: usize) -> Self {
        let mut image = Image::default();
        for id in 0..3 {
            image.brokers.insert(id, Arc::new(BrokerImage { id, epoch: BROKER_EPOCH, ..Default::default() }));
        }
        let replica = Replica::new(ReplicaConfig { node: 0, lag_time_max_ms: LAG_MS, rules: Rules::ALL });
        let partition = PartitionImage { leader: 0, replicas: vec![0, 1, 2], min_isr, ..Default::default() };
        let mut leader = Self { replica, partition, image };
        leader.commit(isr);
        leader
    }

    fn commit(&mut self, isr: &[NodeId]) {
        self.partition.isr = isr.to_vec();
        self.partition.partition_epoch += 1;
        self.replica.apply(&self.partition, &self.image, 10, 0);
    }

    fn state(&mut self) -> &mut Leadership {
        self.replica.leadership_mut().unwrap()
    }

    fn fetch(&mut self, follower: NodeId, end_offset: i64, now_ms: i64) {
        let claim = Claim { broker_epoch: BROKER_EPOCH, start_offset: 0, end_offset };
        self.state().fetched(follower, claim, now_ms).unwrap();
    }

    fn proposed(&mut self, high_watermark: i64, now_ms: i64) -> Option<Vec<(NodeId, i64)>> {
        self.state().reconsider(high_watermark, now_ms);
        let partition = TopicPartition { topic: TopicId(Id128::default()), partition: 0 };
        self.state().proposal(partition).map(|change| change.isr)
    }
}

#[test]
fn the_slowest_in_sync_replica_sets_the_high_watermark() {
    let mut leader = Leader::new(&[0, 1, 2], 1);
    leader.fetch(1, 10, 0);
    assert!(leader.state().replicated_offset(0) < 0);
    leader.fetch(2, 8, 0);
    assert_eq!(leader.state().replicated_offset(0), 8);
}

#[test]
fn the_high_watermark_stands_still_below_the_minimum() {
    let mut leader = Leader::new(&[0], 2);
    leader.fetch(1, 10, 0);
    assert_eq!(leader.proposed(0, 0), Some(vec![(0, -1), (1, BROKER_EPOCH)]));
    assert!(leader.state().replicated_offset(0) < 0);
    leader.commit(&[0, 1]);
    assert_eq!(leader.state().replicated_offset(0), 10);
}

#[test]
fn a_follower_at_the_end_of_an_idle_log_stays_and_gets_a_whole_lag_after_a_write() {
    let mut leader = Leader::new(&[0, 1], 1);
    leader.fetch(1, 10, 0);
    assert_eq!(leader.proposed(10, 50 * LAG_MS), None);
    leader.state().written(11, 50 * LAG_MS);
    assert_eq!(leader.proposed(10, 51 * LAG_MS), None);
    assert_eq!(leader.proposed(10, 51 * LAG_MS + 1), Some(vec![(0, -1)]));
}

#[test]
fn a_follower_that_is_always_one_fetch_behind_stays() {
    let mut leader = Leader::new(&[0, 1], 1);
    for step in 1..20 {
        leader.state().written(10 + step, step * LAG_MS / 2);
        leader.fetch(1, 9 + step, step * LAG_MS / 2);
        assert_eq!(leader.proposed(9 + step, step * LAG_MS / 2), None);
    }
}

#[test]
fn both_sets_are_awaited_until_the_partition_epoch_changes() {
    let mut leader = Leader::new(&[0, 1], 1);
    leader.fetch(1, 9, 0);
    leader.fetch(2, 10, 2 * LAG_MS);
    assert_eq!(leader.proposed(9, 2 * LAG_MS), Some(vec![(0, -1), (2, BROKER_EPOCH)]));
    leader.state().written(20, 2 * LAG_MS);
    assert_eq!(leader.state().replicated_offset(9 * LAG_MS), 9);
    leader.fetch(1, 20, 9 * LAG_MS);
    assert_eq!(leader.state().replicated_offset(9 * LAG_MS), 10);
    leader.commit(&[0, 1]);
    assert_eq!(leader.state().replicated_offset(9 * LAG_MS), 20);
}

#[test]
fn a_claim_from_an_earlier_run_of_a_broker_does_not_count() {
    let mut leader = Leader::new(&[0], 1);
    let earlier = Claim { broker_epoch: BROKER_EPOCH - 1, start_offset: 0, end_offset: 10 };
    leader.state().fetched(1, earlier, 0).unwrap();
    assert_eq!(leader.proposed(10, 0), None);
    leader.fetch(1, 0, 0);
    assert_eq!(leader.state().fetched(1, earlier, 0), Err(ErrorCode::NotLeaderOrFollower));
    assert_eq!(leader.state().fetched(9, earlier, 0), Err(ErrorCode::NotLeaderOrFollower));
}

#[test]
fn a_new_epoch_forgets_the_followers_and_may_end_the_leadership() {
    let mut leader = Leader::new(&[0, 1], 1);
    leader.fetch(1, 10, 0);
    leader.partition.leader_epoch += 1;
    leader.commit(&[0, 1]);
    assert!(leader.state().replicated_offset(0) < 0);
    (leader.partition.leader, leader.partition.leader_epoch) = (1, 5);
    leader.commit(&[0, 1]);
    assert!(leader.replica.leadership().is_none());
    assert_eq!(leader.replica.followed(), Some(1));
}

#[test]
fn an_elected_leader_is_new_to_a_producer_for_a_minute_or_until_it_writes() {
    let mut leader = Leader::new(&[0, 1], 1);
    leader.partition.leader_epoch += 1;
    leader.commit(&[0, 1]);
    let cases = [(None, 0), (Some(9), 59_999), (Some(10), 0), (None, 60_000)];
    let are_new = cases.map(|(last_offset, now_ms)| leader.state().is_new_to(last_offset, now_ms));
    assert_eq!(are_new, [true, true, false, false]);
}
