"""Clients that come and go. Every topic, group and transactional id has a name that is used once."""

import socket
import struct
import time
from collections import deque
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from kafka.protocol.consumer import FetchRequest
from kafka.protocol.metadata import MetadataRequest

from harness.process import DEADLINE_S

# Consumers that come and go read a topic without retention. librdkafka can hang if it is closed just as it
# hears that an offset is out of range: https://github.com/confluentinc/librdkafka/issues/4514
STEADY, LASTING, IDLE = "steady", "lasting", "idle"
VALUE = b"v" * 2000
TOPIC_KINDS = [{}, {"cleanup.policy": "compact"}, {"flush.messages": "1"}, {"compression.type": "lz4"}]
KEPT_TOPICS = 5


def framed(request):
    request.with_header()
    return request.encode(header=True, framed=True)


def checked(message):
    if message.error():
        raise KafkaException(message.error())
    return message


def parked_fetch():
    topic = FetchRequest.FetchTopic
    wanted = topic(topic=IDLE, partitions=[topic.FetchPartition(partition=0, partition_max_bytes=1000)])
    return FetchRequest(version=11, max_wait_ms=2000, min_bytes=1, session_epoch=0, topics=[wanted])


class Churn:
    """Each public method is one round of one kind, and may run beside those of other kinds."""

    def __init__(self, address, replicas):
        self._settings = {"bootstrap.servers": address, "log_level": 2}
        self._addresses = [(host, int(port)) for host, port in (it.split(":") for it in address.split(","))]
        self._replicas, self._topics = replicas, deque()
        self._admin = AdminClient(self._settings)
        self._create(STEADY, 4, {"internal.segment.bytes": "100000", "retention.bytes": "300000"})
        self._create(LASTING, 4, {})
        self._create(IDLE, 1, {})
        self._producer = Producer(self._settings | {"enable.idempotence": True})
        self._send(self._producer, LASTING, 200)
        self._consumer = self._subscribe(STEADY, STEADY, "consumer")
        self._metadata = framed(MetadataRequest(version=9, topics=None))
        self._fetch = framed(parked_fetch())

    def close(self):
        self._consumer.close()

    def _create(self, name, partitions, settings):
        topic = NewTopic(name, partitions, self._replicas, config=settings)
        self._admin.create_topics([topic], operation_timeout=60)[name].result()

    def _subscribe(self, topic, group, protocol):
        own = {"group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest"}
        consumer = Consumer(self._settings | own | {"max.partition.fetch.bytes": 20_000})
        consumer.subscribe([topic])
        return consumer

    @staticmethod
    def _send(producer, topic, count):
        outcomes = []
        for key in range(count):
            producer.produce(topic, VALUE, str(key), on_delivery=lambda error, _: outcomes.append(error))
        producer.flush(DEADLINE_S)
        assert outcomes == [None] * count, f"writing to {topic}: {outcomes}"

    @staticmethod
    def _receive(consumer):
        deadline = time.monotonic() + DEADLINE_S
        while (message := consumer.poll(0.5)) is None:
            assert time.monotonic() < deadline, "a consumer got no record"
        return checked(message)

    def records(self, _):
        self._send(self._producer, STEADY, 20)
        self._receive(self._consumer)
        for message in self._consumer.consume(1000, 0):
            checked(message)

    def topics(self, number):
        name = f"topic-{number}"
        self._create(name, 4, TOPIC_KINDS[number % len(TOPIC_KINDS)])
        self._send(Producer(self._settings | {"enable.idempotence": True}), name, 8)
        self._topics.append(name)
        if len(self._topics) > KEPT_TOPICS:
            oldest = self._topics.popleft()
            self._admin.delete_topics([oldest], operation_timeout=60)[oldest].result()

    def groups(self, number):
        """Half of them are deleted, and the others left to expire."""
        name = f"group-{number}"
        with closing(self._subscribe(LASTING, name, ["classic", "consumer"][number % 2])) as consumer:
            consumer.commit(self._receive(consumer), asynchronous=False)
        if number % 4 < 2:
            try:
                self._admin.delete_consumer_groups([name], request_timeout=DEADLINE_S)[name].result()
            except KafkaException as refusal:
                # librdkafka does not always wait for the answer to its farewell.
                if refusal.args[0].name() != "NON_EMPTY_GROUP":
                    raise

    def transactions(self, number):
        """They commit, abort, or are left to time out."""
        own = {"transactional.id": f"transaction-{number}", "transaction.timeout.ms": 60_000}
        is_left_open = number % 10 == 9
        producer = Producer(self._settings | own)
        producer.init_transactions(DEADLINE_S)
        producer.begin_transaction()
        # An open transaction on the steady topic would hold its readers up.
        self._send(producer, "left-open" if is_left_open else STEADY, 2)
        if is_left_open:
            return
        with closing(Consumer(self._settings | {"group.id": f"pipeline-{number}"})) as consumer:
            offsets, group = [TopicPartition(STEADY, 0, number)], consumer.consumer_group_metadata()
            producer.send_offsets_to_transaction(offsets, group, DEADLINE_S)
        (producer.abort_transaction if number % 3 == 0 else producer.commit_transaction)(DEADLINE_S)

    def connections(self, number):
        """They end in silence, amid a request, amid a fetch that waits, or after an answer."""
        address = self._addresses[number % len(self._addresses)]
        with socket.create_connection(address, DEADLINE_S) as connection:
            if number // 4 % 2:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.sendall([b"", self._metadata[:9], self._fetch, self._metadata][number % 4])
            if number % 4 == 3:
                assert connection.recv(4), "the broker closed a connection without an answer"
