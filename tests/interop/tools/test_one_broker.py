"""First steps with the command-line tools: topics, the console producer and consumer, retention."""

import itertools
import re

import pytest
from kafka.partitioner.default import murmur2

from harness.batches import NOW_MS, batch, record
from harness.peer import EARLIEST
from harness.tools import Tools

HOUR_MS = 3600 * 1000


def test_a_new_topic_has_a_folder_and_is_listed_and_described(tools, peer):
    name = peer.new_name()
    assert tools.lines(f"topics --create --topic {name}") == [f"Created topic {name}."]
    topic = peer.topic(name)
    assert (tools.broker.folder / f"{name}-0").is_dir()
    assert name in tools.lines("topics --list")
    summary, partition = tools.lines(f"topics --describe --topic {name}")
    assert f"TopicId: {topic.id}\tPartitionCount: 1\tReplicationFactor: 1" in summary
    assert "Partition: 0\tLeader: 1\tReplicas: 1\tIsr: 1" in partition


def test_a_consumer_shows_new_lines_or_all_of_them_as_often_as_asked(tools, peer, keep):
    topic = peer.create_topic()
    producer = keep(tools.start(f"produce --topic {topic.name}"))
    typed = ["New York", "Berlin"]
    producer.write(*typed)
    peer.wait_for(lambda: len(peer.records(topic)) == 2, "the first lines")

    # Nothing shows when a consumer has found the end of the log, so type until it prints.
    consumer = keep(tools.start(f"consume --topic {topic.name}"))

    def type_a_line():
        typed.append(f"City {len(typed)}")
        producer.write(typed[-1])
        return consumer.lines

    consumer.wait_for(type_a_line, "a new line")
    producer.finish()
    consumer.wait_for(lambda: consumer.lines[-1] == typed[-1], "the last line")
    assert consumer.lines == typed[2:][-len(consumer.lines) :]

    for _ in range(2):
        everything = f"consume --topic {topic.name} --from-beginning --max-messages {len(typed)}"
        assert tools.lines(everything) == typed


def test_a_consumer_subscribes_by_pattern(tools, peer):
    for name in ("other", "cities", "city-parks"):
        peer.produce(peer.create_topic(name=f"{peer.prefix}-{name}"), batch(name.encode()))
    read = tools.lines(f"consume --include {peer.prefix}-cit.* --from-beginning --max-messages 2")
    assert sorted(read) == ["cities", "city-parks"]


def test_one_partition_is_read_from_its_beginning_or_from_an_offset(tools, peer):
    name = peer.new_name()
    tools.run(f"topics --create --topic {name} --partitions 3")
    topic = peer.topic(name, 3)
    for animal in ("cat", "dog", "owl"):
        peer.spread(topic, 3, animal)
    consume = f"consume --topic {name} --partition 1"
    assert tools.lines(f"{consume} --from-beginning --max-messages 3") == ["cat-1", "dog-1", "owl-1"]
    assert tools.lines(f"{consume} --offset 1 --max-messages 2") == ["dog-1", "owl-1"]

    refused = tools.attempt(f"consume --topic {name} --offset 1")
    assert refused.returncode != 0
    assert re.search("partition.*offset|offset.*partition", refused.stderr.splitlines()[0])


def test_records_with_one_key_keep_their_order_in_the_partition_that_java_picks(tools, peer):
    topic = peer.create_topic(3)
    pairs = [(f"key{key}", f"value{n}") for n, key in itertools.product(range(4), range(12))]
    keyed = "--reader-property parse.key=true --reader-property key.separator=:"
    tools.run(f"produce --topic {topic.name} {keyed}", stdin=map(":".join, pairs))
    for index in range(3):
        stored = [(each.key.decode(), each.value.decode()) for each in peer.records(topic, index)]
        assert stored == [p for p in pairs if (murmur2(p[0].encode()) & 0x7FFFFFFF) % 3 == index]


def test_retention_is_a_week_until_changed(tools, peer):
    topic = peer.create_topic()
    entity = f"--entity-type topics --entity-name {topic.name}"
    assert "  retention.ms=604800000 " in tools.run(f"configs --describe --all {entity}")
    peer.produce(topic, batch(record(timestamp=NOW_MS - HOUR_MS)))
    tools.run(f"configs --alter {entity} --add-config retention.ms=60000")
    peer.wait_for(lambda: peer.list_offset(topic, EARLIEST).offset == 1, "retention")
    assert tools.lines(f"offsets --topic {topic.name} --time earliest") == [f"{topic.name}:0:1"]


@pytest.mark.parametrize(
    "setting",
    [
        {"log.retention.ms": 3 * HOUR_MS},
        {"log.retention.minutes": 180},
        {"log.retention.hours": 3},
        {"log.retention.bytes": 1_500_000},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_retention_deletes_whole_segments_from_the_old_end(own_broker, connect, setting):
    broker = own_broker(setting | {"log.segment.bytes": 2**20})
    peer = connect(broker)
    topic = peer.create_topic(configs={"retention.ms": -1, "retention.bytes": -1})
    # Two records fill a segment. The second segment has one expired record and one live one.
    for hours in (6, 5, 4, 2, 1, 0):
        peer.produce(topic, batch(record(bytes(400_000), timestamp=NOW_MS - hours * HOUR_MS)))
    tools = Tools("millrace", broker)
    tools.run(f"configs --alter --topic {topic.name} --delete-config retention.ms,retention.bytes")

    def base_offsets():
        return [int(segment.stem) for segment in broker.segments(topic.name)]

    peer.wait_for(lambda: base_offsets()[0] > 0, "retention")
    assert base_offsets() == [2, 4]
    assert [each.offset for each in peer.records(topic)] == [2, 3, 4, 5]
