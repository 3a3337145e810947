"""The classic group protocol: JoinGroup, SyncGroup, Heartbeat and LeaveGroup."""

import pytest

from harness import errors
from harness.compare import on_both
from harness.members import ClassicMember, await_state, rebalance, stable_member


@on_both
def test_every_version_finds_the_coordinator(peer):
    group = peer.new_group()
    for version in peer.versions["FindCoordinator"]:
        answer = peer.call("FindCoordinator", version, key=group, coordinator_keys=[group, "other"])
        for found in answer.coordinators if version >= 4 else [answer]:
            assert (found.error_code, found.port) == (errors.NONE, peer.broker.port)


@on_both
def test_every_version_takes_a_member_through_its_life(peer):
    for version in peer.versions["JoinGroup"]:
        member = ClassicMember(peer, peer.new_group(), version=version)
        joined = member.join()
        assert (joined.generation_id, joined.leader) == (1, member.id)
        assert member.sync({member: b"\xffopaque"}).assignment == b"\xffopaque"
        assert member.heartbeat() == errors.NONE
        assert member.leave() == errors.NONE
        assert member.heartbeat() == errors.UNKNOWN_MEMBER_ID


@on_both
def test_a_first_join_gets_a_member_id_from_version_4(peer):
    member = ClassicMember(peer, peer.new_group(), version=4)
    member.send_join()
    answer = member.connection.receive()
    assert answer.error_code == errors.MEMBER_ID_REQUIRED
    assert answer.member_id.startswith("interop-")


@on_both
def test_only_the_leader_sees_the_members_opaque_metadata(peer):
    first = stable_member(peer, protocols={"a": b"\0\1", "b": b"\xfe"})
    second = ClassicMember(peer, first.group, protocols={"b": b"not a subscription"})
    second.begin_join()
    await_state(peer, first.group, "PreparingRebalance")
    led, followed = first.join(), second.end_join()
    assert led.protocol_name == followed.protocol_name == "b"
    metadata = {each.member_id: each.metadata for each in led.members}
    assert metadata == {first.id: b"\xfe", second.id: b"not a subscription"}
    assert (followed.leader, followed.members) == (first.id, [])
    second.send_sync()
    first.sync({first: b"one"})
    assert second.connection.receive().assignment == b""


@on_both
def test_heartbeats_and_commits_follow_the_phases_of_a_rebalance(peer):
    topic, first = peer.create_topic(), stable_member(peer)
    second = ClassicMember(peer, first.group)
    second.begin_join()
    await_state(peer, first.group, "PreparingRebalance")
    peer.describe_group(first.group)
    assert first.heartbeat() == errors.REBALANCE_IN_PROGRESS
    assert first.sync().error_code == errors.REBALANCE_IN_PROGRESS
    assert first.commit(topic, 1) == errors.NONE

    first.join()
    second.end_join()
    assert peer.describe_group(first.group).group_state == "CompletingRebalance"
    assert second.heartbeat() == errors.NONE
    assert first.commit(topic, 2) == errors.REBALANCE_IN_PROGRESS

    first.sync({first: b"one", second: b"two"})
    assert second.sync().assignment == b"two"
    assert second.commit(topic, 3) == errors.NONE


@on_both
def test_a_wrong_generation_or_member_is_refused(peer):
    topic, member = peer.create_topic(), stable_member(peer)
    member.generation += 1
    codes = member.heartbeat(), member.sync().error_code, member.commit(topic, 1)
    assert set(codes) == {errors.ILLEGAL_GENERATION}
    member.generation -= 1
    member.id = "stranger"
    codes = member.heartbeat(), member.sync().error_code, member.commit(topic, 1), member.leave()
    assert {*codes, member.join().error_code} == {errors.UNKNOWN_MEMBER_ID}


@on_both
def test_a_member_of_an_unknown_group_is_unknown(peer):
    member = ClassicMember(peer, peer.new_group())
    member.id, member.generation = "stranger", 1
    codes = member.heartbeat(), member.sync().error_code, member.leave(), member.join().error_code
    assert set(codes) == {errors.UNKNOWN_MEMBER_ID}
    assert member.commit(peer.create_topic(), 1) == errors.GROUP_ID_NOT_FOUND


BAD_JOINS = {
    "empty group id": ({"group_id": ""}, errors.INVALID_GROUP_ID),
    "short session": ({"session_timeout_ms": 10}, errors.INVALID_SESSION_TIMEOUT),
    "long session": ({"session_timeout_ms": 10**7}, errors.INVALID_SESSION_TIMEOUT),
    "other type": ({"protocol_type": "other"}, errors.INCONSISTENT_GROUP_PROTOCOL),
    "no protocols": ({"protocols": {}}, errors.INCONSISTENT_GROUP_PROTOCOL),
    "none in common": ({"protocols": {"other": b""}}, errors.INCONSISTENT_GROUP_PROTOCOL),
}


@pytest.mark.parametrize("case", BAD_JOINS)
@on_both
def test_a_bad_join_is_refused_and_disturbs_nobody(peer, case):
    fields, code = BAD_JOINS[case]
    first = stable_member(peer)
    assert ClassicMember(peer, first.group, **fields).join().error_code == code
    assert first.heartbeat() == errors.NONE


@on_both
def test_a_sync_with_another_protocol_is_refused(peer):
    member = stable_member(peer)
    assert member.sync(protocol_name="other").error_code == errors.INCONSISTENT_GROUP_PROTOCOL


@on_both
def test_joining_again_rebalances_only_for_the_leader_or_new_metadata(peer):
    first = stable_member(peer)
    second = ClassicMember(peer, first.group)
    rebalance(second, first)
    assert second.join().generation_id == 2
    assert first.heartbeat() == errors.NONE
    second.protocols = {"default": b"changed"}
    rebalance(second, first)
    first.begin_join()
    await_state(peer, first.group, "PreparingRebalance")
    assert second.join().generation_id == first.end_join().generation_id == 4


@on_both
def test_when_the_leader_leaves_another_member_leads(peer):
    first = stable_member(peer)
    second = ClassicMember(peer, first.group)
    rebalance(second, first)
    assert first.leave() == errors.NONE
    assert second.heartbeat() == errors.REBALANCE_IN_PROGRESS
    assert second.join().leader == second.id


@on_both
def test_a_silent_members_session_expires(peer):
    member = ClassicMember(peer, peer.new_group(), session_timeout_ms=1000)
    member.join()
    await_state(peer, member.group, "Empty")
    assert member.heartbeat() == errors.UNKNOWN_MEMBER_ID
    assert peer.describe_group(member.group).members == []


@on_both
def test_a_member_that_does_not_join_again_in_time_is_dropped(peer):
    slow = stable_member(peer, rebalance_timeout_ms=3000)
    joined = ClassicMember(peer, slow.group, rebalance_timeout_ms=3000).join()
    assert [each.member_id for each in joined.members] == [joined.member_id]
    assert slow.heartbeat() == errors.UNKNOWN_MEMBER_ID


@pytest.mark.parametrize("version", [5, 9])
@on_both
def test_a_static_member_returns_without_a_rebalance_and_fences_its_past(peer, version):
    topic = peer.create_topic()
    old = stable_member(peer, version=version, instance="node-1")
    new = ClassicMember(peer, old.group, version=version, instance="node-1")
    joined = new.join()
    assert (joined.generation_id, joined.skip_assignment) == (old.generation, version >= 9)
    assert new.sync().assignment == b"share 0"
    codes = old.heartbeat(), old.sync().error_code, old.commit(topic, 1), old.join().error_code
    assert set(codes) == {errors.FENCED_INSTANCE_ID}


@on_both
def test_a_static_member_can_be_removed_by_its_instance_id(peer):
    member = stable_member(peer, instance="node-1")
    leaving = [{"group_instance_id": "node-1"}, {"group_instance_id": "node-2"}]
    answers = peer.call("LeaveGroup", group_id=member.group, members=leaving).members
    assert [each.error_code for each in answers] == [errors.NONE, errors.UNKNOWN_MEMBER_ID]
    assert peer.describe_group(member.group).group_state == "Empty"
