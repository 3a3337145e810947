"""Millrace as several processes, each started from a file, as users do it."""

import random

from harness.brokers import QUICK, free_ports
from harness.direct import metadata_at
from harness.paths import MILLRACE
from harness.process import DEADLINE_S, Process, wait_for

# Nothing here tests how soon a crash is noticed, and a busy machine must not look like one.
PATIENT = {"broker.session.timeout.ms": 20_000, "controller.quorum.fetch.timeout.ms": 10_000}


class Node:
    def __init__(self, command, file, settings, address):
        self._command, (self.host, self.port) = [MILLRACE, command, file], address
        self.address = f"{self.host}:{self.port}"
        self.folder = file.with_suffix("")
        self.process = None
        own = {"dataDir" if command == "controller" else "log.dirs": self.folder}
        settings = {"http.listener": ""} | settings
        file.write_text("".join(f"{key}={value}\n" for key, value in (settings | own).items()))

    def launch(self):
        self.process = Process(*self._command)

    def await_ready(self):
        self.process.wait_for_log("listening on ")

    def start(self):
        self.launch()
        self.await_ready()

    def stop(self):
        assert self.process.stop() == 0, self.process.report()

    def is_running(self):
        return self.process is not None and self.process.child.returncode is None


class Cluster:
    """Brokers 0, 1 and 2. They are their own controllers, or have one that is set up like ZooKeeper."""

    def __init__(self, folder, is_combined, settings):
        # No outgoing connection has this source address, so none takes the port of a stopped node.
        host = f"127.{random.randrange(1, 255)}.{random.randrange(256)}.1"
        *ports, first, second, third = free_ports(6)
        self.controllers, self.brokers, shared = [], [], PATIENT | settings
        if not is_combined:
            own = shared | {"clientPortAddress": host, "clientPort": first}
            self.controllers = [Node("controller", folder / "zookeeper.properties", own, (host, first))]
        quorum = [f"{host}:{port}" for port in (first, second, third)]
        for index, port in enumerate(ports):
            own = {"broker.id": index, "listeners": f"PLAINTEXT://{host}:{port}", "num.shards": 2}
            if is_combined:
                own["listeners"] += f",CONTROLLER://{quorum[index]}"
                own["controller.listener.names"] = "CONTROLLER"
                own["controller.quorum.voters"] = ",".join(f"{n}@{at}" for n, at in enumerate(quorum))
                own["broker.rack"] = f"rack-{index}"
            else:
                own["zookeeper.connect"] = quorum[0]
            file = folder / f"broker-{index}.properties"
            self.brokers.append(Node("server", file, QUICK | shared | own, (host, port)))
        self.nodes = self.brokers + self.controllers

    def running(self):
        return [broker for broker in self.brokers if broker.is_running()]

    @property
    def address(self):
        return ",".join(broker.address for broker in self.running())

    def start(self):
        for node in self.nodes:
            node.launch()
        for node in self.nodes:
            node.await_ready()
        wait_for(lambda: all(len(view.brokers) == 3 for view in self._views()), "three live brokers")

    def _views(self):
        return [metadata_at((broker.host, broker.port), DEADLINE_S) for broker in self.running()]

    def await_partitions(self, topic, condition, what):
        """Waits until each running broker says that the topic's partitions all meet the condition."""

        def partitions():
            found = [each.partitions for view in self._views() for each in view.topics if each.name == topic]
            holds = len(found) == len(self.running()) and all(condition(it) for each in found for it in each)
            return holds and sorted(found[0], key=lambda it: it.partition_index)

        return wait_for(partitions, f"{topic}: {what}")

    def await_in_sync(self, topic):
        def is_in_sync(partition):
            return sorted(partition.isr_nodes) == sorted(partition.replica_nodes)

        return self.await_partitions(topic, is_in_sync, "all replicas in sync")

    def stored_bytes(self, broker_id, topic, index):
        segments = (self.brokers[broker_id].folder / f"{topic}-{index}").glob("*.log")
        return b"".join(segment.read_bytes() for segment in sorted(segments))
