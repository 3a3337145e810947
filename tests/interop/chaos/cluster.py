"""The nodes of one cluster, each in its namespace."""

import re
import signal
from contextlib import suppress
from pathlib import Path

from chaos.network import address_of
from harness.direct import metadata_at
from harness.paths import MILLRACE
from harness.process import Process

BROKER_PORT, CONTROLLER_PORT = 9092, 9093
OFFSETS_PARTITIONS = TRANSACTION_PARTITIONS = 3
# Failure detection keeps its defaults. These bring the slower mechanisms within reach of a short fault.
SETTINGS = {
    "num.shards": 2,
    "replica.lag.time.max.ms": 4000,
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "log.cleaner.backoff.ms": 1000,
    "offsets.topic.num.partitions": OFFSETS_PARTITIONS,
    "transaction.state.log.num.partitions": TRANSACTION_PARTITIONS,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "group.consumer.session.timeout.ms": 6000,
    "group.consumer.min.session.timeout.ms": 6000,
}


class Node:
    def __init__(self, node_id, cluster):
        self.id, self.folder, self.runs = node_id, cluster.folder / f"node-{node_id}", []
        self.peak_memory_bytes = 0
        # How it may end. Empty while it must not.
        self._statuses = ()
        layout, host = cluster.layout, address_of(node_id)
        roles = {}
        if node_id in layout.brokers:
            roles["broker"] = f"PLAINTEXT://{host}:{BROKER_PORT}"
        if node_id in layout.controllers:
            roles["controller"] = f"CONTROLLER://{host}:{CONTROLLER_PORT}"
        voters = (f"{each}@{address_of(each)}:{CONTROLLER_PORT}" for each in layout.controllers)
        settings = SETTINGS | {
            "node.id": node_id,
            "process.roles": ",".join(roles),
            "listeners": ",".join(roles.values()),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "broker.rack": f"rack-{node_id}",
            "min.insync.replicas": layout.min_in_sync,
            "transaction.state.log.min.isr": layout.min_in_sync,
            "log.dirs": self.folder,
            "http.listener": "",
        }
        overrides = [word for key in settings for word in ("--override", f"{key}={settings[key]}")]
        self._command = [*cluster.network.enter[node_id], MILLRACE, "server", *overrides]

    def start(self):
        if self.runs:
            self.await_exit()
        self._statuses = ()
        self.runs.append(Process(*self._command))

    def is_ready(self):
        return any("listening on " in line for line in self.runs[-1].log)

    def check(self):
        process = self.runs[-1]
        with suppress(OSError, TypeError):
            status = Path(f"/proc/{process.child.pid}/status").read_text()
            peak_kib = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
            self.peak_memory_bytes = max(self.peak_memory_bytes, peak_kib * 1024)
        if not self._statuses and process.child.poll() is not None:
            raise AssertionError(f"node {self.id} ended by itself with {process.wait()}\n{process.report()}")

    def _signal(self, number, *statuses):
        self.check()
        self._statuses = statuses
        self.runs[-1].child.send_signal(number)

    def pause(self):
        self._signal(signal.SIGSTOP)

    def resume(self):
        self._signal(signal.SIGCONT)

    def kill(self):
        self._signal(signal.SIGKILL, -signal.SIGKILL)
        self.await_exit()

    def terminate(self):
        # In its first moments, a process has no handler yet.
        self._signal(signal.SIGTERM, 0, *([] if self.runs[-1].log else [-signal.SIGTERM]))

    def await_exit(self):
        process = self.runs[-1]
        status = process.wait()
        process.child.stdin.close()
        has_panicked = any("panicked" in line for line in process.log)
        if has_panicked or status not in self._statuses:
            raise AssertionError(f"node {self.id} ended with {status}\n{process.report()}")


class Cluster:
    def __init__(self, layout, network, folder):
        self.layout, self.network, self.folder = layout, network, folder
        self.nodes = {node_id: Node(node_id, self) for node_id in layout.nodes}
        self.brokers = [self.nodes[node_id] for node_id in layout.brokers]
        self.address = ",".join(f"{address_of(node_id)}:{BROKER_PORT}" for node_id in layout.brokers)

    def start(self):
        for node in self.nodes.values():
            node.start()

    def stop(self):
        for node in self.nodes.values():
            node.terminate()
        for node in self.nodes.values():
            node.await_exit()

    def destroy(self):
        for node in self.nodes.values():
            for process in node.runs[-1:]:
                process.kill()

    def check(self):
        for node in self.nodes.values():
            node.check()

    def shortfall(self):
        """None if every node serves, and every broker says that all replicas are in sync."""
        if starting := [node.id for node in self.nodes.values() if not node.is_ready()]:
            return f"nodes {starting} do not serve"
        for broker in self.brokers:
            metadata = metadata_at((address_of(broker.id), BROKER_PORT), timeout_s=5)
            if len(metadata.brokers) < len(self.brokers):
                return f"broker {broker.id} knows {len(metadata.brokers)} live brokers"
            for topic in metadata.topics:
                for partition in topic.partitions:
                    if sorted(partition.isr_nodes) != list(self.layout.brokers):
                        name, leader = f"{topic.name}-{partition.partition_index}", partition.leader_id
                        return f"at broker {broker.id}, {name} has leader {leader}, ISR {partition.isr_nodes}"
        return None

    def disk_bytes(self):
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())
