"""Java and librdkafka clients of a cluster."""

import json
import re
from itertools import count

import confluent_kafka
import pytest

from harness.batches import record
from harness.clients import Consumer, Producer
from harness.codec import Struct
from harness.paths import KAFKA
from harness.process import run, wait_for
from harness.tools import Tools


def test_kafkas_perf_tools_run_on_100_partitions_with_3_replicas(new_cluster, create_topic, keep):
    cluster = new_cluster()
    create_topic(cluster, "perf", "--partitions 100 --replication-factor 3")
    ladder = [(100, 100), (1000, 1000), (20_000, 100_000)]
    total = sum(records for records, _ in ladder)
    read = f"consumer-perf-test --topic perf --timeout 80000 --messages {total}"
    tools = Tools("kafka", cluster)
    attached = keep(tools.start(read))
    for records, rate in ladder:
        flags = f"--topic perf --num-records {records} --throughput {rate} --record-size 1000".split()
        sent = run(
            KAFKA, "producer-perf-test", *flags, "--producer-props", f"bootstrap.servers={cluster.address}"
        )
        assert re.search(rf"^{records} records sent, .* ms 99.9th\.$", sent.stdout, re.MULTILINE)
    attached.finish()
    for lines in (attached.lines, tools.lines(read)):
        assert lines[-1].split(", ")[4] == str(total)
    ends = Tools("millrace", cluster).lines("offsets --topic perf")
    assert sum(int(line.split(":")[2]) for line in ends) == total


def test_a_rolling_restart_fails_no_request_of_default_java_clients(new_cluster, create_topic, keep):
    cluster, topic = new_cluster(is_combined=True), Struct(name="orders")
    create_topic(cluster, topic.name, "--partitions 6 --replication-factor 3")
    producer = keep(Producer("java", cluster, topic))
    consumer = keep(Consumer("java", cluster, topic, "readers"))
    sent = []

    def write_until(condition, what):
        def write():
            values = [str(len(sent) + step) for step in range(30)]
            producer.send(*(record(value.encode(), value.encode()) for value in values))
            sent.extend(values)
            return condition()

        wait_for(write, what)

    def await_flow():
        goal = len(sent) + 1
        write_until(lambda: len(consumer.lines) > goal, "new records to be read")

    await_flow()
    for broker in cluster.brokers:
        broker.process.child.terminate()
        write_until(lambda broker=broker: broker.process.child.poll() is not None, "the broker to stop")
        assert broker.process.wait() == 0
        assert not [line for line in broker.process.log if "without a hand-over" in line]
        await_flow()
        broker.launch()
        await_flow()
        broker.await_ready()
        for name in (topic.name, "__consumer_offsets"):
            cluster.await_in_sync(name)

    producer.finish()
    assert [each.event for each in producer.outcomes(len(sent))] == ["acked"] * len(sent)
    consumer.read(len(sent))
    consumer.finish()
    assert sorted(consumer.values()) == sorted(sent)
    assert not [line for line in producer.log + consumer.log if re.search(r"\bERROR\b", line)]


@pytest.mark.parametrize("selects", [True, False])
def test_a_consumer_reads_from_the_replica_in_its_rack_if_the_brokers_select(
    new_cluster, create_topic, cleanup, selects
):
    selector = {"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}
    cluster = new_cluster(is_combined=True, settings=selector if selects else {})
    create_topic(cluster, "near", "--replica-assignment 0:1:2")
    common, statistics = {"bootstrap.servers": cluster.address}, [{}]
    producer = confluent_kafka.Producer(common)
    own = {"group.id": "near", "client.rack": "rack-2", "statistics.interval.ms": 100}
    consumer = confluent_kafka.Consumer(
        common | own | {"stats_cb": lambda it: statistics.append(json.loads(it))}
    )
    cleanup.callback(consumer.close)
    consumer.assign([confluent_kafka.TopicPartition("near", 0, 0)])
    size_bytes, numbers = 100_000, count()

    def received_after_another_record():
        value = str(next(numbers)).encode().ljust(size_bytes)
        producer.produce("near", value)
        assert wait_for(lambda: consumer.poll(0.1), "the record").value() == value
        return {each["nodeid"]: each["rxbytes"] for each in statistics[-1].get("brokers", {}).values()}

    source = 2 if selects else 0
    wait_for(lambda: received_after_another_record().get(source, 0) > 10 * size_bytes, f"reads from {source}")
    received = received_after_another_record()
    assert received.get(1, 0) < size_bytes
    assert selects or received.get(2, 0) < size_bytes
