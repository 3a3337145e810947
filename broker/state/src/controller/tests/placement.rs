//! Where replicas go, and how they move.

use super::*;
use crate::metadata::CONSUMER_OFFSETS_TOPIC;

impl Cluster {
    fn reassign_in(&mut self, topic: &str, target: Option<&[NodeId]>, may_resize: bool) -> Option<ErrorCode> {
        let moves = vec![Reassignment { topic: topic.into(), partition: 0, target: target.map(Vec::from) }];
        let command = Command::AlterReassignments { moves, allow_replication_factor_change: may_resize };
        code(self.run(command).into_reassignments().remove(0))
    }

    fn reassign(&mut self, target: Option<&[NodeId]>) {
        assert_eq!(self.reassign_in("manual", target, true), None);
    }

    #[track_caller]
    fn expect_move(&self, replicas: &[NodeId], adding: &[NodeId], removing: &[NodeId]) {
        let state = self.state();
        assert_eq!(
            (&state.replicas[..], &state.adding[..], &state.removing[..]),
            (replicas, adding, removing)
        );
        assert_eq!(state.is_reassigning(), adding.len() + removing.len() > 0);
    }

    fn catch_up(&mut self, name: &str) {
        let topic = self.image.topic_named(name).unwrap().clone();
        for (state, partition) in topic.partitions.iter().zip(0..) {
            let isr = state.replicas.iter().map(|id| (*id, self.epoch(*id))).collect();
            let PartitionImage { leader_epoch, partition_epoch, .. } = *state;
            let partition = TopicPartition { topic: topic.id, partition };
            self.send(state.leader, IsrChange { partition, leader_epoch, partition_epoch, isr });
        }
    }
}

/// How often each broker is among the first `depth` replicas.
fn shares(partitions: &[Vec<NodeId>], depth: usize) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    partitions.iter().flat_map(|it| &it[..depth]).for_each(|id| *counts.entry(id).or_insert(0) += 1);
    counts.into_values().collect()
}

#[test]
fn leaders_replicas_and_successors_are_balanced() {
    for (brokers, factor) in [(2, 2), (3, 2), (4, 3), (5, 3), (7, 4)] {
        let mut cluster = Cluster::new(brokers as NodeId);
        cluster.create(counted("before", 1, 1));
        cluster.create(counted("t", (brokers * (brokers - 1)) as i32, factor as i16));
        let placed = cluster.replicas("t");
        assert_eq!(shares(&placed, 1), vec![brokers - 1; brokers]);
        assert_eq!(shares(&placed, factor), vec![(brokers - 1) * factor; brokers]);
        assert_eq!(BTreeSet::from_iter(placed.iter().map(|it| (it[0], it[1]))).len(), placed.len());
    }
}

#[test]
fn small_topics_are_balanced_together() {
    let mut cluster = Cluster::new(4);
    let place = |nth: i32| {
        cluster.create(counted(&nth.to_string(), 1, 2));
        cluster.replicas(&nth.to_string()).remove(0)
    };
    let placed: Vec<_> = (0..12).map(place).collect();
    assert_eq!((shares(&placed, 1), shares(&placed, 2)), (vec![3; 4], vec![6; 4]));
}

#[test]
fn each_partition_spans_as_many_racks_as_it_can() {
    for (racks, factor, spanned) in [("aabbcc", 3, 3), ("aaab", 2, 2), ("aabb", 3, 2)] {
        let mut cluster = Cluster::new(0);
        (1..)
            .zip(racks.chars())
            .for_each(|(id, rack)| cluster.start_with(id, |it| it.rack = Some(rack.into())));
        cluster.create(counted("t", 60, factor));
        let placed = cluster.replicas("t");
        for replicas in &placed {
            let used = BTreeSet::from_iter(replicas.iter().map(|id| racks.as_bytes()[*id as usize - 1]));
            assert_eq!(used.len(), spanned, "{racks} {replicas:?}");
        }
        assert_eq!(shares(&placed, 1), vec![60 / racks.len(); racks.len()]);
        if racks != "aaab" {
            assert_eq!(shares(&placed, 3), vec![180 / racks.len(); racks.len()]);
        }
    }
}

#[test]
fn a_broker_that_is_down_gets_a_replica_only_if_it_must() {
    let mut cluster = Cluster::new(3);
    cluster.silence(&[2]);
    assert_eq!([cluster.create(counted("two", 4, 2)), cluster.create(counted("three", 4, 3))], [None; 2]);
    assert_eq!(shares(&cluster.replicas("two"), 2), [4, 4]);
    for state in &cluster.image.topic_named("three").unwrap().partitions {
        assert_eq!((&state.replicas[..2], state.replicas[2]), (&state.isr[..], 2));
    }
    cluster.silence(&[1, 3]);
    assert_eq!(cluster.create(counted("one", 1, 1)), Some(ErrorCode::InvalidReplicationFactor));
}

#[test]
fn a_move_completes_once_the_new_replicas_are_in_sync_and_make_the_minimum() {
    let mut cluster = Cluster::with_partition(4, &[1, 2, 3], 3);
    cluster.reassign(Some(&[4, 2, 3]));
    cluster.expect_move(&[4, 2, 3, 1], &[4], &[1]);
    cluster.propose(&[1, 2, 4]);
    cluster.expect_move(&[4, 2, 3, 1], &[4], &[1]);
    cluster.propose(&[1, 2, 3, 4]);
    cluster.expect_move(&[4, 2, 3], &NONE, &NONE);
    cluster.expect(4, &[4, 2, 3], &NONE, &NONE);
}

#[test]
fn the_replica_count_changes_if_allowed_and_caps_the_minimum() {
    let mut cluster = Cluster::with_partition(3, &[1], 2);
    assert_eq!(
        cluster.reassign_in("manual", Some(&[1, 2]), false),
        Some(ErrorCode::InvalidReplicationFactor)
    );
    cluster.reassign(Some(&[1, 2, 3]));
    assert_eq!(cluster.state().min_isr, 1);
    cluster.propose(&[1, 2, 3]);
    assert_eq!(cluster.state().min_isr, 2);
    let leader_epoch = cluster.state().leader_epoch;
    cluster.reassign(Some(&[1]));
    cluster.expect_move(&[1], &NONE, &NONE);
    assert_eq!((cluster.state().min_isr, cluster.state().leader_epoch), (1, leader_epoch + 1));
}

#[test]
fn cancelling_restores_the_order_but_drops_no_needed_copy() {
    let mut cluster = Cluster::with_partition(5, &[1, 2], 2);
    cluster.reassign(Some(&[2, 3]));
    cluster.reassign(Some(&[4, 5]));
    cluster.expect_move(&[4, 5, 2, 1], &[4, 5], &[2, 1]);
    cluster.propose(&[1, 4]);
    cluster.reassign(None);
    cluster.expect_move(&[1, 2, 4], &NONE, &[4]);
    cluster.propose(&[1, 2, 4]);
    cluster.expect_move(&[1, 2], &NONE, &NONE);
    assert_eq!(cluster.reassign_in("manual", None, true), Some(ErrorCode::NoReassignmentInProgress));
}

#[test]
fn an_internal_topic_grows_with_the_cluster_unless_somebody_chose_its_size() {
    for (configured, is_shrunk, expected) in [(None, false, 3), (Some(1), false, 1), (None, true, 2)] {
        let mut cluster = Cluster::new(1);
        let layout = Layout::internal(6, configured);
        assert_eq!(cluster.create(NewTopic { layout, ..counted(CONSUMER_OFFSETS_TOPIC, 1, 1) }), None);
        for joiner in 2..=4 {
            cluster.restart(joiner);
            cluster.pass(1_000);
            cluster.catch_up(CONSUMER_OFFSETS_TOPIC);
            if is_shrunk && joiner == 2 {
                cluster.reassign_in(CONSUMER_OFFSETS_TOPIC, Some(&[1]), true);
            }
        }
        let placed = cluster.replicas(CONSUMER_OFFSETS_TOPIC);
        assert!(placed[1..].iter().all(|replicas| replicas.len() == expected), "{placed:?}");
        assert_eq!(placed[0].len(), if is_shrunk { 1 } else { expected });
        if expected == 3 {
            assert_eq!(shares(&placed, 1), [2, 2, 2]);
        }
    }
}
