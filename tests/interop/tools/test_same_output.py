"""A `millrace` command prints what Kafka's script prints."""

import pytest

from harness.batches import NOW_MS, batch, record
from harness.tools import Tools, table

PRINT_ALL = " ".join(
    f"--formatter-property print.{field}=true"
    for field in ("timestamp", "partition", "offset", "headers", "key")
)
LINES = [
    "topics --describe --topic {topic}",
    "configs --describe --entity-type topics --entity-name {topic}",
    "offsets --topic {topic}",
    "consume --topic {topic} --partition 1 --offset 0 --max-messages 2 " + PRINT_ALL,
]


@pytest.fixture
def both(broker, connect):
    """Runs a line with Kafka's tool and with ours, on a topic that a group has partly read."""
    peer = connect(broker)
    topic, group = peer.create_topic(2, {"retention.bytes": 10**9}), peer.new_group()
    first = record(b"one", b"key", [("h", b"1"), ("g", None)])
    peer.produce(topic, batch(first, record(None, timestamp=NOW_MS + 1)), 1)
    peer.commit(group, topic, 1, partition=1)
    return lambda line: [
        Tools(maker, broker).run(line.format(topic=topic.name, group=group))
        for maker in ("kafka", "millrace")
    ]


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.split()[0])
def test_the_text_is_the_same(both, line):
    theirs, ours = both(line)
    assert ours == theirs != ""


def test_a_groups_table_has_kafkas_columns_first(both):
    [theirs], [ours] = map(table, both("groups --describe --group {group}"))
    assert list(ours.items())[: len(theirs)] == list(theirs.items())
