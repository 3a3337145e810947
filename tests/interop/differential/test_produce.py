"""Produce: acknowledgements, validation, timestamps and compression."""

import pytest
from kafka.codec import snappy_encode

from harness import errors
from harness.batches import (
    CODECS,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    NOW_MS,
    batch,
    patched,
    read_batches,
    record,
)
from harness.compare import on_both
from harness.peer import LATEST

LONG = b"compressible " * 40
DAY_MS = 24 * 3600 * 1000
CONTROL = 0x20


@on_both
def test_every_version_appends(peer):
    topic = peer.create_topic()
    for offset, version in enumerate(peer.versions["Produce"][3:]):
        answer = peer.produce(topic, batch(), version=version)
        assert (answer.error_code, answer.base_offset) == (errors.NONE, offset)
    peer.fetch(topic)


@on_both
def test_acks_0_gets_no_response(peer):
    topic = peer.create_topic()
    peer.connection.send("Produce", **peer.produce_request(topic, batch(), acks=0))
    assert peer.produce(topic, batch(), acks=1).base_offset == 1


@on_both
def test_an_error_under_acks_0_closes_the_connection(peer):
    topic = peer.create_topic()
    peer.connection.send("Produce", **peer.produce_request(topic, batch(), partition=7, acks=0))
    assert peer.connection.was_closed()


@pytest.mark.parametrize("acks", [-2, 2])
@on_both
def test_other_acks_are_refused(peer, acks):
    answer = peer.produce(peer.create_topic(), batch(), acks=acks)
    assert (answer.error_code, answer.base_offset) == (errors.INVALID_REQUIRED_ACKS, -1)


@on_both
def test_pipelined_requests_are_appended_and_answered_in_order(peer):
    topic = peer.create_topic(4)
    for number in range(20):
        peer.connection.send("Produce", **peer.produce_request(topic, batch(), number % 4))
    peer.connection.send("Fetch", **peer.fetch_request(topic, {3: 0}))
    for number in range(20):
        [answer] = peer.connection.receive().responses[0].partition_responses
        assert (answer.index, answer.base_offset) == (number % 4, number // 4)
    assert peer.connection.receive().responses[0].partitions[0].high_watermark == 5


BAD_BATCHES = {
    "two batches": (batch() + batch(), errors.INVALID_RECORD),
    "no batch": (b"", errors.INVALID_RECORD),
    "count too high": (batch(b"a", b"b", count=3), errors.INVALID_RECORD),
    "count too low": (batch(b"a", b"b", count=1), errors.INVALID_RECORD),
    "count of zero": (patched(batch(), b"", count=0), errors.INVALID_RECORD),
    "missing record": (batch(b"a", count=2, last_offset_delta=1), errors.INVALID_RECORD),
    "extra record": (batch(b"a", b"b", count=1, last_offset_delta=0), errors.INVALID_RECORD),
    "control batch": (batch(attributes=CONTROL), errors.INVALID_RECORD),
    "base offset not zero": (batch(base_offset=5), errors.INVALID_RECORD),
    "producer without sequence": (batch(producer_id=5, producer_epoch=0), errors.INVALID_RECORD),
    "bad crc": (batch(crc=1), errors.CORRUPT_MESSAGE),
    "bad crc, compressed": (batch(LONG, codec="lz4", crc=1), errors.CORRUPT_MESSAGE),
    "over max.message.bytes": (batch(bytes(2000)), errors.MESSAGE_TOO_LARGE),
    "far future": (batch(record(timestamp=NOW_MS + DAY_MS)), errors.INVALID_TIMESTAMP),
}


@pytest.mark.parametrize("case", BAD_BATCHES)
@on_both
def test_a_bad_batch_is_refused_and_nothing_is_appended(peer, case):
    topic = peer.create_topic(configs={"max.message.bytes": 1000})
    records, code = BAD_BATCHES[case]
    answer = peer.produce(topic, records)
    assert (answer.error_code, answer.base_offset) == (code, -1)
    assert peer.list_offset(topic, LATEST).offset == 0


@on_both
def test_max_message_bytes_counts_the_whole_batch(peer):
    fits = batch(bytes(500))
    topic = peer.create_topic(configs={"max.message.bytes": len(fits)})
    assert peer.produce(topic, fits).error_code == errors.NONE
    assert peer.produce(topic, batch(bytes(501))).error_code == errors.MESSAGE_TOO_LARGE


@pytest.mark.parametrize("codec", ["none", "zstd"])
@on_both
def test_a_compacted_topic_names_the_records_without_keys(peer, codec):
    topic = peer.create_topic(configs={"cleanup.policy": "compact"})
    answer = peer.produce(topic, batch(record(LONG, b"key"), LONG, LONG, codec=codec))
    assert answer.error_code == errors.INVALID_RECORD
    assert [each.batch_index for each in answer.record_errors] == [1, 2]


@on_both
def test_one_bad_partition_does_not_fail_the_others(peer):
    topic = peer.create_topic(2)
    request = peer.produce_request(topic, batch())
    request["topic_data"][0]["partition_data"] += [
        {"index": 1, "records": batch(crc=1)},
        {"index": 2, "records": batch()},
    ]
    answers = peer.call("Produce", **request).responses[0].partition_responses
    assert {each.index: each.error_code for each in answers} == {
        0: errors.NONE,
        1: errors.CORRUPT_MESSAGE,
        2: errors.UNKNOWN_TOPIC_OR_PARTITION,
    }


@on_both
def test_zstd_needs_version_7(peer):
    topic, records = peer.create_topic(), batch(LONG, codec="zstd")
    assert peer.produce(topic, records, version=6).error_code == errors.UNSUPPORTED_COMPRESSION_TYPE
    assert peer.produce(topic, records, version=7).error_code == errors.NONE


@pytest.mark.parametrize("xerial", [True, False])
@on_both
def test_snappy_is_taken_raw_and_in_xerial_framing(peer, xerial):
    topic, plain = peer.create_topic(), batch(LONG * 100, LONG)
    body = snappy_encode(plain[HEADER_BYTES:], xerial_compatible=xerial)
    records = patched(plain, body, attributes=CODECS.index("snappy"))
    assert peer.produce(topic, records).error_code == errors.NONE
    assert peer.fetch(topic).records[HEADER_BYTES:] == body


@pytest.mark.parametrize("target", ["uncompressed", *CODECS[1:]])
@on_both
def test_a_topics_codec_replaces_the_producers(peer, target):
    topic = peer.create_topic(configs={"compression.type": target})
    records = record(LONG, b"key", [("h", b"1"), ("h", None)]), record(None, timestamp=NOW_MS - 5)
    for codec in CODECS:
        assert peer.produce(topic, batch(*records, codec=codec)).error_code == errors.NONE
    stored = read_batches(peer.fetch(topic).records)
    assert [each.codec for each in stored] == [target.replace("uncompressed", "none")] * 5


@pytest.mark.parametrize("codec", ["none", "gzip"])
@on_both
def test_a_wrong_max_timestamp_is_corrected(peer, codec):
    topic = peer.create_topic()
    records = [record(LONG, timestamp=NOW_MS + delta) for delta in (0, 9, 4)]
    peer.produce(topic, batch(*records, codec=codec, max_timestamp=NOW_MS + 1))
    [stored] = read_batches(peer.fetch(topic).records)
    assert stored.max_timestamp == NOW_MS + 9


@pytest.mark.parametrize("codec", ["none", "gzip"])
@on_both
def test_log_append_time_replaces_the_producers_time(peer, codec):
    topic = peer.create_topic(configs={"message.timestamp.type": "LogAppendTime"})
    answer = peer.produce(topic, batch(record(LONG, timestamp=1000), codec=codec))
    [stored] = read_batches(peer.fetch(topic).records)
    assert stored.attributes & LOG_APPEND_TIME
    assert stored.max_timestamp == answer.log_append_time_ms > NOW_MS - DAY_MS


@on_both
def test_a_topic_can_refuse_old_timestamps(peer):
    topic = peer.create_topic(configs={"message.timestamp.before.max.ms": DAY_MS})
    answer = peer.produce(topic, batch(record(), record(timestamp=NOW_MS - 2 * DAY_MS)))
    assert answer.error_code == errors.INVALID_TIMESTAMP


@on_both
def test_min_insync_replicas_is_capped_at_the_replica_count(peer):
    topic = peer.create_topic(configs={"min.insync.replicas": 2})
    assert peer.produce(topic, batch(), acks=-1).error_code == errors.NONE
    assert peer.list_offset(topic, LATEST).offset == 1


@on_both
def test_an_unknown_topic_is_not_created(peer):
    missing = peer.missing_topic()
    assert peer.produce(missing, batch(), version=12).error_code == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert peer.produce(missing, batch(), version=13).error_code == errors.UNKNOWN_TOPIC_ID
    assert peer.metadata(missing.name).error_code == errors.UNKNOWN_TOPIC_OR_PARTITION


@on_both
def test_clients_cannot_write_to_the_offsets_topic(peer):
    peer.new_group()
    answer = peer.produce(peer.topic("__consumer_offsets"), batch(record(key=b"key")))
    assert answer.error_code == errors.INVALID_TOPIC
