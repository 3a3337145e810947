"""A broker as seen through raw requests, with shorthands for the common ones."""

from contextlib import contextmanager

from harness import errors
from harness.batches import batch, read_batches
from harness.codec import Struct
from harness.connection import Connection
from harness.process import wait_for

LATEST, EARLIEST, MAX_TIMESTAMP = -1, -2, -3
TOPIC_RESOURCE, BROKER_RESOURCE = 2, 4
SET, DELETE, APPEND, SUBTRACT = range(4)
NO_ID = "A" * 22
MISSING_ID = "bWlzc2luZy10b3BpYy1pZA"


def named_values(values):
    return [{"name": name, "value": value} for name, value in values.items()]


class Peer:
    def __init__(self, broker, codec, prefix):
        self.broker, self.codec, self.prefix = broker, codec, prefix
        self.answers = []
        self._noting = True
        self._names = 0
        self._connections = []
        self.connection = self.connect()
        self.versions = {
            codec.api_names[api.api_key]: range(api.min_version, api.max_version + 1)
            for api in self.call("ApiVersions", 0).api_keys
        }
        self.answers.clear()

    def connect(self):
        self._connections.append(Connection(self))
        return self._connections[-1]

    def reconnect(self):
        self.connection = self.connect()

    def close(self):
        for connection in self._connections:
            connection.close()

    def version(self, api, version=None):
        return self.versions[api][-1] if version is None else version

    def call(self, api, version=None, **fields):
        return self.connection.call(api, version, **fields)

    def note(self, api, version, body):
        if self._noting:
            self.answers.append((api, version, body))

    @contextmanager
    def unnoted(self):
        """For answers that depend on timing, or on what other tests left in the broker."""
        before, self._noting = self._noting, False
        try:
            yield
        finally:
            self._noting = before

    def wait_for(self, condition, what):
        with self.unnoted():
            return wait_for(condition, what)

    def new_name(self):
        self._names += 1
        return f"{self.prefix}-{self._names}"

    def create_topic(self, partitions=1, configs=None, name=None):
        """Returns once every partition serves."""
        name = name or self.new_name()
        configs = named_values({key: str(value) for key, value in (configs or {}).items()})
        new = {"name": name, "num_partitions": partitions, "replication_factor": 1}
        with self.unnoted():
            [created] = self.call("CreateTopics", topics=[new | {"configs": configs}]).topics
        assert created.error_code == errors.NONE, created
        return self.topic(name, partitions)

    def topic(self, name, partitions=1):
        """Waits for a topic that something else creates."""
        topic = Struct(name=name)
        for index in range(partitions):
            self.wait_for(lambda index=index: not self.list_offset(topic, LATEST, index).error_code, name)
        with self.unnoted():
            return Struct(topic, id=self.metadata(name).topic_id)

    def missing_topic(self):
        return Struct(name=self.new_name(), id=MISSING_ID)

    def metadata(self, name, version=None, create=False):
        request = {"topics": [{"name": name}], "allow_auto_topic_creation": create}
        return self.call("Metadata", version, **request).topics[0]

    @staticmethod
    def produce_request(topic, records, partition=0, acks=-1):
        data = [{"index": partition, "records": records}]
        topic_data = [{"name": topic.name, "topic_id": topic.id, "partition_data": data}]
        return {"acks": acks, "timeout_ms": 30000, "topic_data": topic_data}

    def produce(self, topic, records, partition=0, acks=-1, version=None):
        request = self.produce_request(topic, records, partition, acks)
        return self.call("Produce", version, **request).responses[0].partition_responses[0]

    def spread(self, topic, partitions, label):
        """Writes LABEL-N to each partition N, and returns these values."""
        values = [f"{label}-{index}" for index in range(partitions)]
        for index, value in enumerate(values):
            assert self.produce(topic, batch(value.encode()), index).error_code == errors.NONE
        return values

    @staticmethod
    def fetch_request(topic, offsets, each=None, **fields):
        """`offsets` maps partitions to offsets, and `each` holds more fields for all of them."""
        partitions = [
            {"partition": index, "fetch_offset": offset, "partition_max_bytes": 2**20} | (each or {})
            for index, offset in offsets.items()
        ]
        wanted = {"topic": topic.name, "topic_id": topic.id, "partitions": partitions}
        return {"topics": [wanted] if partitions else []} | fields

    def fetch(self, topic, offset=0, partition=0, version=None, each=None, **fields):
        request = self.fetch_request(topic, {partition: offset}, each, **fields)
        return self.call("Fetch", version, **request).responses[0].partitions[0]

    def batches(self, topic, partition=0):
        """Every batch of a partition."""
        found = []
        with self.unnoted():
            offset = self.list_offset(topic, EARLIEST, partition).offset
            while more := read_batches(self.fetch(topic, offset, partition).records):
                found += more
                offset = more[-1].base_offset + more[-1].last_offset_delta + 1
        return found

    def records(self, topic, partition=0):
        return [record for each in self.batches(topic, partition) for record in each.records]

    def list_offset(self, topic, timestamp, partition=0, version=None, epoch=-1, **fields):
        wanted = {"partition_index": partition, "timestamp": timestamp}
        topics = [{"name": topic.name, "partitions": [wanted | {"current_leader_epoch": epoch}]}]
        answer = self.call("ListOffsets", version, replica_id=-1, topics=topics, **fields)
        return answer.topics[0].partitions[0]

    def delete_records(self, topic, offset, version=None):
        topics = [{"name": topic.name, "partitions": [{"partition_index": 0, "offset": offset}]}]
        answer = self.call("DeleteRecords", version, topics=topics, timeout_ms=30000)
        return answer.topics[0].partitions[0]

    def new_producer_id(self):
        def ask():
            answer = self.call("InitProducerId", transactional_id=None)
            return answer if answer.error_code == errors.NONE else None

        return self.wait_for(ask, "a producer id").producer_id

    def describe_configs(self, name, keys=None, kind=TOPIC_RESOURCE, version=None, **fields):
        resource = {"resource_type": kind, "resource_name": name, "configuration_keys": keys}
        return self.call("DescribeConfigs", version, resources=[resource], **fields).results[0]

    def alter_configs(self, name, *edits, kind=TOPIC_RESOURCE, version=None, **fields):
        """Each edit is (key, operation, value)."""
        configs = [dict(zip(("name", "config_operation", "value"), e, strict=True)) for e in edits]
        resources = [{"resource_type": kind, "resource_name": name, "configs": configs}]
        answer = self.call("IncrementalAlterConfigs", version, resources=resources, **fields)
        return answer.responses[0]

    def set_config(self, topic, key, value):
        """Returns once the broker shows the new value."""
        assert self.alter_configs(topic.name, (key, SET, value)).error_code == errors.NONE
        self.wait_for(lambda: self.describe_configs(topic.name, [key]).configs[0].value == value, key)

    def new_group(self):
        """An unused group id whose coordinator is ready."""
        group = self.new_name()

        def ready():
            [found] = self.call("FindCoordinator", 4, coordinator_keys=[group]).coordinators
            return not found.error_code and not self.offset_fetch(group).error_code

        self.wait_for(ready, "the coordinator")
        return group

    def offset_fetch(self, group, topic=None, partitions=(0,), version=None, **member):
        """Without a topic, all of the group's offsets."""
        topics = topic and [{"name": topic.name, "partition_indexes": list(partitions)}]
        version = self.version("OffsetFetch", version)
        if version < 8:
            return self.call("OffsetFetch", version, group_id=group, topics=topics)
        topics = topic and [topics[0] | {"topic_id": topic.id}]
        groups = [{"group_id": group, "topics": topics} | member]
        return self.call("OffsetFetch", version, groups=groups).groups[0]

    def committed(self, group):
        """The offsets of a group that reads one topic, by partition."""
        topics = self.offset_fetch(group).topics
        return {p.partition_index: p.committed_offset for t in topics for p in t.partitions}

    def await_committed(self, group, offsets):
        self.wait_for(lambda: self.committed(group) == offsets, f"commits of {offsets}")

    def commit(self, group, topic, offset, partition=0, version=None, each=None, **member):
        """Returns the error code."""
        commit = {"partition_index": partition, "committed_offset": offset} | (each or {})
        topics = [{"name": topic.name, "topic_id": topic.id, "partitions": [commit]}]
        answer = self.call("OffsetCommit", version, group_id=group, topics=topics, **member)
        return answer.topics[0].partitions[0].error_code

    def describe_group(self, group, version=None):
        return self.call("DescribeGroups", version, groups=[group]).groups[0]

    def describe_consumer_group(self, group, version=None):
        return self.call("ConsumerGroupDescribe", version, group_ids=[group]).groups[0]
