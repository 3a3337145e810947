"""The settings that applications tune, each with the Java client."""

import pytest

from harness.batches import batch, record
from harness.clients import Consumer, Producer, wait_for_shares
from harness.peer import LATEST

both_protocols = pytest.mark.parametrize("protocol", ["eager", "consumer"])


@pytest.fixture
def consume(broker, keep):
    return lambda *arguments: keep(Consumer("java", broker, *arguments))


def test_group_id_gives_each_group_every_record_and_its_own_offsets(peer, consume):
    topic, early, late = peer.create_topic(), peer.new_group(), peer.new_group()
    peer.produce(topic, batch(b"one", b"two"))
    peer.commit(early, topic, 1)
    for consumer, expected in [
        (consume(topic, early), ["two"]),
        (consume(topic, late), ["one", "two"]),
    ]:
        consumer.read(len(expected))
        assert consumer.values() == expected


@both_protocols
def test_session_timeout_ms_frees_the_partitions_of_a_killed_member(peer, consume, protocol):
    topic, group = peer.create_topic(2), peer.new_group()
    survivor = consume(topic, group, protocol)
    # In the consumer protocol it is the broker's group.consumer.session.timeout.ms.
    settings = {"session.timeout.ms": 5000} if protocol == "eager" else {}
    victim = consume(topic, group, protocol, settings)
    wait_for_shares([survivor, victim], 2)
    victim.kill()
    values = peer.spread(topic, 2, "after")
    survivor.read(2)
    assert sorted(survivor.values()) == values


def test_session_timeout_ms_outside_the_brokers_bounds_is_refused(peer, consume):
    consumer = consume(peer.create_topic(), peer.new_group(), "eager", {"session.timeout.ms": 900})
    consumer.wait_for_log("session timeout is not within the range allowed by the broker")


@pytest.mark.parametrize(("reset", "expected"), [("earliest", ["old", "new"]), ("latest", ["new"])])
def test_auto_offset_reset_picks_where_a_new_group_starts(peer, consume, reset, expected):
    topic = peer.create_topic()
    peer.produce(topic, batch(b"old"))
    consumer = consume(topic, peer.new_group(), "eager", {"auto.offset.reset": reset})
    wait_for_shares([consumer], 1)
    peer.produce(topic, batch(b"new"))
    consumer.read(len(expected))
    assert consumer.values() == expected


def test_auto_offset_reset_none_fails_without_a_committed_offset(peer, consume):
    consumer = consume(peer.create_topic(), peer.new_group(), "eager", {"auto.offset.reset": "none"})
    consumer.wait_for_log("NoOffsetForPartitionException")


def test_auto_offset_reset_applies_when_the_committed_offset_was_deleted(peer, consume):
    topic, group = peer.create_topic(), peer.new_group()
    peer.produce(topic, batch(b"read", b"deleted", b"kept"))
    peer.commit(group, topic, 1)
    peer.delete_records(topic, 2)
    assert consume(topic, group).read(1)[0][1].value == b"kept"


@both_protocols
def test_max_poll_interval_ms_evicts_a_stalled_member_until_it_polls(peer, consume, protocol):
    topic, group = peer.create_topic(2), peer.new_group()
    steady = consume(topic, group, protocol)
    slow = consume(topic, group, protocol, {"max.poll.interval.ms": 3000})
    wait_for_shares([steady, slow], 2)
    slow.write("stall")
    wait_for_shares([steady], 2)
    values = peer.spread(topic, 2, "meanwhile")
    steady.read(2)
    assert sorted(steady.values()) == values
    slow.write("go on")
    wait_for_shares([steady, slow], 2)
    assert slow.values() == []


PRODUCER_SETTINGS = {
    "acks=0": {"acks": 0},
    "acks=1, no retries, many in flight": {
        "acks": 1,
        "enable.idempotence": "false",
        "retries": 0,
        "max.in.flight.requests.per.connection": 50,
        "batch.size": 0,
    },
    "acks=all, one in flight": {"acks": "all", "max.in.flight.requests.per.connection": 1},
    "large lingering batches": {"batch.size": 10**6, "linger.ms": 60_000},
}


@pytest.mark.parametrize("case", PRODUCER_SETTINGS)
def test_a_tuned_producer_delivers_everything_in_order(broker, peer, keep, case):
    topic, values = peer.create_topic(), [b"%d" % number for number in range(500)]
    settings = {"batch.size": 500} | PRODUCER_SETTINGS[case]
    keep(Producer("java", broker, topic, settings)).deliver([record(value) for value in values])
    peer.wait_for(lambda: peer.list_offset(topic, LATEST).offset >= 500, "the last record")
    assert [each.value for each in peer.records(topic)] == values
