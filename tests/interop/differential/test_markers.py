"""Transactions as a partition sees them: markers, the last stable offset, and aborted ranges."""

import pytest

from harness import errors
from harness.batches import TRANSACTIONAL, batch
from harness.compare import on_both
from harness.peer import LATEST, MAX_TIMESTAMP
from harness.transactions import Transactor

STRANGER = 2**41


def mark(peer, topic, producer_id, epoch=0, partitions=(0,), version=None, **fields):
    topics = [{"name": topic.name, "partition_indexes": list(partitions)}]
    marker = {"producer_id": producer_id, "producer_epoch": epoch, "topics": topics} | fields
    answer = peer.call("WriteTxnMarkers", version, markers=[marker])
    codes = {each.partition_index: each.error_code for each in answer.markers[0].topics[0].partitions}
    return [codes[partition] for partition in partitions]


def producers(peer, name, partition=0):
    topics = [{"name": name, "partition_indexes": [partition]}]
    return peer.call("DescribeProducers", topics=topics).topics[0].partitions[0]


@on_both
def test_markers_are_stored_and_checked_by_their_epochs(peer):
    for version in peer.versions["WriteTxnMarkers"]:
        topic = peer.create_topic()
        first = {"version": version, "coordinator_epoch": 5, "transaction_result": True}
        codes = mark(peer, topic, STRANGER, 3, (0, 1), **first)
        assert codes == [errors.NONE, errors.UNKNOWN_TOPIC_OR_PARTITION]
        for epoch in (2, 3, 4):
            for coordinator_epoch in (4, 5):
                mark(peer, topic, STRANGER, epoch, version=version, coordinator_epoch=coordinator_epoch)
        assert mark(peer, topic, STRANGER, 4, coordinator_epoch=5, transaction_version=2) == [errors.NONE]
        assert producers(peer, topic.name).active_producers[0].producer_epoch == 4
        assert peer.fetch(topic, isolation_level=1).last_stable_offset == 4
    assert mark(peer, peer.missing_topic(), STRANGER) == [errors.UNKNOWN_TOPIC_OR_PARTITION]


@on_both
def test_a_marker_sets_the_sequence_that_comes_next(peer):
    topic = peer.create_topic()

    def send(epoch, sequence):
        records = batch(producer_id=STRANGER, producer_epoch=epoch, base_sequence=sequence)
        return peer.produce(topic, records).error_code

    for epoch, sequence in ((0, 0), (0, 1), (1, 0)):
        mark(peer, topic, STRANGER, epoch)
        assert send(epoch, sequence + 1) == errors.OUT_OF_ORDER_SEQUENCE_NUMBER
        assert send(epoch, sequence) == errors.NONE
        producers(peer, topic.name)


@on_both
def test_producers_of_unknown_partitions_are_not_described(peer):
    topic = peer.create_topic()
    assert producers(peer, topic.name).active_producers == []
    for name, partition in ((topic.name, 1), (topic.name, -1), (peer.new_name(), 0)):
        assert producers(peer, name, partition).error_code == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert producers(peer, "no spaces").error_code == errors.INVALID_TOPIC


@on_both
def test_interleaved_transactions_are_read_from_any_offset(peer):
    topic, first, second = peer.create_topic(), Transactor(peer), Transactor(peer, "older")
    first.send(topic)
    second.send(topic)
    first.end(False)
    first.send(topic)
    for timestamp in (LATEST, MAX_TIMESTAMP, 0):
        peer.list_offset(topic, timestamp, isolation_level=1)
    assert peer.fetch(topic, isolation_level=1).last_stable_offset == 1
    second.end(False)
    first.end(True)
    for version in (4, 12, None):
        fetched = [peer.fetch(topic, offset, version=version, isolation_level=1) for offset in range(7)]
        assert [len(each.aborted_transactions or []) for each in fetched] == [2, 2, 2, 1, 1, 0, 0]
    # Kafka also lists a transaction that begins just past the records.
    with peer.unnoted():
        one_batch = peer.fetch(topic, each={"partition_max_bytes": 1}, isolation_level=1)
    assert one_batch.aborted_transactions[0].first_offset == 0


@on_both
def test_an_open_transaction_holds_readers_after_its_records_are_deleted(peer):
    topic, producer = peer.create_topic(), Transactor(peer)
    for _ in range(3):
        producer.send(topic)
    assert peer.fetch(topic, 2, isolation_level=1).last_stable_offset == 0
    peer.delete_records(topic, 1)
    assert peer.fetch(topic, 1, isolation_level=1).last_stable_offset == 1
    producer.end(False)
    assert peer.fetch(topic, 1, isolation_level=1).aborted_transactions[0].first_offset == 0


@pytest.mark.parametrize("flow", ["older", "newer"])
@on_both
def test_a_transactions_batches_are_checked(peer, flow):
    topic, producer = peer.create_topic(), Transactor(peer, flow)
    peer.produce(topic, batch())
    producer.add(topic, 0)
    stamp = {"producer_id": producer.producer_id, "producer_epoch": producer.epoch, "base_sequence": 0}
    nameless = peer.produce(topic, batch(attributes=TRANSACTIONAL, **stamp))
    assert nameless.error_code == errors.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    assert producer.produce(topic, producer_id=STRANGER) == errors.INVALID_PRODUCER_ID_MAPPING
    if flow == "newer":
        assert producer.produce(topic, base_sequence=3) == errors.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert producer.produce(topic) == errors.NONE
    assert producer.produce(topic, base_sequence=0) == errors.NONE
    outside = peer.produce(topic, batch(**stamp | {"base_sequence": 1}))
    assert outside.error_code == errors.INVALID_TXN_STATE
    producer.end(True)
    assert peer.list_offset(topic, LATEST).offset == 3
