"""What the examples share: processes that end with them, a Millrace cluster, and librdkafka clients."""

import json
import logging
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

ROOT = Path(__file__).resolve().parents[2]
PARTITIONS = 3
# Only a failing run waits this long.
DEADLINE_S = 240
# These programs run for a minute, so they spend most of their lives starting.
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

T = TypeVar("T")


class Failure(Exception):
    pass


class Program:
    """A child process. Its output goes to a file."""

    def __init__(self, name: str, command: Iterable[object], folder: Path, log: Path) -> None:
        self.name, self.log, self.should_run = name, log, True
        # It ends with this process even if that is killed, and Ctrl-C leaves the order to this one.
        words = ["setpriv", "--pdeathsig", "TERM", *map(str, command)]
        with log.open("wb") as output:
            self.child = subprocess.Popen(
                words, cwd=folder, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
            )

    def lines(self, start: str) -> list[str]:
        """The complete lines of its output that start so."""
        return [it for it in self.log.read_text(errors="replace").split("\n")[:-1] if it.startswith(start)]

    def type(self, line: str) -> None:
        assert self.child.stdin
        self.child.stdin.write(f"{line}\n".encode())
        self.child.stdin.flush()

    def kill(self) -> None:
        self.should_run = False
        self.child.kill()
        self.child.wait()

    def stop(self) -> None:
        self.should_run = False
        self.child.terminate()
        try:
            self.child.wait(DEADLINE_S)
        finally:
            self.kill()

    def failure(self) -> Failure:
        tail = "\n".join(line[:300] for line in self.lines("")[-30:])
        return Failure(f"{self.name} ended with status {self.child.returncode}:\n{tail}")


class Example:
    """One run. Its data is in `folder` and goes at the end; its logs stay until the next run."""

    def __init__(self, name: str, cleanup: ExitStack) -> None:
        self.cleanup, self.home = cleanup, ROOT / "target/ecosystem" / name
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix=f"millrace-{name}-")))
        self.logs = self.home / "logs"
        shutil.rmtree(self.logs, ignore_errors=True)
        self.logs.mkdir(parents=True)
        logging.basicConfig(filename=self.logs / "librdkafka.log", format="%(asctime)s %(message)s")
        self._programs: list[Program] = []
        self._began = time.monotonic()

    def say(self, text: str) -> None:
        print(f"[{time.monotonic() - self._began:3.0f} s] {text}", flush=True)

    def start(self, name: str, *command: object) -> Program:
        program = Program(name, command, self.folder, self.logs / f"{name}.log")
        self.cleanup.callback(program.kill)
        self._programs.append(program)
        return program

    def java(self, name: str, *arguments: object) -> Program:
        java = Path(os.environ["JAVA_HOME"], "bin/java") if os.environ.get("JAVA_HOME") else "java"
        properties = {
            # Native libraries are unpacked there, and a killed JVM leaves them behind.
            "java.io.tmpdir": self.folder,
            "log4j2.configurationFile": ROOT / "scripts/kafka-setup/log4j2.properties",
            "log4j2.disableJmx": "true",
            "kafka.log.level": os.environ.get("KAFKA_LOG_LEVEL", "WARN"),
        }
        flags = [*QUICK_JVM, "-Xmx512M", *(f"-D{key}={value}" for key, value in properties.items())]
        return self.start(name, java, *flags, "-cp", f"{self.home}/libs/*:{self.home}/classes", *arguments)

    def properties(self, name: str, settings: Mapping[str, object]) -> Path:
        file = self.folder / f"{name}.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return file

    def wait_for(
        self, what: str, condition: Callable[[], T | None], meanwhile: Callable[[], None] = lambda: None
    ) -> T:
        """Returns the first true value of `condition()`. Fails at once if a program ends by itself."""
        deadline = time.monotonic() + DEADLINE_S
        while not (value := condition()):
            for program in self._programs:
                if program.should_run and program.child.poll() is not None:
                    raise program.failure()
            if time.monotonic() > deadline:
                raise Failure(f"gave up waiting for {what}")
            meanwhile()
            time.sleep(0.1)
        return value

    def check_same(self, what: str, found: Iterable[Hashable], expected: Iterable[Hashable]) -> None:
        """Compares in any order. A repeat counts."""
        have, want = Counter(found), Counter(expected)
        if have != want or not want:
            missing, extra = list((want - have).elements()), list((have - want).elements())
            raise Failure(f"{what}: {len(missing)} missing {missing[:5]}, {len(extra)} extra {extra[:5]}")
        self.say(f"Checked {what}: all {want.total()} are as expected.")


def run(name: str, main: Callable[[Example], None]) -> None:
    def ignore_signals() -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with ExitStack() as cleanup:
        example = Example(name, cleanup)
        try:
            main(example)
            example.say("Passed.")
        except Failure as failure:
            sys.exit(f"Failed: {failure}\nThe logs are in {example.logs}")
        finally:
            ignore_signals()


def free_ports(count: int) -> range:
    """Lower than the ports that Linux gives to connections, so that a stopped broker's stays free."""
    for _ in range(100):
        first = random.randrange(10_000, 30_000)
        with suppress(OSError), ExitStack() as sockets:
            for port in range(first, first + count):
                sockets.enter_context(socket.create_server(("127.0.0.1", port)))
            return range(first, first + count)
    raise Failure(f"found no {count} free ports in a row")


class Cluster:
    """Millrace or Kafka, as clients see it."""

    def __init__(self, example: Example, name: str, address: str, replicas: int) -> None:
        self.example, self.name, self.address, self.replicas = example, name, address, replicas
        self.settings: dict[str, Any] = {"bootstrap.servers": address, "logger": logging.getLogger()}
        self.admin = AdminClient(self.settings)

    def create_topic(self, name: str, configs: Mapping[str, str] | None = None) -> None:
        topic = NewTopic(name, PARTITIONS, self.replicas, config=dict(configs or {}))
        self.admin.create_topics([topic], request_timeout=DEADLINE_S)[name].result()
        self.end_offsets(name)

    def end_offsets(self, topic: str) -> dict[int, int]:
        """Waits until every partition has a leader that answers."""

        def ask() -> dict[int, int] | None:
            latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
            wanted = {TopicPartition(topic, index): latest for index in range(PARTITIONS)}
            answers = self.admin.list_offsets(wanted, request_timeout=10)
            if any(answer.exception() for answer in answers.values()):
                # Or librdkafka goes on believing a broker that had not yet heard of a new topic.
                self.admin.list_topics(timeout=DEADLINE_S)
                return None
            return {place.partition: answer.result().offset for place, answer in answers.items()}

        return self.example.wait_for(f"the leaders of {topic}", ask)

    def producer(self, more: Mapping[str, object] | None = None) -> Producer:
        def check(error: KafkaError | None, _: Message) -> None:
            if error:
                raise Failure(f"a write to {self.name} failed: {error}")

        return Producer({**self.settings, "enable.idempotence": True, "on_delivery": check, **(more or {})})


class Millrace(Cluster):
    """`millrace cluster`: a controller and three brokers."""

    def __init__(self, example: Example) -> None:
        controller, *ports = free_ports(4)
        settings = {
            "min.insync.replicas": 2,
            # Fewer partitions than the default 50 start sooner, and still give each broker some.
            "offsets.topic.num.partitions": 6,
            "transaction.state.log.num.partitions": 6,
        }
        command = [Path(os.environ["MILLRACE_BIN_DIR"], "millrace"), "cluster", "--json", "--dir", "cluster"]
        command += ["--port", str(ports[0]), "--controller-port", str(controller)]
        command += [f"--override={key}={value}" for key, value in settings.items()]
        self.example = example
        self._program = example.start("cluster", *command)
        example.cleanup.callback(self._stop)
        example.wait_for("the brokers", lambda: all(self._state(it) == "running" for it in range(3)))
        super().__init__(example, "millrace", ",".join(f"127.0.0.1:{port}" for port in ports), replicas=3)
        example.say(f"Three Millrace brokers serve {self.address}.")

    def _state(self, broker: int) -> str | None:
        changes = map(json.loads, self._program.lines("{"))
        return {change["id"]: change["state"] for change in changes}.get(broker)

    def kill(self, broker: int) -> None:
        self._program.type(f"kill {broker}")
        self.example.wait_for(f"the end of broker {broker}", lambda: self._state(broker) == "stopped")

    def restart(self, broker: int) -> None:
        self._program.type(f"start {broker}")
        self.example.wait_for(f"broker {broker}", lambda: self._state(broker) == "running")

    def _stop(self) -> None:
        self._program.stop()
        for log in self.example.folder.glob("cluster/*.log"):
            shutil.copy(log, self.example.logs)


class Reader:
    """Collects a topic's records: from the start, or as a member of `group` from its place."""

    def __init__(
        self, cluster: Cluster, topic: str, isolation: str = "read_committed", group: str | None = None
    ) -> None:
        self.cluster, self.topic = cluster, topic
        self.records: list[Message] = []
        self._reached: dict[int | None, int] = {}
        settings = {"group.id": group or "unused", "isolation.level": isolation, "fetch.wait.max.ms": 100}
        settings |= {"enable.auto.commit": False, "enable.partition.eof": True}
        self.consumer = Consumer(cluster.settings | settings | {"auto.offset.reset": "earliest"})
        cluster.example.cleanup.callback(self.consumer.close)
        if group:
            self.consumer.subscribe([topic])
        else:
            self.consumer.assign([TopicPartition(topic, it, OFFSET_BEGINNING) for it in range(PARTITIONS)])

    def poll(self) -> list[Message]:
        while (message := self.consumer.poll(0)) is not None:
            if not (error := message.error()):
                self.records.append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                self._reached[message.partition()] = message.offset() or 0
            else:
                logging.warning("reading %s: %s", self.topic, error)
        return self.records

    def to_end(self) -> list[Message]:
        """Under read_committed, this fails if a transaction is left open."""
        ends = self.cluster.end_offsets(self.topic)

        def is_there() -> bool:
            self.poll()
            return all(self._reached.get(index, -1) >= end for index, end in ends.items())

        self.cluster.example.wait_for(f"the end of {self.topic}", is_there)
        return self.records


def text(data: bytes | None) -> str:
    return (data or b"").decode()


def values(records: Iterable[Message]) -> list[str]:
    return [text(record.value()) for record in records]
