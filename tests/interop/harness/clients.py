"""The programs of clients/, as producers and group members."""

import json
import sys

from harness.batches import record
from harness.codec import Struct
from harness.paths import BUILT, CLIENT_SOURCES, java
from harness.process import Process, wait_for

COMMANDS = {
    "java": java("JavaClient"),
    "librdkafka": [sys.executable, CLIENT_SOURCES / "python/librdkafka_client.py"],
    "kafka-python": [sys.executable, CLIENT_SOURCES / "python/kafka_python_client.py"],
    "franz-go": [BUILT / "go-client", "franz-go"],
    "sarama": [BUILT / "go-client", "sarama"],
    "kafkajs": [
        "env",
        f"NODE_PATH={BUILT / 'node/node_modules'}",
        "node",
        CLIENT_SOURCES / "node/kafkajs-client.js",
    ],
}

_CLASSIC = {"heartbeat.interval.ms": 300}
PROTOCOLS = {
    "default": _CLASSIC,
    "eager": _CLASSIC | {"group.protocol": "classic", "partition.assignment.strategy": "range"},
    "cooperative": _CLASSIC
    | {"group.protocol": "classic", "partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {"group.protocol": "consumer"},
}


def _from_hex(text):
    return None if text is None else bytes.fromhex(text)


class Client(Process):
    def __init__(self, library, mode, broker, topic, settings):
        pairs = [f"{key}={value}" for key, value in settings.items()]
        super().__init__(*COMMANDS[library], mode, broker.address, topic.name, *pairs)

    def events(self, *names):
        events = (Struct(json.loads(line)) for line in list(self.lines))
        return [event for event in events if event.event in names]


class Producer(Client):
    def __init__(self, library, broker, topic, settings=None):
        super().__init__(library, "produce", broker, topic, settings or {})

    def send(self, *records):
        self.write(*(json.dumps(each, default=bytes.hex) for each in records))

    def outcomes(self, count):
        """Waits for that many records to succeed or fail, and returns the events in send order."""
        self.wait_for_lines(count)
        return sorted(self.events("acked", "failed"), key=lambda event: event.index)

    def deliver(self, records):
        """Sends these, ends, and returns where each went."""
        self.send(*records)
        self.finish()
        assert not self.events("failed")
        return self.outcomes(len(records))


class Consumer(Client):
    def __init__(self, library, broker, topic, group, protocol="default", settings=None):
        settings = {"group.id": group} | PROTOCOLS[protocol] | (settings or {})
        super().__init__(library, "consume", broker, topic, settings)

    def owned(self):
        partitions = set()
        for event in self.events("assigned", "revoked"):
            change = partitions.union if event.event == "assigned" else partitions.difference
            partitions = change(event.partitions)
        return partitions

    def records(self):
        """What it has read so far, as (partition, record)."""
        return [
            (
                event.partition,
                record(
                    _from_hex(event.value),
                    _from_hex(event.key),
                    [(name, _from_hex(value)) for name, value in event.headers],
                    event.timestamp,
                    event.offset,
                ),
            )
            for event in self.events("record")
        ]

    def values(self):
        return [each.value.decode() for _, each in self.records()]

    def read(self, count):
        self.wait_for(lambda: len(self.events("record")) >= count, f"{count} records")
        return self.records()


def wait_for_shares(consumers, partitions):
    """Waits until the consumers share the partitions evenly, each having one owner."""

    def settled():
        for consumer in consumers:
            assert consumer.child.poll() is None, consumer.report()
        shares = [consumer.owned() for consumer in consumers]
        sizes = [len(share) for share in shares]
        owned = sorted(partition for share in shares for partition in share)
        return owned == list(range(partitions)) and max(sizes) - min(sizes) <= 1

    wait_for(settled, f"{len(consumers)} consumers to share {partitions} partitions")
