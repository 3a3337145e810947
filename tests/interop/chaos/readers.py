"""librdkafka consumers that read throughout a run, and are replaced where the library itself gives out."""

import json
import logging
import threading
import time
from collections import Counter
from contextlib import closing
from functools import partial

from confluent_kafka import KafkaError, TopicPartition

from chaos.clients import PARTITIONS, SIZES, Client, consumer_for, value_of
from chaos.history import Partition, Reading

# A polled error's `fatal()` is false even when it is fatal.
READ_FAULTS = (KafkaError._FATAL, KafkaError._AUTO_OFFSET_RESET, KafkaError._BAD_MSG)
# If the coordinator moves during OffsetFetch, a consumer says this and never starts its partitions:
# https://github.com/confluentinc/librdkafka/issues/5586
STRANDED = "Failed to fetch committed offset"
# A consumer can deadlock if a broker leaves the metadata during OffsetForLeaderEpoch:
# https://github.com/confluentinc/librdkafka/issues/5476
# Its statistics then stop. They come from a timer, so a broker that only stalls it is not excused.
STATISTICS_EVERY_S, DEADLOCKED_AFTER_S = 2, 15
# Both bugs are races. One reader that keeps meeting them points at the broker.
MOST_REPLACEMENTS = 3
VIEW_KEYS = ("fetch_state", "broker", "leader", "leader_epoch", "next_offset", "hi_offset")


class Life:
    """Of one consumer."""

    def __init__(self):
        self.statistics, self.heard_at = "{}", time.monotonic()
        self.is_over, self.was_well_at_stop = False, False

    def hear(self, statistics):
        self.statistics, self.heard_at = statistics, time.monotonic()


class Reader(Client):
    """A subclass says where a new consumer starts, and notes its records."""

    def __init__(self, name, address, history, settings):
        super().__init__(name, address, history)
        self._settings, self._life, self.mishaps = settings, Life(), Counter()

    def stop(self):
        self._life.was_well_at_stop = time.monotonic() < self._life.heard_at + 2 * STATISTICS_EVERY_S
        super().stop()

    def work(self):
        while not (self.stopping.is_set() or self.troubles):
            life = self._life = Life()
            # A call into a deadlocked consumer may never return.
            thread = threading.Thread(target=self.guarded, args=[partial(self._live, life)], daemon=True)
            thread.start()
            while thread.is_alive() and time.monotonic() < life.heard_at + DEADLOCKED_AFTER_S:
                thread.join(0.5)
            life.is_over = True
            if thread.is_alive() and life.was_well_at_stop:
                self.troubles.append("its consumer does not stop")
            elif thread.is_alive():
                logging.warning("%s is deadlocked, and is left behind", self.name)
                self.mishaps["deadlocked"] += 1
            elif not self.stopping.is_set():
                self.mishaps["stranded"] += 1
            if self.mishaps.total() > MOST_REPLACEMENTS:
                self.troubles.append(f"its consumers keep giving out: {dict(self.mishaps)}")

    def view_of(self, partition):
        """What librdkafka last said of the partition, which tells a stuck client from a stuck broker."""
        topic = json.loads(self._life.statistics).get("topics", {}).get(partition.topic, {})
        view = topic.get("partitions", {}).get(str(partition.index), {})
        return {key: view.get(key) for key in VIEW_KEYS}

    def _live(self, life):
        pulse = {"statistics.interval.ms": 1000 * STATISTICS_EVERY_S, "stats_cb": life.hear}
        with closing(consumer_for(self.name, self.address, self._settings | pulse)) as consumer:
            self._start(consumer)
            # One at a time, so that a rebalance falls between two records.
            while not (self.stopping.is_set() or life.is_over):
                if (message := consumer.poll(0)) is None:
                    time.sleep(0.05)
                elif error := message.error():
                    logging.warning("%s: %s", self.name, error)
                    life.is_over |= STRANDED in error.str()
                    if error.code() in READ_FAULTS:
                        self.troubles.append(f"{message.topic()}-{message.partition()}: {error}")
                elif not life.is_over:
                    self._note(Partition(message.topic(), message.partition()), message)


class Consumer(Reader):
    """The consumers of one `team` must between them read everything."""

    def __init__(self, name, address, history, team, settings):
        super().__init__(name, address, history, settings)
        self.team, self.reached, self._readings = team, dict.fromkeys(PARTITIONS, -1), {}

    def _begin(self, partitions):
        for partition in partitions:
            self._readings[partition] = Reading(self.team, partition)
            self.history.readings.append(self._readings[partition])

    def _note(self, partition, message):
        self._readings[partition].records.append((message.offset(), value_of(message)))
        self.reached[partition] = max(self.reached[partition], message.offset())


class AssignedConsumer(Consumer):
    def __init__(self, name, address, history, settings):
        super().__init__(name, address, history, name, settings)
        self._begin(PARTITIONS)

    def _start(self, consumer):
        consumer.assign([TopicPartition(*each, offset + 1) for each, offset in self.reached.items()])


class GroupMember(Consumer):
    def __init__(self, name, address, history, team, settings):
        own = {
            "group.id": team,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": True,
            "auto.commit.interval.ms": 500,
            "fetch.min.bytes": 100_000,
            "fetch.wait.max.ms": 250,
        }
        super().__init__(name, address, history, team, own | settings)

    def _start(self, consumer):
        consumer.subscribe(list(SIZES), on_assign=self._assigned)

    def _assigned(self, _, partitions):
        self._begin(Partition(each.topic, each.partition) for each in partitions)
