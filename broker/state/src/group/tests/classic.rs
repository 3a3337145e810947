//! The classic protocol's timeouts, static members and limits.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use millrace_wire::ErrorCode::*;

use super::requests::{REBALANCE_MS, SESSION_MS, Seat};
use super::rig::{NOTHING, Rig, error, slots};
use super::*;

fn newcomer() -> kafka_protocol::messages::JoinGroupRequest {
    Seat::default().join(&[0], NOTHING)
}

fn statics() -> [Seat; 2] {
    ["a", "b"].map(|instance| Seat::default().with_instance(instance))
}

#[test]
fn the_first_rebalance_waits_for_as_long_as_members_keep_coming() {
    let mut rig = Rig::with(|config| config.classic_initial_rebalance_delay_ms = 3000);
    let first = rig.join(&newcomer());
    rig.pass(2999);
    rig.join(&newcomer());
    rig.pass(1);
    rig.pass(2999);
    assert!(rig.is_parked(first));
    rig.pass(1);
    assert_eq!(rig.joined(first).members.len(), 2);
}

#[test]
fn a_silent_member_is_dropped_when_its_session_ends() {
    let mut rig = Rig::new();
    let [alive, silent] = rig.classic_pair(Default::default());
    rig.pass(SESSION_MS - 1);
    assert_eq!(rig.heartbeat(&alive), None);
    rig.pass(1);
    assert_eq!(rig.heartbeat(&alive), Some(RebalanceInProgress));
    assert_eq!(rig.heartbeat(&silent), Some(UnknownMemberId));
}

#[test]
fn a_member_that_does_not_join_again_is_dropped_after_the_rebalance_timeout() {
    let mut rig = Rig::new();
    let [leader, busy] = rig.classic_pair(Default::default());
    let ticket = rig.join(&leader.join(&[0], NOTHING));
    rig.pass_with(REBALANCE_MS, |rig| {
        assert_eq!(rig.heartbeat(&busy), Some(RebalanceInProgress));
        assert!(rig.is_parked(ticket));
    });
    assert_eq!(rig.joined(ticket).members.len(), 1);
    assert_eq!(rig.heartbeat(&busy), Some(UnknownMemberId));
}

#[test]
fn a_leader_that_never_assigns_is_dropped() {
    let mut rig = Rig::new();
    let tickets = [rig.join(&newcomer()), rig.join(&newcomer())];
    let [leader, follower] = tickets.map(|ticket| rig.seated(&Seat::default(), ticket));
    let ticket = rig.sync(&follower.sync([]));
    rig.pass_with(REBALANCE_MS, |rig| assert_eq!(rig.heartbeat(&leader), None));
    assert_eq!(error(rig.synced(ticket).error_code), Some(RebalanceInProgress));
    assert_eq!(rig.join_now(9, &follower.join(&[0], NOTHING)).leader, follower.id);
}

#[test]
fn an_id_that_is_never_used_holds_a_rebalance_up_for_one_session() {
    let mut rig = Rig::new();
    let seats = rig.classic_pair(Default::default());
    assert_eq!(error(rig.join_now(4, &newcomer()).error_code), Some(MemberIdRequired));
    let tickets = seats.map(|seat| rig.join(&seat.join(&[0], NOTHING)));
    assert!(rig.is_parked(tickets[0]));
    rig.pass(SESSION_MS);
    assert_eq!(rig.joined(tickets[0]).members.len(), 2);
}

#[test]
fn members_vote_among_the_protocols_that_all_offer() {
    let offering = |names: &[&'static str]| {
        let protocols = names.iter().map(|&name| JoinGroupRequestProtocol::default().with_name(name.into()));
        newcomer().with_protocols(protocols.collect())
    };
    let mut rig = Rig::new();
    let tickets =
        [&["x", "a", "b"][..], &["x", "b", "a"], &["b", "a"]].map(|names| rig.join(&offering(names)));
    assert_eq!(rig.joined(tickets[0]).protocol_name.unwrap().as_str(), "b");
    for misfit in [offering(&["x"]), offering(&[]), offering(&["a"]).with_protocol_type("connect".into())] {
        assert_eq!(error(rig.join_now(9, &misfit).error_code), Some(InconsistentGroupProtocol));
    }
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_fences_its_old_self() {
    let mut rig = Rig::new();
    let [leader, old] = rig.classic_pair(statics());
    let ticket = rig.join_in(9, &statics()[1].join(&[0], NOTHING));
    let new = rig.seated(&old, ticket);
    rig.reload();
    assert_eq!(decode_assignment(&rig.sync_now(&new.sync([])).assignment), slots(2..4));
    assert_eq!((rig.heartbeat(&leader), rig.heartbeat(&old)), (None, Some(FencedInstanceId)));
    assert_eq!(rig.commit(&old.commit((0, 2), 1)), Some(FencedInstanceId));
}

#[test]
fn a_restarted_static_leader_is_kept_from_assigning() {
    let mut rig = Rig::new();
    rig.classic_pair(statics());
    let modern = rig.join_now(9, &statics()[0].join(&[0], NOTHING));
    assert!(modern.skip_assignment && modern.leader == modern.member_id);
    let old = rig.join_now(5, &statics()[0].join(&[0], NOTHING));
    assert!(!old.skip_assignment && old.leader != old.member_id);
    rig.expect_state("Stable", 2);
}

#[test]
fn an_administrator_removes_a_static_member_by_its_instance_id() {
    let mut rig = Rig::new();
    rig.classic_pair(statics());
    assert_eq!(rig.coordinator.leave(&statics()[1].leave()).unwrap()[0].error_code, 0);
    rig.expect_state("PreparingRebalance", 1);
    let stayer = rig.coordinator.describe_classic(5, GROUP).members.remove(0);
    assert_eq!(
        (stayer.member_metadata.len(), decode_assignment(&stayer.member_assignment)),
        (0, slots(0..2))
    );
}

#[test]
fn a_wave_of_static_restarts_queues_one_snapshot() {
    let mut rig = Rig::new();
    rig.classic_pair(statics());
    let length = rig.log.len();
    let tickets: Vec<_> = (0..50).map(|_| rig.join_in(9, &statics()[1].join(&[0], NOTHING))).collect();
    let last = rig.seated(&statics()[1], tickets[49]);
    assert_eq!(rig.log.len(), length + 1);
    rig.reload();
    assert_eq!(rig.heartbeat(&last), None);
}

#[test]
fn a_full_group_turns_newcomers_away_and_stays_stable() {
    let mut rig = Rig::with(|config| config.classic_max_size = 2);
    rig.classic_pair(Default::default());
    assert_eq!(error(rig.join_now(3, &newcomer()).error_code), Some(GroupMaxSizeReached));
    rig.expect_state("Stable", 2);
}

#[test]
fn a_group_never_outgrows_the_batch_that_stores_it() {
    let mut rig = Rig::with(|config| config.max_batch_bytes = 20_000);
    let mut heavy = newcomer();
    heavy.protocols[0].metadata = vec![0; 6000].into();
    let tickets = [rig.join(&heavy), rig.join(&heavy)];
    assert_eq!(error(rig.joined(tickets[1]).error_code), Some(GroupMaxSizeReached));
    let leader = rig.seated(&Seat::default(), tickets[0]);
    let mut request = leader.sync([(leader.id.clone(), Slots::new())]);
    request.assignments[0].assignment = vec![0; 6000].into();
    assert_eq!(error(rig.sync_now(&request).error_code), Some(GroupMaxSizeReached));
}

#[test]
fn ids_that_are_handed_out_count_against_memory_until_they_lapse() {
    let mut rig = Rig::with(|config| config.max_state_bytes = 100_000);
    let refusal = |rig: &mut Rig| error(rig.join_now(9, &newcomer()).error_code);
    assert!((0..100).any(|_| refusal(&mut rig) == Some(GroupMaxSizeReached)));
    rig.pass(600_000);
    assert_eq!((rig.coordinator.room_bytes(), rig.coordinator.next_deadline_ms()), (100_000, None));
    assert_eq!(refusal(&mut rig), Some(MemberIdRequired));
}
