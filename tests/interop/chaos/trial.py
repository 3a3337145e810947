"""The life of one cluster: start, rounds of faults, healing, and the checks."""

import logging
import time
from collections import Counter
from itertools import cycle
from random import Random

from chaos import ledger, replicas
from chaos.clients import COMPACTED, PARTITIONS
from chaos.cluster import OFFSETS_PARTITIONS, TRANSACTION_PARTITIONS, Cluster
from chaos.faults import inflict
from chaos.history import Partition, violations
from chaos.pipelines import OUTPUTS
from chaos.plan import rounds
from chaos.workers import OUTPUT, PROGRAMS, STEPS, Ambush
from chaos.workload import Workload

# Only a failing run waits this long.
DEADLINE_S = 120
# A cluster begins with an ambush at each step, and later has one after so many rounds.
ROUNDS_PER_AMBUSH = 8


def ambushes(cluster_number):
    """As (library, step). Any two clusters in a row begin with all pairs between them."""
    libraries = list(PROGRAMS)
    return cycle(
        (libraries[(cluster_number + lap + place) % len(libraries)], step)
        for lap in range(len(libraries))
        for place, step in enumerate(STEPS)
    )


class Trial:
    def __init__(self, layout, network, folder, seed, rate, number):
        self.cluster = Cluster(layout, network, folder)
        self.workload = Workload(self.cluster.address, seed, rate)
        self.faults, self.recoveries_s = Counter(), []
        self._seed, self._ambushes = seed, ambushes(number)

    def run(self, duration_s):
        cluster, workload = self.cluster, self.workload
        cluster.start()
        self._until(cluster.shortfall)
        self._until(workload.create_topics)
        self._until(cluster.shortfall)
        for client in workload.clients:
            client.start()
        self._recover()
        self.recoveries_s.clear()

        damage, outages = Random(f"{self._seed} damage"), Random(f"{self._seed} outages")
        for _ in STEPS:
            self._ambush(outages)
        workload.pipelines.hurry(False)
        ends_at = time.monotonic() + duration_s
        for number, (steps, starts_whole) in enumerate(rounds(cluster.layout, Random(self._seed)), 1):
            if number % ROUNDS_PER_AMBUSH == 0:
                self._ambush(outages)
            if starts_whole:
                # Groups take long to settle, and waiting for them each time would halve the faults.
                self._recover(awaits_readers=len(self.recoveries_s) % 4 == 3)
            self._play(steps, damage)
            if time.monotonic() > ends_at:
                break
        workload.pipelines.hurry(True)
        self._recover()
        self._finish()

    def _ambush(self, random):
        library, step = next(self._ambushes)
        kind, nodes = f"kill the coordinator {STEPS[step]}", self.cluster.nodes
        self._until(self.cluster.shortfall)
        ambush = Ambush(step, lambda victim: nodes[victim].kill())
        self.workload.pipelines.ambushes[library].append(ambush)
        self._until(
            lambda: None if ambush.has_struck.is_set() else f"no commit of {library} gets {STEPS[step]}"
        )
        logging.info("FAULT %s of %s: node %d", kind, library, ambush.victim)
        self.faults[kind] += 1
        # It returns before its failure is noticed, or after.
        time.sleep(random.choice([0, 2.5]))
        nodes[ambush.victim].start()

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
            self._until(lambda: self.workload.pipelines.uncommitted_since(healed_at))
        self._until(self.cluster.shortfall)

    def _finish(self):
        workload = self.workload
        self._stop(workload.writers)
        self._until(workload.fetch_logs)
        ends = {partition: max(log, default=-1) for partition, log in workload.history.logs.items()}
        self._until(lambda: workload.unread_up_to(ends) or workload.uncommitted_up_to(ends))
        self._stop(workload.consumers)
        self._until(workload.fetch_commits)
        self._finish_pipelines()
        self._until(self._replica_difference)
        self.cluster.stop()
        found = [*violations(workload.history), *ledger.violations(workload.pipelines.ledger)]
        lines = [f"{kind}: {description}" for kind, description in found[:20]]
        assert not found, "\n".join([f"the history has {dict(Counter(kind for kind, _ in found))}", *lines])

    def _finish_pipelines(self):
        pipelines = self.workload.pipelines
        self._until(lambda: pipelines.untransformed(self.workload.history.logs))
        self._stop(pipelines.workers)
        self._until(pipelines.fetch_ends)
        self._until(pipelines.fetch_logs)
        self._until(pipelines.unread)
        self._stop(pipelines.watchers)

    def _replica_difference(self):
        internal = [Partition("__consumer_offsets", index) for index in range(OFFSETS_PARTITIONS)]
        internal += [Partition("__transaction_state", index) for index in range(TRANSACTION_PARTITIONS)]
        # Replicas of the compacted output drop aborted records at different times.
        for partition in PARTITIONS + internal + [each for each in OUTPUTS if each.topic == OUTPUT]:
            folders = [broker.folder / str(partition) for broker in self.cluster.brokers]
            if difference := replicas.difference(folders, partition.topic == COMPACTED):
                return difference
        return None

    def _stop(self, clients):
        for client in clients:
            client.stop()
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
