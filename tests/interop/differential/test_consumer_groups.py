"""The consumer group protocol (KIP-848)."""

import pytest

from harness import errors
from harness.compare import on_both
from harness.members import ClassicMember, ConsumerMember, stable_member, subscription

LEAVE, LEAVE_FOR_NOW = -1, -2


def joined(peer, partitions=4, **fields):
    member = ConsumerMember(peer, peer.new_group(), peer.create_topic(partitions))
    assert member.join(**fields).error_code == errors.NONE
    member.acknowledge()
    return member


def beside(member, member_id="member-b"):
    return ConsumerMember(member.peer, member.group, member.topic, member_id)


def await_partitions(member, count):
    member.peer.wait_for(
        lambda: member.acknowledge() and len(member.partitions) == count, f"{count} partitions"
    )


@on_both
def test_every_version_takes_a_member_through_its_life(peer):
    topic = peer.create_topic(2)
    for version in peer.versions["ConsumerGroupHeartbeat"]:
        # In version 0 the broker makes up the id.
        member = ConsumerMember(peer, peer.new_group(), topic, "own" if version else "", version)
        assert member.join().heartbeat_interval_ms == 500
        assert member.id
        assert member.partitions == [0, 1]
        assert member.acknowledge().assignment is None
        assert peer.describe_consumer_group(member.group, version).group_state == "Stable"
        assert member.heartbeat(member_epoch=LEAVE).member_epoch == LEAVE
        assert peer.describe_consumer_group(member.group, version).group_state == "Empty"


@on_both
def test_a_partition_moves_only_after_its_owner_gave_it_up(peer):
    first = joined(peer, server_assignor="range")
    second = beside(first)
    second.join(server_assignor="range")
    assert second.partitions == []
    epoch = first.epoch
    first.heartbeat()
    assert (first.partitions, first.epoch) == ([0, 1], epoch)
    second.heartbeat()
    assert second.partitions == []
    assert peer.describe_consumer_group(first.group).group_state == "Reconciling"

    first.acknowledge()
    second.heartbeat()
    assert (second.partitions, second.epoch) == ([2, 3], first.epoch)
    assert peer.describe_consumer_group(first.group).group_state == "Stable"
    first.heartbeat(member_epoch=LEAVE)
    second.acknowledge()
    assert second.partitions == [0, 1, 2, 3]


@on_both
def test_the_uniform_assignor_is_the_default_and_evens_out(peer):
    first = joined(peer, 6)
    assert peer.describe_consumer_group(first.group).assignor_name == "uniform"
    members = [first, beside(first), beside(first, "member-c")]
    for member in members[1:]:
        member.join()
    for member in members * 2:
        await_partitions(member, 2)
        # Which partitions move is the assignor's choice.
        with peer.unnoted():
            member.acknowledge()
    assert sorted(index for member in members for index in member.partitions) == list(range(6))


@on_both
def test_new_partitions_are_assigned(peer):
    member = joined(peer, 1)
    topics = [{"name": member.topic.name, "count": 3, "assignments": None}]
    peer.call("CreatePartitions", topics=topics, timeout_ms=30000)
    await_partitions(member, 3)
    assert peer.describe_consumer_group(member.group).group_state == "Stable"


@on_both
def test_a_pattern_matches_whole_names(peer):
    topic = peer.create_topic(2)
    peer.create_topic(name=topic.name + "-longer")
    member = ConsumerMember(peer, peer.new_group(), topic)
    # Kafka resolves patterns in the background, which takes an epoch.
    with peer.unnoted():
        member.join(subscribed_topic_names=[], subscribed_topic_regex=f"{peer.prefix}-[0-9]")
        await_partitions(member, 2)
        [described] = peer.describe_consumer_group(member.group).members
    assert [each.topic_name for each in described.assignment.topic_partitions] == [topic.name]


BAD_JOINS = {
    "empty group id": ({"group_id": ""}, errors.INVALID_REQUEST),
    "empty member id": ({"member_id": ""}, errors.INVALID_REQUEST),
    "empty instance id": ({"instance_id": ""}, errors.INVALID_REQUEST),
    "no rebalance timeout": ({"rebalance_timeout_ms": -1}, errors.INVALID_REQUEST),
    "no subscription": ({"subscribed_topic_names": None}, errors.INVALID_REQUEST),
    "no owned list": ({"topic_partitions": None}, errors.INVALID_REQUEST),
    "epoch below -2": ({"member_epoch": -3}, errors.INVALID_REQUEST),
    "unknown assignor": ({"server_assignor": "other"}, errors.UNSUPPORTED_ASSIGNOR),
    "bad pattern": ({"subscribed_topic_regex": "("}, errors.INVALID_REGULAR_EXPRESSION),
    "unknown group": ({"member_epoch": 3}, errors.GROUP_ID_NOT_FOUND),
}


@pytest.mark.parametrize("case", BAD_JOINS)
@on_both
def test_a_bad_join_is_refused(peer, case):
    fields, code = BAD_JOINS[case]
    member = ConsumerMember(peer, peer.new_group(), peer.create_topic())
    assert member.join(**fields).error_code == code


@on_both
def test_a_wrong_epoch_or_member_is_refused_and_may_join_again(peer):
    member = joined(peer)
    assert member.heartbeat(member_epoch=99).error_code == errors.FENCED_MEMBER_EPOCH
    assert member.heartbeat(member_id="stranger").error_code == errors.UNKNOWN_MEMBER_ID
    assert member.join().assignment.topic_partitions


@on_both
def test_offsets_are_guarded_by_the_member_epoch(peer):
    member = joined(peer)
    assert member.commit(1) == errors.NONE
    assert member.commit(2, member.epoch + 1) == errors.STALE_MEMBER_EPOCH
    assert member.commit(2, member.epoch - 1) == errors.STALE_MEMBER_EPOCH
    assert member.commit(2, version=8) == errors.UNSUPPORTED_VERSION
    assert beside(member).commit(2, member.epoch) == errors.UNKNOWN_MEMBER_ID
    assert peer.commit(member.group, member.topic, 2) == errors.UNKNOWN_MEMBER_ID
    stale = peer.offset_fetch(member.group, member_id=member.id, member_epoch=99)
    assert stale.error_code == errors.STALE_MEMBER_EPOCH
    assert peer.committed(member.group) == {0: 1}


@on_both
def test_a_commit_with_an_older_epoch_works_for_a_partition_held_since_then(peer):
    first = joined(peer, server_assignor="range")
    old_epoch = first.epoch
    beside(first).join(server_assignor="range")
    first.heartbeat()
    first.acknowledge()
    assert first.epoch > old_epoch
    assert first.commit(1, old_epoch) == errors.NONE


@on_both
def test_a_static_member_keeps_its_partitions_while_away(peer):
    old = joined(peer, instance_id="node-1")
    new, epoch = beside(old), old.epoch
    assert new.join(instance_id="node-1").error_code == errors.UNRELEASED_INSTANCE_ID
    old.heartbeat(member_epoch=LEAVE_FOR_NOW, instance_id="node-1")
    peer.describe_consumer_group(old.group)
    new.join(instance_id="node-1")
    assert (new.partitions, new.epoch) == ([0, 1, 2, 3], epoch)
    answer = old.heartbeat(member_epoch=epoch, instance_id="node-1")
    assert answer.error_code == errors.FENCED_INSTANCE_ID


@on_both
def test_a_member_that_keeps_partitions_past_its_rebalance_timeout_is_dropped(peer):
    slow = joined(peer, server_assignor="range", rebalance_timeout_ms=500)
    other = beside(slow)
    other.join(server_assignor="range")
    slow.heartbeat()
    await_partitions(other, 4)
    assert slow.heartbeat().error_code == errors.UNKNOWN_MEMBER_ID


@on_both
def test_each_describe_api_sends_the_tools_to_the_other(peer):
    classic, consumer = stable_member(peer).group, joined(peer).group
    assert peer.describe_consumer_group(classic).error_code == errors.GROUP_ID_NOT_FOUND
    assert peer.describe_consumer_group(peer.new_group()).error_code == errors.GROUP_ID_NOT_FOUND
    assert peer.describe_group(consumer).error_code == errors.GROUP_ID_NOT_FOUND
    [refused] = peer.call("DeleteGroups", groups_names=[consumer]).results
    assert refused.error_code == errors.NON_EMPTY_GROUP


@on_both
def test_offsets_stay_when_an_empty_group_changes_protocol(peer):
    topic = peer.create_topic()
    consumer = {"protocol_type": "consumer", "protocols": {"range": subscription(topic)}}
    classic = stable_member(peer, **consumer)
    classic.commit(topic, 5)
    classic.leave()

    member = ConsumerMember(peer, classic.group, topic)
    assert member.join().error_code == errors.NONE
    assert peer.committed(member.group) == {0: 5}
    member.commit(6)
    member.heartbeat(member_epoch=LEAVE)

    assert ClassicMember(peer, member.group, **consumer).join().error_code == errors.NONE
    assert peer.committed(member.group) == {0: 6}


@on_both
def test_a_consumer_cannot_join_a_group_of_another_type(peer):
    member = ConsumerMember(peer, stable_member(peer).group, peer.create_topic())
    assert member.join().error_code == errors.GROUP_ID_NOT_FOUND
