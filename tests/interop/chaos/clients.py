"""librdkafka clients, each on a thread, that note in a history all that they do and see."""

import logging
import math
import sys
import threading
import time
import traceback
import zlib
from collections import Counter
from contextlib import closing
from functools import partial
from itertools import count, cycle, islice

import confluent_kafka
from confluent_kafka import KafkaError, TopicPartition

from chaos.history import Outcome, Partition, Write
from harness.direct import commit

PLAIN, COMPACTED, SYNCED = "plain", "compacted", "synced"
SIZES = {PLAIN: 6, COMPACTED: 3, SYNCED: 3}
PARTITIONS = [Partition(topic, index) for topic, size in SIZES.items() for index in range(size)]
# librdkafka's own timeouts would outlast most faults.
IMPATIENT = {
    "socket.timeout.ms": 5000,
    "socket.connection.setup.timeout.ms": 3000,
    "reconnect.backoff.max.ms": 500,
    "retry.backoff.max.ms": 300,
    "topic.metadata.refresh.interval.ms": 2000,
    "metadata.max.age.ms": 900_000,
}
BURST_EVERY_S, BURSTS_IN_FLIGHT = 0.08, 4
PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)


def _payload(value):
    return f"{value} ".encode() * (1 + zlib.crc32(value.encode()) % 30)


def value_of(message):
    """A damaged payload gives a value that nobody wrote."""
    value = (message.value() or b"").partition(b" ")[0].decode(errors="replace")
    return sys.intern(value) if message.value() == _payload(value) else repr(message.value())


def endpoints(address):
    return [tuple(each.split(":")) for each in address.split(",")]


def settings_for(name, address):
    return IMPATIENT | {"bootstrap.servers": address, "client.id": name, "logger": logging.getLogger(name)}


def consumer_for(name, address, settings):
    own = {"group.id": name, "enable.auto.commit": False, "check.crcs": True, "fetch.error.backoff.ms": 100}
    return confluent_kafka.Consumer(
        settings_for(name, address) | own | {"auto.offset.reset": "error"} | settings
    )


def read_logs(address, partitions, parse):
    """Reads the committed records with a new consumer. Returns them, and what kept it from the end."""
    logs, unfinished = {partition: {} for partition in partitions}, set(partitions)
    settings = {"enable.partition.eof": True, "isolation.level": "read_committed"}
    with closing(consumer_for("auditor", address, settings)) as consumer:
        consumer.assign([TopicPartition(*partition, 0) for partition in partitions])
        while unfinished and (message := consumer.poll(20)) is not None:
            partition, error = Partition(message.topic(), message.partition()), message.error()
            if not error:
                logs[partition][message.offset()] = parse(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished.discard(partition)
            else:
                return logs, f"cannot read {partition}: {error}"
    return logs, f"cannot read {unfinished} to the end" if unfinished else None


class Client(threading.Thread):
    def __init__(self, name, address, history):
        super().__init__(name=name, daemon=True)
        self.address, self.history = address, history
        self.stopping = threading.Event()
        self.troubles = []

    def stop(self):
        self.stopping.set()

    def run(self):
        self.guarded(self.work)

    def guarded(self, work):
        try:
            work()
        except Exception:
            self.troubles.append(traceback.format_exc())


class Producer(Client):
    """It retries for ever, so no write may fail. With `lifetimes_s`, it often quits and starts anew."""

    def __init__(self, name, address, history, ids, random, rate, codec, lifetimes_s=None):
        super().__init__(name, address, history)
        self._ids, self._random, self._lifetimes_s = ids, random, lifetimes_s
        self._burst = math.ceil(rate * BURST_EVERY_S)
        self._settings = settings_for(name, address) | {
            "enable.idempotence": True,
            "acks": "all",
            "message.timeout.ms": 0,
            "request.timeout.ms": 4000,
            "batch.size": 16384,
            "compression.type": codec,
            # Its log then says why it took a new epoch, after which it may send a batch twice.
            "debug": "eos",
        }
        self._settings["logger"].setLevel(logging.DEBUG)
        self._partitions = cycle(random.sample(PARTITIONS, len(PARTITIONS)))
        # For each partition, the latest acknowledged write: when it was sent, and its offset.
        self.newest = dict.fromkeys(PARTITIONS, (0, -1))

    def work(self):
        while not self.stopping.is_set():
            self._live(next(self._ids), self._random.choice(self._lifetimes_s or [float("inf")]))

    def _live(self, producer_id, lifetime_s):
        producer = confluent_kafka.Producer(self._settings)
        logging.info("%s is now producer %d", self.name, producer_id)
        ends_at, sequences, waiting = time.monotonic() + lifetime_s, count(), Counter()
        while not self.stopping.wait(BURST_EVERY_S) and time.monotonic() < ends_at:
            producer.poll(0)
            # A slow machine gets fewer records, and a partition that is down holds up no other.
            if waiting[partition := next(self._partitions)] < BURSTS_IN_FLIGHT * self._burst:
                for sequence in islice(sequences, self._burst):
                    self._send(producer, Write(producer_id, sequence, partition), waiting)
        if not self.stopping.is_set():
            producer.purge()
        producer.flush()

    def _send(self, producer, write, waiting):
        value, (topic, index) = sys.intern(f"{write.producer}.{write.sequence}"), write.partition
        if topic == COMPACTED:
            # Compaction must keep every record of some keys, and has much to remove of the others.
            write.key = value if write.sequence % 4 == 0 else f"key-{write.sequence % 20}"
        self.history.writes[value] = write
        waiting[write.partition] += 1
        done = partial(self._delivered, value, write, time.monotonic(), waiting)
        producer.produce(topic, _payload(value), write.key, index, on_delivery=done)

    def _delivered(self, value, write, sent_at, waiting, error, message):
        waiting[write.partition] -= 1
        if error is None:
            write.outcome, write.offset = Outcome.ACKNOWLEDGED, message.offset()
            if write.offset is not None:
                self.newest[write.partition] = sent_at, write.offset
        elif error.code() not in PURGED:
            write.outcome = Outcome.FAILED
            self.troubles.append(f"{value} to {write.partition} failed: {error}")


class Committer(Client):
    """A group's next commit would hide that one was lost, so each of these is for a new group.

    librdkafka's admin client could do this, but aborts the process if a coordinator goes at the wrong time.
    """

    def work(self):
        brokers = cycle(endpoints(self.address))
        while not self.stopping.wait(0.1):
            offset = len(self.history.commits)
            group = f"once-{offset}"
            self.history.commits[group] = offset, Outcome.UNKNOWN
            try:
                commit(next(brokers), group, *PARTITIONS[0], offset, timeout_s=2)
                self.history.commits[group] = offset, Outcome.ACKNOWLEDGED
            except OSError as error:
                logging.info("the commit of %s: %s", group, error)
