"""`loadgen` against both brokers, and Kafka's perf tools against the broker under test."""

import re

import pytest

from harness.batches import CODECS
from harness.paths import KAFKA, LOADGEN
from harness.peer import LATEST
from harness.process import run

COUNT = 5000
SUMMARY = (
    rf"{COUNT} records sent, [\d.]+ records/sec \([\d.]+ MB/sec\), [\d.]+ ms avg latency, "
    r"[\d.]+ ms max latency, \d+ ms 50th, \d+ ms 95th, \d+ ms 99th, \d+ ms 99.9th\."
)
COLUMNS = (
    "start.time, end.time, data.consumed.in.MB, MB.sec, data.consumed.in.nMsg, nMsg.sec, "
    "rebalance.time.ms, fetch.time.ms, fetch.MB.sec, fetch.nMsg.sec"
)
PROGRAMS = {
    "kafka": ([KAFKA, "producer-perf-test"], [KAFKA, "consumer-perf-test"]),
    "millrace": ([LOADGEN], [LOADGEN, "consume"]),
}


def stored(peer, topic, partitions):
    return sum(peer.list_offset(topic, LATEST, index).offset for index in range(partitions))


def test_the_producer_and_consumer_tests_print_kafkas_lines(tools, peer):
    topic, address = peer.create_topic(10), tools.broker.address
    producer, consumer = PROGRAMS[tools.maker]
    flags = f"--topic {topic.name} --num-records {COUNT} --throughput -1 --record-size 1000"
    sent = run(*producer, *flags.split(), "--producer-props", f"bootstrap.servers={address}")
    assert re.search(f"^{SUMMARY}$", sent.stdout, re.MULTILINE)
    assert stored(peer, topic, 10) == COUNT

    flags = f"--topic {topic.name} --bootstrap-server {address} --messages {COUNT} --timeout 60000"
    *_, header, row = run(*consumer, *flags.split()).stdout.splitlines()
    assert header == COLUMNS
    cells = row.split(", ")
    assert (cells[2], cells[4]) == (f"{COUNT * 1000 / 2**20:.4f}", str(COUNT))


@pytest.mark.parametrize("codec", CODECS)
def test_kafka_accepts_loadgens_batches_and_each_record_comes_back_once(kafka, connect, codec):
    peer = connect(kafka)
    name = peer.new_name()
    flags = (
        f"--bootstrap-server {kafka.address} --topic {name} --partitions 4 --num-records 1000 "
        f"--producers 2 --keys 10 --end-to-end --command-property compression.type={codec}"
    )
    run(LOADGEN, *flags.split())
    topic = peer.topic(name, 4)
    assert stored(peer, topic, 4) == 1000
    assert {each.codec for each in peer.batches(topic)} == {codec}


def test_kafka_commits_loadgens_transactions(kafka, connect):
    peer = connect(kafka)
    name = peer.new_name()
    flags = (
        f"--bootstrap-server {kafka.address} --topic {name} --partitions 1 --num-records 100 "
        f"--producers 2 --transactional-id {name} --transaction-records 10 "
        "--end-to-end --command-property isolation.level=read_committed"
    )
    assert "10 transactions were committed" in run(LOADGEN, *flags.split()).stderr
    assert stored(peer, peer.topic(name), 1) == 100 + 10
