"""Millrace and Kafka, each as one node on free loopback ports."""

import re
import shutil
import socket
from contextlib import ExitStack, contextmanager

from harness.paths import KAFKA, MILLRACE
from harness.process import Process

# Both brokers get these, so that tests wait less.
QUICK = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.assignment.interval.ms": 0,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "group.consumer.session.timeout.ms": 10000,
    "group.consumer.min.session.timeout.ms": 10000,
    "log.cleaner.backoff.ms": 200,
    "log.retention.check.interval.ms": 500,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
}


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def running(kind, tmp_path_factory, settings=None):
    broker = kind(tmp_path_factory.mktemp("data"), settings)
    try:
        broker.start()
        yield broker
        broker.close()
    finally:
        if broker.process:
            broker.process.kill()
        shutil.rmtree(broker.folder)


class Broker:
    def __init__(self, folder, settings=None):
        self.folder = folder
        self.settings = QUICK | {"log.dirs": folder} | (settings or {})
        self.port = 0
        self.process = None

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def _launch(self, command, settings):
        overrides = [word for key in settings for word in ("--override", f"{key}={settings[key]}")]
        self.process = Process(*command, "server", *overrides)

    def segments(self, topic, partition=0):
        return sorted((self.folder / f"{topic}-{partition}").glob("*.log"))

    def crash_and_restart(self):
        self.process.kill()
        self.start()


class Millrace(Broker):
    def start(self):
        # Two shards on any machine, so that requests cross between them.
        own = {"listeners": f"PLAINTEXT://{self.address}", "num.shards": 2, "http.listener": ""}
        self._launch([MILLRACE], own | self.settings)
        line = self.process.wait_for_log("listening on ")
        self.port = int(re.search(r"listening on [\d.]+:(\d+)", line)[1])

    def close(self):
        status = self.process.stop()
        assert status == 0, self.process.report()
        assert not [line for line in self.process.log if "panicked" in line]


class Kafka(Broker):
    def start(self):
        # A busy machine must not fence the broker, but a restart waits out the old session.
        session_ms = 9000 if self.port else 120_000
        if not self.port:
            self.port, self._controller_port = free_ports(2)
        controller = f"127.0.0.1:{self._controller_port}"
        own = {
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "log.initial.task.delay.ms": 0,
            "broker.session.timeout.ms": session_ms,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
            "broker.heartbeat.interval.ms": 500,
            # Assign at the heartbeat that changes the group, so that epochs repeat from run to run.
            "group.consumer.assignor.offload.enable": "false",
        }
        quick_jvm = "KAFKA_JVM_PERFORMANCE_OPTS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        self._launch(["env", quick_jvm, KAFKA], own | self.settings)
        self.process.wait_for_log("Kafka Server started")

    def close(self):
        self.process.kill()
