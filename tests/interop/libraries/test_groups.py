"""Group consumption with each client library, and with our own consumers among them."""

import pytest

from harness.clients import Consumer, wait_for_shares
from harness.members import await_shares
from harness.paths import LOADGEN
from harness.process import Process, wait_for
from harness.tools import Tools

MEMBERS = [
    ("java", "eager"),
    ("java", "cooperative"),
    ("java", "consumer"),
    ("librdkafka", "eager"),
    ("librdkafka", "cooperative"),
    ("librdkafka", "consumer"),
    ("kafka-python", "default"),
    ("franz-go", "default"),
    ("sarama", "default"),
    ("kafkajs", "default"),
]


@pytest.fixture
def topic(peer):
    return peer.create_topic(6)


@pytest.fixture
def group(peer):
    return peer.new_group()


@pytest.fixture
def join(broker, peer, topic, group, keep):
    # librdkafka's lookup of a partition's start can outlive a revocation, and rewind the next assignment.
    for partition in range(6):
        assert peer.commit(group, topic, 0, partition) == 0
    return lambda library, protocol: keep(Consumer(library, broker, topic, group, protocol))


def await_values(consumers, expected):
    """Between them, the consumers read each of these once, and nothing else."""

    def read():
        return sorted(value for consumer in consumers for value in consumer.values())

    wait_for(lambda: set(read()) >= set(expected), f"{len(expected)} records")
    assert read() == sorted(expected)


@pytest.mark.parametrize(("library", "protocol"), MEMBERS)
def test_members_share_a_topic_and_hand_over_their_offsets(peer, topic, group, join, library, protocol):
    written = peer.spread(topic, 6, "alone")
    first = join(library, protocol)
    await_values([first], written)

    second = join(library, protocol)
    wait_for_shares([first, second], 6)
    shared = peer.spread(topic, 6, "shared")
    await_values([first, second], written := written + shared)
    assert sorted(second.values()) == [shared[index] for index in sorted(second.owned())]
    is_new_protocol = peer.describe_consumer_group(group).error_code == 0
    assert is_new_protocol == (protocol == "consumer")

    first.finish()
    wait_for_shares([second], 6)
    await_values([first, second], written + peer.spread(topic, 6, "left"))
    second.finish()
    assert peer.committed(group) == dict.fromkeys(range(6), 3)


def test_a_live_group_moves_to_the_consumer_protocol_and_back(peer, topic, group, join):
    written = peer.spread(topic, 6, "classic")
    old = join("java", "eager")
    await_values([old], written)
    new = join("java", "consumer")
    wait_for_shares([old, new], 6)
    await_values([old, new], written := written + peer.spread(topic, 6, "mixed"))
    new.finish()
    wait_for_shares([old], 6)
    await_values([old, new], written + peer.spread(topic, 6, "classic again"))
    assert peer.describe_group(group).group_state == "Stable"


def test_groups_go_on_after_a_crash_of_the_broker(own_broker, connect, keep):
    broker = own_broker()
    peer = connect(broker)
    topic = peer.create_topic(2)
    written = peer.spread(topic, 2, "before")
    groups = {protocol: peer.new_group() for protocol in ("eager", "consumer")}
    often = {"auto.commit.interval.ms": 200}
    consumers = [keep(Consumer("java", broker, topic, g, p, often)) for p, g in groups.items()]
    for group in groups.values():
        peer.await_committed(group, {0: 1, 1: 1})

    broker.crash_and_restart()
    peer.reconnect()
    written += peer.spread(peer.topic(topic.name, 2), 2, "after")
    for consumer, group in zip(consumers, groups.values(), strict=True):
        await_values([consumer], written)
        peer.await_committed(group, {0: 2, 1: 2})


OUR_SETTINGS = "--command-property client.id=ours --command-property heartbeat.interval.ms=300"


def test_millrace_consume_leads_a_group_of_java_and_librdkafka(broker, peer, topic, group, join, keep):
    line = f"consume --topic {topic.name} --group {group} --from-beginning {OUR_SETTINGS}"
    ours = keep(Tools("millrace", broker).start(line))
    await_shares(peer, group, [6])
    others = [join("java", "eager"), join("librdkafka", "eager")]
    share = await_shares(peer, group, [2, 2, 2])["ours"]
    values = peer.spread(topic, 6, "shared")
    assert sorted(ours.wait_for_lines(2)) == [values[index] for index in share]

    ours.stop()
    wait_for_shares(others, 6)
    theirs = [value for value in values if value not in ours.lines]
    await_values(others, theirs + peer.spread(topic, 6, "later"))


def test_loadgen_consume_joins_a_group_of_java_and_librdkafka(broker, peer, topic, group, join, keep):
    others = [join("java", "eager"), join("librdkafka", "eager")]
    wait_for_shares(others, 6)
    flags = f"--bootstrap-server {broker.address} --topic {topic.name} --group {group}"
    limits = "--messages 2 --timeout 90000"
    ours = keep(Process(LOADGEN, "consume", *f"{flags} {limits} {OUR_SETTINGS}".split()))
    share = await_shares(peer, group, [2, 2, 2])["ours"]
    values = peer.spread(topic, 6, "shared")
    ours.finish()

    wait_for_shares(others, 6)
    theirs = [value for index, value in enumerate(values) if index not in share]
    await_values(others, theirs + peer.spread(topic, 6, "later"))
