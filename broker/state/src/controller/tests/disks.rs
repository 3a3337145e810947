//! Replicas that are offline, or full.

use super::*;
use crate::metadata::ACCESS_LEVEL;

impl Cluster {
    fn fail_disk(&mut self, broker: NodeId) -> Option<ErrorCode> {
        let (broker_epoch, partitions) = (self.epoch(broker), vec![self.id()]);
        code(self.run(Command::ReplicasOffline { broker, broker_epoch, partitions }).into_done())
    }

    fn say_full(&mut self, broker: NodeId, has_refused: bool) {
        let (broker_epoch, partitions) = (self.epoch(broker), Vec::from_iter(has_refused.then(|| self.id())));
        self.run(Command::ReplicasFull { broker, broker_epoch, partitions }).into_done().unwrap();
    }
}

#[test]
fn an_offline_replica_neither_leads_nor_joins_until_its_broker_restarts() {
    let mut cluster = Cluster::with_partition(3, &[1, 2, 3], 1);
    assert_eq!([cluster.fail_disk(3), cluster.fail_disk(1), cluster.fail_disk(1)], [None; 3]);
    cluster.propose(&[1, 2]);
    cluster.expect(2, &[2], &NONE, &NONE);
    assert_eq!(cluster.state().offline, [1, 3]);
    cluster.restart(1);
    cluster.propose(&[1, 2]);
    cluster.expect(2, &[1, 2], &NONE, &NONE);
    assert_eq!(cluster.state().offline, [3]);

    let moves = vec![Reassignment { topic: "manual".into(), partition: 0, target: Some(vec![1, 2]) }];
    cluster.run(Command::AlterReassignments { moves, allow_replication_factor_change: true });
    assert_eq!(cluster.state().offline, NONE);
}

#[test]
fn the_last_keeper_is_waited_for_unless_an_operator_gives_it_up() {
    let mut cluster = Cluster::with_partition(2, &[1, 2], 1);
    cluster.propose(&[1]);
    cluster.fail_disk(1);
    cluster.report(1, 0, 9);
    cluster.report(2, 0, 5);
    cluster.pass(10_000);
    cluster.expect(NO_LEADER, &NONE, &[1], &NONE);
    cluster.run(Command::ElectLeaders { election: Election::Unclean, partitions: None });
    cluster.expect(2, &[2], &NONE, &NONE);
}

#[test]
fn nothing_is_recorded_that_an_older_broker_could_not_read() {
    let mut cluster = Cluster::with_partition(2, &[1, 2], 1);
    cluster.start_with(2, |registration| registration.max_feature_level = ACCESS_LEVEL);
    let before = cluster.image.clone();
    assert_eq!(cluster.fail_disk(1), Some(ErrorCode::UnsupportedVersion));
    assert_eq!(cluster.image, before);
}

#[test]
fn a_full_broker_is_relieved_only_by_enough_replicas_that_have_room() {
    let mut cluster = Cluster::with_partition(4, &[1, 2, 3, 4], 2);
    [1, 2, 3].into_iter().for_each(|broker| cluster.say_full(broker, true));
    cluster.say_full(1, true);
    cluster.expect(1, &[1, 2, 3, 4], &NONE, &NONE);
    for _ in 0..2 {
        cluster.pass(3_000);
        [1, 2].into_iter().for_each(|broker| cluster.say_full(broker, false));
    }
    cluster.say_full(1, true);
    cluster.expect(3, &[2, 3, 4], &NONE, &NONE);
    let leader_epoch = cluster.state().leader_epoch;
    cluster.say_full(2, true);
    cluster.expect(3, &[3, 4], &NONE, &NONE);
    assert_eq!(cluster.state().leader_epoch, leader_epoch + 1);
}
