"""ListOffsets, OffsetForLeaderEpoch and DeleteRecords."""

import pytest

from harness import errors
from harness.batches import NOW_MS, batch, record
from harness.compare import on_both
from harness.peer import EARLIEST, LATEST, MAX_TIMESTAMP

# The version that brought each special timestamp.
SPECIAL_SINCE = {MAX_TIMESTAMP: 7, -4: 8, -5: 9, -6: 11}


def timed(peer, codec="none"):
    """Six records whose times are out of order."""
    topic = peer.create_topic()
    for deltas in ([10, 30, 20], [40, 90, 50]):
        records = [record(b"long " * 50, timestamp=NOW_MS + delta) for delta in deltas]
        peer.produce(topic, batch(*records, codec=codec))
    return topic


def end_of_epoch(peer, topic, epoch, current=-1, partition=0, version=None):
    wanted = {"partition": partition, "leader_epoch": epoch, "current_leader_epoch": current}
    topics = [{"topic": topic.name, "partitions": [wanted]}]
    return peer.call("OffsetForLeaderEpoch", version, topics=topics).topics[0].partitions[0]


@on_both
def test_every_version_finds_the_start_the_end_and_a_time(peer):
    topic = timed(peer)
    for version in peer.versions["ListOffsets"]:
        for timestamp, offset in ((EARLIEST, 0), (LATEST, 6), (NOW_MS + 35, 3)):
            assert peer.list_offset(topic, timestamp, version=version).offset == offset
    assert peer.list_offset(topic, LATEST, isolation_level=1).offset == 6


@pytest.mark.parametrize("codec", ["none", "zstd"])
@on_both
def test_a_time_finds_the_first_record_at_or_after_it(peer, codec):
    topic = timed(peer, codec)
    for delta, offset in ((-5, 0), (10, 0), (15, 1), (30, 1), (45, 4), (90, 4), (91, -1)):
        assert peer.list_offset(topic, NOW_MS + delta).offset == offset
    greatest = peer.list_offset(topic, MAX_TIMESTAMP)
    assert (greatest.offset, greatest.timestamp) == (4, NOW_MS + 90)


@on_both
def test_an_empty_log_has_ends_but_no_times(peer):
    topic = peer.create_topic()
    for timestamp, offset in ((EARLIEST, 0), (LATEST, 0), (MAX_TIMESTAMP, -1), (0, -1)):
        assert peer.list_offset(topic, timestamp).offset == offset


@on_both
def test_special_timestamps_need_their_version(peer):
    topic = timed(peer)
    for timestamp, since in SPECIAL_SINCE.items():
        for version in {since - 1, since}.intersection(peer.versions["ListOffsets"]):
            code = errors.NONE if version == since else errors.UNSUPPORTED_VERSION
            assert peer.list_offset(topic, timestamp, version=version).error_code == code


@on_both
def test_list_offsets_checks_the_partition_and_the_epoch(peer):
    topic = timed(peer)
    assert peer.list_offset(topic, LATEST, 1).error_code == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert peer.list_offset(topic, LATEST, epoch=1).error_code == errors.UNKNOWN_LEADER_EPOCH
    assert peer.list_offset(topic, LATEST, epoch=-2).error_code == errors.FENCED_LEADER_EPOCH


@on_both
def test_list_offsets_refuses_a_partition_named_twice(peer):
    twice = [{"partition_index": 0, "timestamp": LATEST}] * 2
    topics = [{"name": peer.create_topic().name, "partitions": twice}]
    answers = peer.call("ListOffsets", replica_id=-1, topics=topics).topics[0].partitions
    assert {each.error_code for each in answers} == {errors.INVALID_REQUEST}


@on_both
def test_the_current_epoch_ends_at_the_end_of_the_log(peer):
    topic = timed(peer)
    for version in peer.versions["OffsetForLeaderEpoch"]:
        assert end_of_epoch(peer, topic, 0, version=version).end_offset == 6
    assert end_of_epoch(peer, peer.create_topic(), 0).end_offset == 0
    assert end_of_epoch(peer, topic, 3).end_offset == -1
    assert end_of_epoch(peer, topic, -1).end_offset == -1
    assert end_of_epoch(peer, topic, 0, current=1).error_code == errors.UNKNOWN_LEADER_EPOCH
    assert end_of_epoch(peer, topic, 0, partition=1).error_code == errors.UNKNOWN_TOPIC_OR_PARTITION


@on_both
def test_delete_records_moves_the_start_forward_only(peer):
    topic = timed(peer)
    for version in peer.versions["DeleteRecords"]:
        assert peer.delete_records(topic, version, version=version).low_watermark == version
    assert peer.delete_records(topic, 1).low_watermark == 2
    assert peer.list_offset(topic, EARLIEST).offset == 2
    assert peer.list_offset(topic, NOW_MS).offset == 2
    assert peer.fetch(topic, 1).error_code == errors.OFFSET_OUT_OF_RANGE
    assert peer.fetch(topic, 2).log_start_offset == 2
    assert peer.produce(topic, batch()).log_start_offset == 2
    assert peer.delete_records(topic, -1).low_watermark == 7


@on_both
def test_delete_records_refuses_what_it_cannot_do(peer):
    topic, compacted = timed(peer), peer.create_topic(configs={"cleanup.policy": "compact"})
    missing = peer.missing_topic()
    assert peer.delete_records(topic, 7).error_code == errors.OFFSET_OUT_OF_RANGE
    assert peer.delete_records(topic, -2).error_code == errors.OFFSET_OUT_OF_RANGE
    assert peer.delete_records(missing, 0).error_code == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert peer.delete_records(compacted, 0).error_code == errors.POLICY_VIOLATION
