//! The ISR, eligible replicas, recoveries and elections.

use super::*;
use crate::controller::recovery::PATIENCE_MS;

impl Cluster {
    fn elect(&mut self, election: Election) -> Option<ErrorCode> {
        let partitions = Some(vec![("manual".to_owned(), 0)]);
        code(self.run(Command::ElectLeaders { election, partitions }).into_elections().remove(0).result)
    }

    fn lose(&mut self, broker: NodeId, at_start: bool) {
        let (broker_epoch, partitions) = (self.epoch(broker), vec![self.id()]);
        self.run(Command::ReplicasLost { broker, broker_epoch, partitions, at_start }).into_done().unwrap();
    }
}

#[test]
fn a_stale_proposal_is_ignored_and_an_unfit_one_is_answered_with_an_epoch() {
    let mut cluster = Cluster::with_partition(4, &[1, 2, 3], 1);
    let stale = cluster.proposal(&[1]);
    cluster.propose(&[1, 2]);
    let before = cluster.state();
    cluster.send(1, stale);
    cluster.send(2, cluster.proposal(&[2]));
    assert_eq!(cluster.state(), before);

    let of_the_run_before = cluster.proposal(&[1, 2, 3]);
    cluster.restart(3);
    cluster.send(1, of_the_run_before);
    cluster.silence(&[3]);
    for unfit in [&[1, 2, 3][..], &[2], &[1, 4], &[1, 1], &[]] {
        cluster.propose(unfit);
    }
    assert_eq!(cluster.state(), PartitionImage { partition_epoch: before.partition_epoch + 6, ..before });
}

#[test]
fn replicas_dropped_below_the_minimum_stay_eligible_until_it_is_met() {
    let mut cluster = Cluster::with_partition(3, &[1, 2, 3], 2);
    cluster.propose(&[1, 2]);
    cluster.propose(&[1]);
    cluster.expect(1, &[1], &[2], &NONE);
    cluster.silence(&[1]);
    cluster.expect(2, &[2], &[1], &NONE);
    cluster.restart(1);
    cluster.expect(2, &[2], &NONE, &[1]);
    cluster.propose(&[2, 3]);
    cluster.expect(2, &[2, 3], &NONE, &NONE);
    cluster.propose(&[2]);
    cluster.set("min.insync.replicas", 1);
    cluster.expect(2, &[2], &NONE, &NONE);
}

#[test]
fn a_recovery_waits_for_all_that_were_eligible_and_takes_the_longest_log() {
    let mut cluster = Cluster::with_partition(3, &[1, 2, 3], 2);
    cluster.silence(&[3, 2, 1]);
    cluster.restart(1);
    cluster.restart(3);
    cluster.report(1, 0, 7);
    cluster.report(3, 0, 5);
    cluster.pass(10_000);
    cluster.expect(NO_LEADER, &NONE, &[2], &[1]);
    assert_eq!(cluster.notices[3..], [Notice::Waiting { partition: "manual-0".into(), brokers: vec![2] }]);
    // A restart voids an answer.
    cluster.restart(1);
    cluster.restart(2);
    cluster.report(2, 0, 6);
    cluster.expect(NO_LEADER, &NONE, &NONE, &[1, 2]);
    cluster.report(1, 0, 4);
    cluster.expect(2, &[2], &NONE, &[1]);
}

#[test]
fn an_outsider_wins_only_if_its_log_cannot_be_an_abandoned_branch() {
    // Epoch 0 was broker 1's, epoch 1 broker 2's, and epoch 2 that of broker 3, which is the only keeper.
    for (outsider, keeper, winner) in [
        ((1, 9), (0, 5), 3),
        ((0, 9), (0, 5), 2),
        ((2, 9), (0, 5), 2),
        ((1, 9), (-1, 0), 2),
        ((0, 9), (2, 5), 3),
        ((2, 4), (-1, 5), 3),
        ((-1, 9), (-1, 5), 3),
    ] {
        let mut cluster = Cluster::with_partition(3, &[1, 2, 3], 1);
        cluster.silence(&[1, 2]);
        cluster.restart(3);
        cluster.restart(2);
        cluster.report(3, keeper.0, keeper.1);
        assert_eq!(cluster.state().leader, NO_LEADER);
        cluster.report(2, outsider.0, outsider.1);
        assert_eq!(cluster.state().leader, winner, "{outsider:?} {keeper:?}");
    }
}

#[test]
fn a_recovery_gives_up_on_a_running_outsider_that_does_not_answer() {
    let mut cluster = Cluster::with_partition(2, &[1, 2], 1);
    cluster.propose(&[1]);
    cluster.restart(1);
    cluster.report(1, 0, 5);
    cluster.pass(PATIENCE_MS + 1_000);
    cluster.expect(1, &[1], &NONE, &NONE);
}

#[test]
fn a_wiped_replica_waits_for_every_peer() {
    let mut cluster = Cluster::with_partition(3, &[1, 2, 3], 1);
    cluster.silence(&[3, 2, 1]);
    cluster.start_with(1, |it| it.directories = folders(&[77]));
    cluster.resume(2);
    cluster.report(1, -1, 0);
    cluster.report(2, 0, 3);
    cluster.pass(10_000);
    cluster.expect(NO_LEADER, &NONE, &NONE, &[2, 3]);
    cluster.resume(3);
    cluster.report(3, 0, 4);
    cluster.expect(3, &[3], &NONE, &NONE);
}

#[test]
fn a_lost_replica_is_no_keeper_and_a_late_report_of_it_is_ignored() {
    let mut cluster = Cluster::with_partition(2, &[1, 2], 2);
    cluster.lose(2, true);
    cluster.expect(1, &[1, 2], &NONE, &NONE);
    cluster.lose(2, false);
    cluster.expect(1, &[1], &NONE, &NONE);
    assert_eq!(cluster.state().leader_epoch, 1);
}

#[test]
fn a_sole_replica_leads_whatever_it_has_lost() {
    let mut cluster = Cluster::with_partition(2, &[1], 2);
    cluster.lose(1, false);
    cluster.expect(1, &[1], &NONE, &NONE);
    cluster.silence(&[1]);
    cluster.expect(NO_LEADER, &NONE, &[1], &NONE);
    cluster.start_with(1, |it| it.directories = folders(&[77]));
    cluster.expect(1, &[1], &NONE, &NONE);
}

#[test]
fn an_unclean_election_needs_a_setting_or_a_request() {
    for by_request in [false, true] {
        let mut cluster = Cluster::with_partition(3, &[1, 2, 3], 1);
        assert_eq!(cluster.elect(Election::Unclean), Some(ErrorCode::ElectionNotNeeded));
        cluster.silence(&[2, 3, 1]);
        assert_eq!(cluster.elect(Election::Unclean), Some(ErrorCode::EligibleLeadersNotAvailable));
        for (broker, end_offset) in [(2, 4), (3, 6)] {
            cluster.resume(broker);
            cluster.report(broker, 0, end_offset);
        }
        cluster.pass(10_000);
        cluster.expect(NO_LEADER, &NONE, &[1], &NONE);
        match by_request {
            true => assert_eq!(cluster.elect(Election::Unclean), None),
            false => cluster.set("unclean.leader.election.enable", true),
        }
        cluster.pass(1_000);
        cluster.expect(3, &[3], &NONE, &NONE);
        assert_eq!(
            cluster.notices.pop(),
            Some(Notice::UncleanElection { partition: "manual-0".into(), leader: 3 })
        );
    }
}

#[test]
fn the_preferred_leader_returns_by_itself_or_when_asked() {
    for auto_leader_rebalance in [true, false] {
        let mut cluster = Cluster::with_partition(2, &[1, 2], 1);
        assert_eq!(cluster.elect(Election::Preferred), Some(ErrorCode::ElectionNotNeeded));
        cluster.restart(1);
        cluster.pass(6_000);
        assert_eq!(cluster.elect(Election::Preferred), Some(ErrorCode::PreferredLeaderNotAvailable));
        cluster.propose(&[1, 2]);
        let config = ControllerConfig { auto_leader_rebalance, ..ControllerConfig::default() };
        cluster.controller = Controller::new(config, &cluster.image, cluster.now_ms);
        cluster.pass(5_000);
        let all = Command::ElectLeaders { election: Election::Preferred, partitions: None };
        assert_eq!(cluster.run(all).into_elections().len(), usize::from(!auto_leader_rebalance));
        cluster.expect(1, &[1, 2], &NONE, &NONE);
    }
}
