//! When offsets expire, and when they go with their topic.

use millrace_wire::ErrorCode::*;

use super::requests::{SESSION_MS, Seat, committed_offsets};
use super::rig::{NOTHING, Rig};
use super::*;

const RETENTION_MS: i32 = 60_000;

fn rig() -> Rig {
    Rig::with(|config| {
        config.offsets_retention_ms = RETENTION_MS.into();
        config.offsets_retention_check_interval_ms = 1000;
    })
}

fn kept(rig: &Rig) -> Vec<Slot> {
    committed_offsets(&rig.coordinator).into_keys().collect()
}

#[test]
fn offsets_without_members_expire_one_by_one_and_take_the_group_along() {
    let mut rig = rig();
    rig.commit(&Seat::outside().commit((0, 0), 1));
    rig.pass(RETENTION_MS - 1000);
    rig.commit(&Seat::outside().commit((0, 1), 1));
    rig.reload();
    assert_eq!(kept(&rig), [(0, 0), (0, 1)]);
    rig.pass(1000);
    assert_eq!(kept(&rig), [(0, 1)]);
    rig.pass(RETENTION_MS);
    rig.reload();
    assert_eq!(rig.coordinator.group_count(), 0);
}

#[test]
fn a_classic_group_keeps_what_it_reads_until_it_has_been_empty_for_long() {
    let mut rig = rig();
    let seats = rig.classic_pair(Default::default());
    for slot in [(0, 0), (1, 0)] {
        assert_eq!(rig.commit(&seats[0].commit(slot, 1)), None);
    }
    rig.pass_with(2 * RETENTION_MS, |rig| {
        seats.iter().for_each(|seat| assert_eq!(rig.heartbeat(seat), None))
    });
    assert_eq!(kept(&rig), [(0, 0)]);
    rig.pass(SESSION_MS);
    rig.reload();
    rig.pass(RETENTION_MS - 1000);
    assert_eq!(kept(&rig), [(0, 0)]);
    rig.pass(1000);
    assert_eq!(rig.coordinator.group_count(), 0);
}

#[test]
fn a_consumer_group_keeps_what_it_subscribes_to() {
    let (mut rig, mut seat) = (rig(), Seat::named("a"));
    rig.step(&mut seat, |seat| seat.subscribe(&[], NOTHING).with_subscribed_topic_regex(Some(".*1".into())));
    for slot in [(0, 0), (1, 0)] {
        assert_eq!(rig.commit(&seat.commit(slot, 1)), None);
    }
    rig.pass_with(2 * RETENTION_MS, |rig| drop(rig.step(&mut seat, Seat::beat)));
    assert_eq!(kept(&rig), [(1, 0)]);
}

#[test]
fn an_old_client_chooses_its_own_retention() {
    let mut rig = rig();
    rig.coordinator.commit_offsets(2, &Seat::outside().commit((0, 0), 1).with_retention_time_ms(200_000));
    rig.reload();
    rig.pass(199_000);
    assert_eq!(kept(&rig), [(0, 0)]);
    rig.pass(1000);
    assert_eq!(kept(&rig), []);
}

#[test]
fn offsets_go_with_their_topic_even_if_no_coordinator_saw_it_go() {
    let mut rig = rig();
    for slot in [(0, 0), (1, 0)] {
        rig.commit(&Seat::outside().commit(slot, 1));
    }
    rig.resize(&[0, 4]);
    assert_eq!(kept(&rig), [(1, 0)]);
    // Another topic has taken the name.
    let mut reborn = Image::clone(&image(&[4]));
    reborn.topic_ids.insert("t1".into(), reborn.topic_ids["t0"]);
    rig.reload_with(reborn.into());
    assert_eq!(kept(&rig), []);
}

#[test]
fn a_full_coordinator_refuses_new_offsets_but_not_updates() {
    let mut rig = Rig::with(|config| config.max_state_bytes = 2200);
    let mut commit = |partition, offset| rig.commit(&Seat::outside().commit((0, partition), offset));
    assert_eq!([commit(0, 1), commit(1, 1), commit(2, 1)], [None, None, Some(InvalidCommitOffsetSize)]);
    assert_eq!(commit(0, 2), None);
}
