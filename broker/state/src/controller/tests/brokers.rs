//! Registration, sessions, shutdown and removal.

use super::*;
use crate::metadata::{FOUNDING_LEVEL, TRANSACTION_STATE_TOPIC};

const DUPLICATE: Option<ErrorCode> = Some(ErrorCode::DuplicateBrokerRegistration);

#[test]
fn an_id_is_refused_to_other_folders_until_its_session_ends() {
    let mut cluster = Cluster::with_partition(2, &[1, 2], 1);
    let twin = Registration { directories: folders(&[77]), ..registration(1, 9) };
    assert_eq!(code(cluster.register(twin.clone())), DUPLICATE);
    cluster.expect(1, &[1, 2], &NONE, &NONE);
    cluster.silence(&[1]);
    let epoch = cluster.register(twin.clone()).unwrap();
    assert_eq!(cluster.notices, [Notice::Silent(1), Notice::NewFolders(1)]);
    let before = cluster.image.clone();
    assert_eq!((cluster.register(twin), &cluster.image), (Ok(epoch), &before));
}

#[test]
fn a_restart_is_let_in_at_once_and_the_run_before_is_not() {
    let mut cluster = Cluster::with_partition(2, &[1, 2], 1);
    let broker_epoch = cluster.epoch(1);
    cluster.restart(1);
    cluster.expect(2, &[2], &NONE, &NONE);
    let stale = Command::Heartbeat { broker: 1, broker_epoch, applied_position: 0, wants: Wants::Shutdown };
    assert_eq!(code(cluster.run(stale).into_standing()), Some(ErrorCode::StaleBrokerEpoch));
    cluster.silence(&[1]);
    assert_eq!(code(cluster.register(registration(1, 1))), DUPLICATE);
    // Unless its clock was set back.
    cluster.pass(30_000);
    assert_eq!(code(cluster.register(registration(1, 1))), None);
}

#[test]
fn a_broker_must_know_the_feature_level() {
    let old = Registration { max_feature_level: FOUNDING_LEVEL - 1, ..registration(2, 1) };
    assert_eq!(code(Cluster::new(1).register(old)), Some(ErrorCode::UnsupportedVersion));
}

#[test]
fn the_release_without_transactions_may_join_until_their_topic_is_made() {
    let old = |id| Registration { max_feature_level: FOUNDING_LEVEL, ..registration(id, 1) };
    let (mut mixed, mut upgraded) = (Cluster::new(1), Cluster::new(1));
    assert_eq!(code(mixed.register(old(2))), None);
    for (cluster, refusal) in [(&mut mixed, None), (&mut upgraded, Some(ErrorCode::UnsupportedVersion))] {
        assert_eq!(cluster.create(counted(TRANSACTION_STATE_TOPIC, 1, 1)), None);
        assert_eq!(code(cluster.register(old(3))), refusal);
    }
}

#[test]
fn a_broker_serves_once_it_asks_and_has_seen_its_registration() {
    let mut cluster = Cluster::new(1);
    let broker_epoch = cluster.register(registration(2, 1)).unwrap();
    assert_eq!(cluster.heartbeat(2, Wants::Fenced), Standing::Fenced);
    let applied_position = cluster.image.position - 1;
    let early = Command::Heartbeat { broker: 2, broker_epoch, applied_position, wants: Wants::Serving };
    assert_eq!(cluster.run(early).into_standing(), Ok(Standing::Fenced));
    assert_eq!(cluster.heartbeat(2, Wants::Serving), Standing::Serving);
    assert_eq!(cluster.heartbeat(2, Wants::Fenced), Standing::Serving);
}

#[test]
fn silence_fences_after_a_session_but_a_pause_of_the_controller_does_not() {
    let mut cluster = Cluster::with_partition(3, &[1, 2, 3], 1);
    cluster.now_ms += 60_000;
    cluster.commit(|draft| draft.tick());
    cluster.pass(TICK_MS);
    cluster.running.remove(&1);
    cluster.pass(1_900);
    cluster.expect(1, &[1, 2, 3], &NONE, &NONE);
    cluster.pass(100);
    cluster.expect(2, &[2, 3], &NONE, &NONE);
}

#[test]
fn a_new_controller_gives_whole_sessions_unless_it_knows_better() {
    let mut cluster = Cluster::with_partition(3, &[1, 2, 3], 1);
    cluster.running.retain(|id| *id == 3);
    cluster.now_ms = 10_000;
    cluster.controller = Controller::new(ControllerConfig::default(), &cluster.image, 10_000);
    cluster.controller.last_heard(1, 8_500);
    cluster.pass(500);
    cluster.expect(2, &[2, 3], &NONE, &NONE);
    cluster.pass(1_500);
    cluster.expect(3, &[3], &NONE, &NONE);
}

#[test]
fn a_broker_stops_only_when_the_others_know_its_successors() {
    let mut cluster = Cluster::with_partition(3, &[1, 2, 3], 1);
    assert_eq!(cluster.heartbeat(1, Wants::Shutdown), Standing::ShuttingDown);
    cluster.expect(2, &[2, 3], &NONE, &NONE);
    cluster.propose(&[1, 2, 3]);
    cluster.expect(2, &[2, 3], &NONE, &NONE);
    for other in [2, 3] {
        assert_eq!(cluster.heartbeat(1, Wants::Shutdown), Standing::ShuttingDown);
        cluster.heartbeat(other, Wants::Serving);
    }
    assert_eq!(cluster.heartbeat(1, Wants::Shutdown), Standing::MayStop);
    assert_eq!(cluster.heartbeat(1, Wants::Serving), Standing::MayStop);
    assert!(!cluster.image.is_live(1));
}

#[test]
fn only_a_clean_restart_of_all_folders_is_trusted() {
    for (epochs_behind, kept, is_trusted) in
        [(0, &[1, 8, 9][..], true), (1, &[1, 8], false), (0, &[1], false)]
    {
        let mut cluster = Cluster::new(2);
        cluster.start_with(1, |it| it.directories = folders(&[1, 8]));
        cluster.create(manual(&[(0, &[1, 2])]));
        cluster.silence(&[2]);
        assert_eq!(cluster.heartbeat(1, Wants::Shutdown), Standing::MayStop);
        cluster.expect(NO_LEADER, &NONE, &[1], &NONE);
        let clean_epoch = Some(cluster.epoch(1) - epochs_behind);
        cluster.start_with(1, |it| (it.clean_epoch, it.directories) = (clean_epoch, folders(kept)));
        match is_trusted {
            true => cluster.expect(1, &[1], &NONE, &NONE),
            false => cluster.expect(NO_LEADER, &NONE, &NONE, &[1]),
        }
    }
}

#[test]
fn a_stopped_broker_can_be_removed_and_is_not_waited_for() {
    let mut cluster = Cluster::with_partition(2, &[1, 2], 1);
    let unregister = |cluster: &mut Cluster, id| code(cluster.run(Command::UnregisterBroker(id)).into_done());
    assert_eq!(unregister(&mut cluster, 1), Some(ErrorCode::InvalidRequest));
    cluster.silence(&[2, 1]);
    cluster.resume(2);
    let last_epoch = cluster.epoch(1);
    assert_eq!(unregister(&mut cluster, 1), None);
    assert_eq!(unregister(&mut cluster, 1), Some(ErrorCode::BrokerIdNotRegistered));
    cluster.report(2, 0, 5);
    cluster.expect(2, &[2], &NONE, &NONE);
    cluster.restart(1);
    assert!(cluster.epoch(1) > last_epoch);
}

#[test]
fn the_minimum_isr_comes_from_the_nearest_setting() {
    let mut cluster = Cluster::new(4);
    cluster.create(manual(&[(0, &[1, 2, 3])]));
    cluster.start_with(4, |it| it.defaults.min_insync_replicas = 3);
    assert_eq!(cluster.state().min_isr, 1);
    cluster.start_with(3, |it| it.defaults.min_insync_replicas = 2);
    assert_eq!(cluster.state().min_isr, 2);
    cluster.edit(ConfigResource::Broker(None), false, "min.insync.replicas", ConfigEdit::Set("1".into()));
    assert_eq!(cluster.state().min_isr, 1);
    cluster.set("min.insync.replicas", " 7 ");
    assert_eq!(cluster.state().min_isr, 3);
}
