"""The transactional part of the workload: its topics, its workers, and those who watch them."""

import time
from collections import deque
from itertools import cycle
from random import Random

from confluent_kafka import TopicPartition

from chaos.clients import PARTITIONS, PLAIN, Client, endpoints, read_logs
from chaos.cluster import OFFSETS_PARTITIONS
from chaos.history import Partition
from chaos.ledger import Glimpse, Ledger, Output, hanging
from chaos.readers import Reader
from chaos.workers import COMPACTED_OUTPUT, OUTPUT, PROGRAMS, Worker, group_of, twin_of
from harness.direct import commit_at, committed, coordinator_of, ends_of, stable_offsets_at

OUTPUTS = [Partition(topic, index) for topic in (OUTPUT, COMPACTED_OUTPUT) for index in range(2)]
INPUTS = [partition.index for partition in PARTITIONS if partition.topic == PLAIN]
READ_COMMITTED = {"isolation.level": "read_committed"}


class OutputReader(Reader):
    def __init__(self, name, address, ledger, settings):
        super().__init__(name, address, ledger, READ_COMMITTED | settings)
        ledger.readings |= {(name, partition): [] for partition in OUTPUTS}

    def _records(self, partition):
        return self.history.readings[self.name, partition]

    def _start(self, consumer):
        starts = {each: records[-1][0] + 1 if (records := self._records(each)) else 0 for each in OUTPUTS}
        consumer.assign([TopicPartition(*each, offset) for each, offset in starts.items()])

    def _note(self, partition, message):
        self._records(partition).append((message.offset(), Output.parse(message.value()), time.monotonic()))


class OffsetWatcher(Client):
    """A worker's next commit would hide that an offset was lost, or was kept from an aborted transaction."""

    def work(self):
        brokers, groups = cycle(endpoints(self.address)), cycle(self.history.pipelines)
        while not self.stopping.wait(0.15):
            group, asked_at = next(groups), time.monotonic()
            try:
                found = coordinator_of(next(brokers), group, 0, timeout_s=2)
                # A deposed coordinator may still answer from memory, but it cannot write.
                commit_at((found.host, found.port), twin_of(group), PLAIN, 0, 0, timeout_s=2)
                offsets = stable_offsets_at((found.host, found.port), group, PLAIN, INPUTS, timeout_s=2)
                self.history.glimpses.append(Glimpse(group, asked_at, time.monotonic(), offsets))
            except OSError:
                continue


class Pipelines:
    """A method that returns text says what is still missing, and None once nothing is."""

    def __init__(self, address, seed):
        self.address, self.ledger = address, Ledger([group_of(library) for library in PROGRAMS])
        # For each library, the ambush that waits for a transaction.
        self.ambushes = {library: deque() for library in PROGRAMS}
        shared = address, self.ledger
        self.workers = [
            Worker(name, *shared, library, Random(f"{seed} {name}"), self.ambushes[library])
            for library in PROGRAMS
            for name in (f"{library}-0", f"{library}-1")
        ]
        self.watchers = [
            OutputReader("committed-reader", *shared, {}),
            OutputReader("committed-rack-reader", *shared, {"client.rack": "rack-3"}),
            OffsetWatcher("offset-watcher", *shared),
        ]

    def hurry(self, is_hurried):
        for worker in self.workers:
            worker.is_hurried = is_hurried

    def uncommitted_since(self, moment):
        for library in PROGRAMS:
            if all(each.committed_at < moment for each in self.workers if each.library == library):
                return f"no worker of {library} can commit"
        return None

    def untransformed(self, logs):
        self.ledger.inputs = {index: sorted(logs[Partition(PLAIN, index)]) for index in INPUTS}
        ends = {(PLAIN, index): offsets[-1] + 1 for index, offsets in self.ledger.inputs.items()}
        for group in self.ledger.pipelines:
            if (stored := committed(endpoints(self.address)[0], group, timeout_s=10)) != ends:
                return f"{group} has committed {stored}, and its input ends at {ends}"
        return None

    def fetch_ends(self):
        internal = [Partition("__consumer_offsets", index) for index in range(OFFSETS_PARTITIONS)]
        self.ledger.ends = ends_of(endpoints(self.address)[0], OUTPUTS + internal, timeout_s=10)
        return next((description for _, description in hanging(self.ledger.ends)), None)

    def fetch_logs(self):
        def parse(message):
            return Output.parse(message.value())

        self.ledger.logs, shortfall = read_logs(self.address, OUTPUTS, parse)
        return shortfall

    def unread(self):
        for (reader, partition), records in self.ledger.readings.items():
            reached, last = records[-1][0] if records else -1, max(self.ledger.logs[partition], default=-1)
            if reached < last:
                return f"{reader} has read {partition} up to {reached}, of {last}"
        return None
