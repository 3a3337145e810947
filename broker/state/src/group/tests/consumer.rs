//! The `consumer` protocol, and changes between the two protocols.

use millrace_wire::ErrorCode::*;

use super::requests::{REBALANCE_MS, SESSION_MS, Seat, committed_offsets};
use super::rig::{NOTHING, Rig, error, slots};
use super::*;

fn first_member(rig: &mut Rig, mut seat: Seat) -> Seat {
    assert_eq!(rig.step(&mut seat, |seat| seat.subscribe(&[0], NOTHING)), Some(slots(0..4)));
    seat
}

/// The first has been told to give partitions 2 and 3 to the second.
fn amid_handover(rig: &mut Rig) -> [Seat; 2] {
    let (mut giver, mut taker) = (first_member(rig, Seat::named("a")), Seat::named("b"));
    assert_eq!(rig.step(&mut taker, |seat| seat.subscribe(&[0], NOTHING)), Some(Slots::new()));
    assert_eq!(rig.step(&mut giver, Seat::beat), Some(slots(0..2)));
    [giver, taker]
}

#[test]
fn a_partition_moves_only_once_its_owner_has_let_go() {
    let mut rig = Rig::new();
    let [mut giver, mut taker] = amid_handover(&mut rig);
    rig.reload();
    rig.step(&mut giver, |seat| seat.report(&slots(0..3)));
    assert_eq!(rig.step(&mut taker, Seat::beat), None);
    rig.expect_state("Reconciling", 2);
    rig.step(&mut giver, |seat| seat.report(&slots(0..2)));
    assert_eq!(rig.step(&mut taker, Seat::beat), Some(slots(2..4)));
    rig.expect_state("Stable", 2);
}

#[test]
fn a_partition_is_described_as_its_owners_until_it_has_let_go() {
    let mut rig = Rig::new();
    amid_handover(&mut rig);
    let members = rig.coordinator.describe_consumer(GROUP).members;
    let giver = members.iter().find(|member| member.member_id.as_str() == "a").unwrap();
    assert_eq!(giver.assignment.topic_partitions[0].partitions, [0, 1, 2, 3]);
    assert_eq!(giver.target_assignment.topic_partitions[0].partitions, [0, 1]);
}

#[test]
fn an_owner_that_does_not_let_go_is_dropped_after_the_rebalance_timeout() {
    let mut rig = Rig::new();
    let [mut giver, mut taker] = amid_handover(&mut rig);
    rig.pass_with(REBALANCE_MS, |rig| {
        assert_eq!((rig.step(&mut giver, Seat::beat), rig.step(&mut taker, Seat::beat)), (None, None));
    });
    assert_eq!(error(rig.beat(&giver.beat()).error_code), Some(UnknownMemberId));
    assert_eq!(rig.step(&mut taker, Seat::beat), Some(slots(0..4)));
}

#[test]
fn an_older_epoch_is_forgiven_only_for_partitions_that_stayed() {
    let mut rig = Rig::new();
    let [old, _] = amid_handover(&mut rig);
    let mut giver = old.clone();
    rig.step(&mut giver, |seat| seat.report(&slots(0..2)));
    assert_eq!(rig.commit(&old.commit((0, 1), 5)), None);
    assert_eq!(rig.commit(&old.commit((0, 2), 5)), Some(StaleMemberEpoch));
    assert_eq!(rig.beat(&old.report(&slots(0..2))).member_epoch, giver.epoch);
    for fenced in [old.report(&slots(0..3)), old.at(giver.epoch + 1).beat()] {
        assert_eq!(error(rig.beat(&fenced).error_code), Some(FencedMemberEpoch));
    }
}

#[test]
fn a_static_members_partitions_wait_for_it_for_one_session() {
    let mut rig = Rig::new();
    let old = first_member(&mut rig, Seat::named("old").with_instance("i"));
    let new = Seat::named("new").with_instance("i");
    assert_eq!(error(rig.beat(&new.subscribe(&[0], NOTHING)).error_code), Some(UnreleasedInstanceId));
    assert_eq!(rig.beat(&old.at(-2).beat()).member_epoch, -2);
    rig.reload();
    let new = first_member(&mut rig, new);
    assert_eq!(new.epoch, old.epoch);
    assert_eq!(error(rig.beat(&old.beat()).error_code), Some(FencedInstanceId));
    rig.beat(&new.at(-2).beat());
    rig.pass(SESSION_MS);
    rig.expect_state("Empty", 0);
}

#[test]
fn a_pattern_follows_the_topics_even_across_a_reload() {
    let (mut rig, mut seat) = (Rig::new(), Seat::named("a"));
    let by_pattern = |seat: &Seat, pattern: &'static str| {
        seat.subscribe(&[], NOTHING).with_subscribed_topic_regex(Some(pattern.into()))
    };
    assert_eq!(error(rig.beat(&by_pattern(&seat, "t[")).error_code), Some(InvalidRegularExpression));
    assert_eq!(rig.step(&mut seat, |seat| by_pattern(seat, "t[23]")), Some(Slots::new()));
    rig.resize(&[4, 4, 1]);
    assert_eq!(rig.step(&mut seat, Seat::beat), Some([(2, 0)].into()));
    rig.reload_with(image(&[4, 4, 0, 1]));
    assert_eq!(rig.step(&mut seat, |seat| seat.report(NOTHING)), Some([(3, 0)].into()));
}

#[test]
fn a_member_that_follows_the_last_one_is_assigned_at_once() {
    let mut rig = Rig::with(|config| config.consumer_assignment_interval_ms = 1000);
    let seat = first_member(&mut rig, Seat::named("a"));
    rig.beat(&seat.at(-1).beat());
    let empty = rig.coordinator.describe_consumer(GROUP);
    assert_eq!((empty.group_epoch, empty.assignment_epoch), (3, 3));
    first_member(&mut rig, Seat::named("b"));
}

#[test]
fn members_choose_the_assignor() {
    let mut rig = Rig::new();
    let asking = |name: &'static str| {
        Seat::named("a").subscribe(&[0], NOTHING).with_server_assignor(Some(name.into()))
    };
    assert_eq!(error(rig.beat(&asking("sticky")).error_code), Some(UnsupportedAssignor));
    assert_eq!(rig.beat(&asking("range")).error_code, 0);
    assert_eq!(rig.coordinator.describe_consumer(GROUP).assignor_name.as_str(), "range");
}

#[test]
fn a_full_group_or_coordinator_turns_newcomers_away() {
    for mut rig in [Rig::with(|it| it.consumer_max_size = 1), Rig::with(|it| it.max_state_bytes = 3500)] {
        first_member(&mut rig, Seat::named("a"));
        let refused = rig.beat(&Seat::named("b").subscribe(&[0], NOTHING));
        assert_eq!(error(refused.error_code), Some(GroupMaxSizeReached));
        rig.expect_state("Stable", 1);
    }
}

#[test]
fn a_subscription_that_no_batch_could_hold_is_refused() {
    let mut rig = Rig::with(|config| config.max_batch_bytes = 10_000);
    let refused = rig.beat(&Seat::named("a").subscribe(&Vec::from_iter(0..200), NOTHING));
    assert_eq!(refused.error_message.unwrap().as_str(), "A subscription can't be larger than 5000 bytes.");
}

#[test]
fn each_event_may_start_a_batch_and_is_not_split() {
    let mut rig = Rig::new();
    for id in ["a", "b", "c"] {
        rig.beat(&Seat::named(id).subscribe(&[0], NOTHING));
    }
    rig.pass(0);
    assert_eq!(rig.log.iter().filter(|record| record.may_start_batch).count(), 3);
}

#[test]
fn a_live_group_changes_protocol_and_back_with_its_partitions_and_offsets() {
    let mut rig = Rig::new();
    let [leader, follower] = rig.classic_pair([Seat::default(), Seat::default().with_instance("i")]);
    assert_eq!(rig.commit(&follower.commit((0, 2), 7)), None);
    let mut modern = Seat::named("modern").with_instance("i");
    assert_eq!(rig.step(&mut modern, |seat| seat.subscribe(&[0], NOTHING)), Some(slots(2..4)));
    rig.reload();
    assert_eq!(rig.heartbeat(&leader), None);
    assert_eq!(rig.coordinator.describe_consumer(GROUP).members.len(), 2);

    rig.step(&mut modern, |seat| seat.at(-1).beat());
    rig.reload();
    assert_eq!(error(rig.coordinator.describe_consumer(GROUP).error_code), Some(GroupIdNotFound));
    assert_eq!(rig.heartbeat(&leader), Some(RebalanceInProgress));
    assert_eq!(committed_offsets(&rig.coordinator), [((0, 2), 7)].into());
}

#[test]
fn an_upgrade_gives_out_what_the_classic_leader_had_left_over() {
    let mut rig = Rig::new();
    rig.classic_pair([Seat::default(), Seat::default().with_instance("i")]);
    rig.resize(&[6, 4]);
    let mut modern = Seat::named("modern").with_instance("i");
    assert_eq!(rig.step(&mut modern, |seat| seat.subscribe(&[0], NOTHING)).unwrap().len(), 3);
}

#[test]
fn only_an_empty_group_changes_protocol_if_the_policy_says_so() {
    let mut rig = Rig::with(|config| (config.migration.upgrade, config.migration.downgrade) = (false, false));
    rig.classic_pair(Default::default());
    let refused = rig.beat(&Seat::named("a").subscribe(&[0], NOTHING));
    assert!(refused.error_message.unwrap().contains("online upgrade is disabled"));
    rig.pass(SESSION_MS);
    first_member(&mut rig, Seat::named("a"));
    let refused = rig.join_now(3, &Seat::default().join(&[0], NOTHING));
    assert_eq!(error(refused.error_code), Some(InconsistentGroupProtocol));
    rig.pass(SESSION_MS);
    rig.classic_pair(Default::default());
}

#[test]
fn an_upgrade_that_no_batch_could_hold_is_refused() {
    let mut rig = Rig::with(|config| config.max_batch_bytes = 10_000);
    let group = kafka_protocol::messages::GroupId(text(&"g".repeat(3000)));
    for _ in 0..2 {
        rig.join(&Seat::default().join(&[0], NOTHING).with_group_id(group.clone()));
    }
    let refused = rig.beat(&Seat::named("a").subscribe(&[0], NOTHING).with_group_id(group.clone()));
    assert!(refused.error_message.unwrap().contains("would not fit"));
    assert_eq!(rig.coordinator.describe_classic(6, &group).members.len(), 2);
}
