"""Time and memory of one broker with very many partitions, connections and groups."""

import argparse
import os
import resource
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kafka.protocol import admin, consumer, metadata, producer

import harness.process
from harness.batches import batch
from harness.brokers import Millrace
from harness.process import wait_for
from soak.churn import framed
from soak.gauges import cpu_seconds, mib, sample, status_of

PARTITIONS_PER_TOPIC = 1000
MAX_PARTITIONS = 200_000
IDLE_S = 5
# A slow step is a figure to report. On a slow disk, syncing every partition takes minutes.
DEADLINE_S = 1200
# The defaults, where the harness has its own. Members stay without heartbeats for as long as this runs.
SETTINGS = {
    "num.shards": len(os.sched_getaffinity(0)),
    "offsets.topic.num.partitions": 50,
    "log.cleaner.backoff.ms": 15_000,
    "log.retention.check.interval.ms": 300_000,
}
SESSION_MS = 1_800_000


class Connection(socket.socket):
    def __init__(self, port):
        super().__init__()
        self.settimeout(DEADLINE_S)
        self.connect(("127.0.0.1", port))

    def read_frame(self):
        with self.makefile("rb") as stream:
            size = int.from_bytes(stream.read(4), "big")
            assert size, "the broker closed a connection"
            return stream.read(size)

    def ask(self, request, response_class):
        self.sendall(framed(request))
        return response_class.decode(self.read_frame(), request.version, header=True)


def accepted(answers):
    codes = {answer.error_code for answer in answers}
    assert codes == {0}, f"the broker answered with the codes {codes}"


def ask_each(connections, requests, response_class):
    """One request on each connection at a time, all at once."""
    answers = []
    for start in range(0, len(requests), len(connections)):
        pairs = list(zip(connections, requests[start : start + len(connections)], strict=False))
        for connection, request in pairs:
            connection.sendall(framed(request))
        answers += [response_class.decode(it.read_frame(), asked.version, header=True) for it, asked in pairs]
    return answers


class Measurement:
    def __init__(self, broker, options, stack):
        self.broker, self.options, self.stack = broker, options, stack
        starts = range(0, options.partitions, PARTITIONS_PER_TOPIC)
        self.topics = {f"t{at}": min(PARTITIONS_PER_TOPIC, options.partitions - at) for at in starts}
        self.groups = [f"g{number}" for number in range(options.groups)]
        self.connections = []

    @contextmanager
    def step(self, name):
        process, began = self.broker.process, time.monotonic()
        cpu_before_s = cpu_seconds(process.child.pid) if process and process.child.poll() is None else 0
        yield
        taken_s, child = time.monotonic() - began, self.broker.process.child
        cells = [""] * 4
        if child.poll() is None:
            held, peak_mib = sample(child.pid), mib(status_of(child.pid)["VmHWM"])
            cpu_s = cpu_seconds(child.pid) - cpu_before_s
            cells = [
                f"{cpu_s:.2f} s",
                f"{held.memory_mib:.0f} MiB",
                f"{peak_mib:.0f} MiB",
                f"{held.descriptors:,}",
            ]
        print(f"| {name} | {taken_s:.2f} s | {' | '.join(cells)} |", flush=True)

    def connect(self):
        return self.stack.enter_context(Connection(self.broker.port))

    def create(self, connection):
        request = admin.CreateTopicsRequest
        for name, count in self.topics.items():
            topics = [request.CreatableTopic(name=name, num_partitions=count, replication_factor=1)]
            asked = request(version=4, topics=topics, timeout_ms=DEADLINE_S * 1000)
            accepted(connection.ask(asked, admin.CreateTopicsResponse).topics)

    def produce(self, connection):
        topic, records = producer.ProduceRequest.TopicProduceData, batch(b"v" * 100)
        for name, count in self.topics.items():
            data = [topic.PartitionProduceData(index=index, records=records) for index in range(count)]
            data = [topic(name=name, partition_data=data)]
            asked = producer.ProduceRequest(version=8, acks=-1, timeout_ms=DEADLINE_S * 1000, topic_data=data)
            accepted(connection.ask(asked, producer.ProduceResponse).responses[0].partition_responses)

    def read(self, connection):
        topic = consumer.FetchRequest.FetchTopic
        for name, count in self.topics.items():
            wanted = [
                topic.FetchPartition(partition=index, partition_max_bytes=1000) for index in range(count)
            ]
            asked = consumer.FetchRequest(version=11, topics=[topic(topic=name, partitions=wanted)])
            found = connection.ask(asked, consumer.FetchResponse).responses[0].partitions
            assert sum(bool(it.records) for it in found) == count, f"{name} lacks records"

    def open_connections(self):
        frame = framed(metadata.MetadataRequest(version=9, topics=[]))
        for _ in range(self.options.connections):
            self.connections.append(self.connect())
            self.connections[-1].sendall(frame)
            self.connections[-1].read_frame()

    def count_groups(self, connection):
        """`None` while coordinators load."""
        find = metadata.FindCoordinatorRequest(version=2, key="g0", key_type=0)
        if connection.ask(find, metadata.FindCoordinatorResponse).error_code:
            return None
        listed = connection.ask(admin.ListGroupsRequest(version=2), admin.ListGroupsResponse)
        return None if listed.error_code else len(listed.groups)

    def form_groups(self):
        join, commit = consumer.JoinGroupRequest, consumer.OffsetCommitRequest
        terms = {
            "session_timeout_ms": SESSION_MS,
            "rebalance_timeout_ms": SESSION_MS,
            "protocol_type": "scale",
        }
        protocols = [join.JoinGroupRequestProtocol(name="any", metadata=b"m" * 50)]
        joins = [join(version=3, group_id=group, protocols=protocols, **terms) for group in self.groups]
        accepted(joined := ask_each(self.connections, joins, consumer.JoinGroupResponse))
        seats = [
            {"group_id": group, "generation_id": it.generation_id, "member_id": it.member_id}
            for group, it in zip(self.groups, joined, strict=True)
        ]
        syncs = [consumer.SyncGroupRequest(version=2, assignments=[], **seat) for seat in seats]
        accepted(ask_each(self.connections, syncs, consumer.SyncGroupResponse))
        topic = commit.OffsetCommitRequestTopic
        offsets = [topic.OffsetCommitRequestPartition(partition_index=0, committed_offset=1)]
        topics = [topic(name="t0", partitions=offsets)]
        for seat in seats:
            seat["generation_id_or_member_epoch"] = seat.pop("generation_id")
        commits = [commit(version=7, topics=topics, **seat) for seat in seats]
        answers = ask_each(self.connections, commits, consumer.OffsetCommitResponse)
        accepted(answer.topics[0].partitions[0] for answer in answers)

    def restart(self):
        self.broker.start()
        connection = self.connect()
        wait_for(lambda: self.count_groups(connection) == len(self.groups), "all groups to load")
        return connection

    def run(self):
        print("| step | time | broker's CPU | memory | peak | descriptors |\n|---|---|---|---|---|---|")
        with self.step("Start empty"):
            self.broker.start()
        connection = self.connect()
        with self.step(f"Create {self.options.partitions:,} partitions"):
            self.create(connection)
        with self.step("Write to each"):
            self.produce(connection)
        with self.step("Metadata of all"):
            connection.sendall(framed(metadata.MetadataRequest(version=9, topics=None)))
            assert len(connection.read_frame()) > 20 * self.options.partitions
        with self.step(f"Open {self.options.connections:,} connections"):
            self.open_connections()
        wait_for(lambda: self.count_groups(connection) == 0, "the coordinators")
        with self.step(f"Join, sync and commit in {self.options.groups:,} groups"):
            self.form_groups()
        with self.step("Idle"):
            time.sleep(min(IDLE_S, self.options.partitions / 1000))
        self.broker.process.kill()
        with self.step("Start after `kill -9`, until the groups are loaded"):
            connection = self.restart()
        with self.step("Read from each partition"):
            self.read(connection)
        if self.options.stop:
            self.stop_and_start()

    def stop_and_start(self):
        with self.step("Stop, which syncs each partition"):
            self.broker.process.child.terminate()
            assert self.broker.process.child.wait(DEADLINE_S) == 0, self.broker.process.report()
        with self.step("Start after that"):
            self.restart()


def arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/scale",
        description=f"{__doc__} It prints a Markdown table. Times include the client's, which is Python.",
        epilog="It measures a release build, or the millrace in the folder $MILLRACE_BIN_DIR.",
    )
    for name, default in {"partitions": 100_000, "connections": 10_000, "groups": 10_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--stop", action="store_true", help="also a clean stop, which can take minutes")
    options = parser.parse_args()
    if (
        min(options.partitions, options.connections, options.groups) < 1
        or options.partitions > MAX_PARTITIONS - 50
    ):
        parser.error(f"each count must be at least 1, and --partitions at most {MAX_PARTITIONS - 50}")
    return options


def main():
    options = arguments()
    # A broker gives connections up to 5/8 of its descriptors.
    needed, (_, allowed) = options.connections * 8 // 5 + 1000, resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed < needed:
        most = max(allowed - 1000, 0) * 5 // 8
        sys.exit(
            f"scripts/scale: `ulimit -Hn` is {allowed}: raise it to {needed}, or give --connections {most}"
        )
    harness.process.DEADLINE_S = DEADLINE_S
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, allowed))
    with tempfile.TemporaryDirectory(prefix="millrace-scale-") as folder, ExitStack() as stack:
        broker = Millrace(Path(folder) / "data", SETTINGS | {"max.connections": options.connections + 10})
        stack.callback(lambda: broker.process and broker.process.kill())
        Measurement(broker, options, stack).run()


if __name__ == "__main__":
    main()
