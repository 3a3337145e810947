"""The life of one cluster: start, rounds of faults, healing, and the checks."""

import logging
import time
from collections import Counter
from random import Random

from chaos import replicas
from chaos.clients import COMPACTED, PARTITIONS
from chaos.cluster import OFFSETS_PARTITIONS, Cluster
from chaos.faults import inflict
from chaos.history import Partition, violations
from chaos.plan import rounds
from chaos.workload import Workload

# Only a failing run waits this long.
DEADLINE_S = 120


class Trial:
    def __init__(self, layout, network, folder, seed, rate):
        self.cluster = Cluster(layout, network, folder)
        self.workload = Workload(self.cluster.address, seed, rate)
        self.faults, self.recoveries_s = Counter(), []
        self._seed = seed

    def run(self, duration_s):
        cluster, workload = self.cluster, self.workload
        cluster.start()
        self._until(cluster.shortfall)
        self._until(workload.create_topics)
        self._until(cluster.shortfall)
        for client in workload.writers + workload.consumers:
            client.start()
        self._recover()
        self.recoveries_s.clear()

        ends_at, damage = time.monotonic() + duration_s, Random(f"{self._seed} damage")
        for steps, starts_whole in rounds(cluster.layout, Random(self._seed)):
            if starts_whole and self.faults:
                # Groups take long to settle, and waiting for them each time would halve the faults.
                self._recover(awaits_readers=len(self.recoveries_s) % 4 == 3)
            self._play(steps, damage)
            if time.monotonic() > ends_at:
                break
        self._recover()
        self._finish()

    def _play(self, steps, damage):
        cures = {}
        for fault, wait_s in steps:
            if fault in cures:
                logging.info("heal %s", fault)
                cures.pop(fault)()
            else:
                logging.info("FAULT %s", fault)
                cures[fault] = inflict(fault, self.cluster, damage)
                self.faults[fault.kind] += 1
            time.sleep(wait_s)

    def _recover(self, awaits_readers=True):
        """With no fault left, all replicas must get in sync, and all clients must go on."""
        healed_at = time.monotonic()
        self._until(self.cluster.shortfall)
        self.recoveries_s.append(time.monotonic() - healed_at)
        logging.info("in sync after %.1f s", self.recoveries_s[-1])
        self._until(lambda: self.workload.unwritten_since(healed_at))
        if awaits_readers:
            offsets = self.workload.acknowledged_offsets()
            self._until(lambda: self.workload.unread_up_to(offsets))
        self._until(self.cluster.shortfall)

    def _finish(self):
        workload = self.workload
        self._stop(workload.writers)
        self._until(workload.fetch_logs)
        ends = {partition: max(log, default=-1) for partition, log in workload.history.logs.items()}
        self._until(lambda: workload.unread_up_to(ends) or workload.uncommitted_up_to(ends))
        self._stop(workload.consumers)
        self._until(workload.fetch_commits)
        self._until(self._replica_difference)
        self.cluster.stop()
        found = list(violations(workload.history))
        lines = [f"{kind}: {description}" for kind, description in found[:20]]
        assert not found, "\n".join([f"the history has {dict(Counter(kind for kind, _ in found))}", *lines])

    def _replica_difference(self):
        internal = [Partition("__consumer_offsets", index) for index in range(OFFSETS_PARTITIONS)]
        for partition in PARTITIONS + internal:
            folders = [broker.folder / str(partition) for broker in self.cluster.brokers]
            if difference := replicas.difference(folders, partition.topic == COMPACTED):
                return difference
        return None

    def _stop(self, clients):
        for client in clients:
            client.stopping.set()
        self._until(lambda: next((f"{each.name} does not stop" for each in clients if each.is_alive()), None))

    def _until(self, shortfall):
        started_at, told_s = time.monotonic(), 0
        while True:
            try:
                missing = shortfall()
            except OSError as error:
                missing = f"a request fails: {error!r}"
            self.cluster.check()
            self.workload.check()
            if not missing:
                return
            waited_s = time.monotonic() - started_at
            assert waited_s < DEADLINE_S, f"with no fault for {DEADLINE_S} s, still {missing}"
            if waited_s > told_s + 3:
                told_s = waited_s
                logging.info("waiting: %s", missing)
            time.sleep(0.2)
