"""The topics and the clients of one cluster."""

from itertools import count
from random import Random

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient, NewTopic

from chaos.clients import (
    COMPACTED,
    PARTITIONS,
    PLAIN,
    SYNCED,
    Committer,
    Producer,
    endpoints,
    read_logs,
    settings_for,
    value_of,
)
from chaos.history import History
from chaos.pipelines import OUTPUTS, Pipelines
from chaos.readers import AssignedConsumer, GroupMember
from chaos.workers import COMPACTED_OUTPUT, OUTPUT
from harness.direct import committed

# Small segments, so that truncations and rebuilds cross their ends.
PLAIN_CONFIG = {"internal.segment.bytes": "65536"}
COMPACTED_CONFIG = {
    "internal.segment.bytes": "32768",
    "cleanup.policy": "compact",
    "min.cleanable.dirty.ratio": "0.1",
}
TOPICS = {
    PLAIN: PLAIN_CONFIG,
    COMPACTED: COMPACTED_CONFIG,
    SYNCED: PLAIN_CONFIG | {"flush.messages": "1"},
    OUTPUT: PLAIN_CONFIG | {"flush.messages": "1"},
    COMPACTED_OUTPUT: COMPACTED_CONFIG,
}
GROUPS = {
    "classic-group": {"group.protocol": "classic", "session.timeout.ms": 6000, "heartbeat.interval.ms": 500},
    "consumer-group": {"group.protocol": "consumer"},
}
PRODUCERS = [("none", None), ("lz4", None), ("none", [1, 3, 6]), ("zstd", [1, 3, 6])]


class Workload:
    """A method that returns text says what is still missing, and None once nothing is."""

    def __init__(self, address, seed, rate):
        self.address, self.history = address, History()
        self._admin = AdminClient(settings_for("admin", address))
        shared, ids, share = (address, self.history), count(), max(1, rate // len(PRODUCERS))
        self.producers = [
            Producer(f"producer-{index}", *shared, ids, Random(f"{seed} {index}"), share, *traits)
            for index, traits in enumerate(PRODUCERS)
        ]
        self.writers = [*self.producers, Committer("committer", *shared)]
        self.consumers = [
            AssignedConsumer(name, *shared, settings)
            for name, settings in [("leader-reader", {}), ("rack-reader", {"client.rack": "rack-2"})]
        ] + [
            GroupMember(f"{group}-{index}", *shared, group, settings)
            for group, settings in GROUPS.items()
            for index in range(2)
        ]
        self.pipelines = Pipelines(address, seed)
        self.clients = self.writers + self.consumers + self.pipelines.workers + self.pipelines.watchers

    def create_topics(self):
        sizes = {topic: index + 1 for topic, index in PARTITIONS + OUTPUTS}
        topics = [NewTopic(name, sizes[name], 3, config=config) for name, config in TOPICS.items()]
        for future in self._admin.create_topics(topics, request_timeout=30).values():
            if (error := future.exception()) and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                return f"cannot create a topic: {error}"
        return None

    def check(self):
        self._admin.poll(0)
        for client in self.clients:
            assert not client.troubles, f"{client.name}: {client.troubles[0]}"

    def unwritten_since(self, moment):
        for producer in self.producers:
            for partition, (sent_at, _) in producer.newest.items():
                if sent_at < moment:
                    return f"{producer.name} cannot write to {partition}"
        return None

    def acknowledged_offsets(self):
        return {each: max(producer.newest[each][1] for producer in self.producers) for each in PARTITIONS}

    def unread_up_to(self, offsets):
        for team in {consumer.team for consumer in self.consumers}:
            members = [consumer for consumer in self.consumers if consumer.team == team]
            for partition, offset in offsets.items():
                if (reached := max(member.reached[partition] for member in members)) < offset:
                    views = [member.view_of(partition) for member in members]
                    return f"{team} has read {partition} up to {reached}, of {offset}: {views}"
        return None

    def uncommitted_up_to(self, offsets):
        for group in GROUPS:
            stored = self._stored_offsets(group)
            if stored != {partition: offset + 1 for partition, offset in offsets.items()}:
                return f"{group} has committed {stored}, and the last records are at {offsets}"
        return None

    def fetch_commits(self):
        for group in self.history.commits:
            if stored := self._stored_offsets(group):
                self.history.stored_commits[group] = stored[PARTITIONS[0]]

    def _stored_offsets(self, group):
        return committed(endpoints(self.address)[0], group, timeout_s=10)

    def fetch_logs(self):
        self.history.logs, shortfall = read_logs(self.address, PARTITIONS, value_of)
        return shortfall
