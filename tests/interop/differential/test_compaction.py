"""What compaction keeps."""

import pytest

from harness import errors
from harness.batches import CODECS, NOW_MS, batch, record
from harness.compare import on_both
from harness.peer import EARLIEST
from harness.sender import Sender

LONG = b"compressible " * 40
EAGER = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.ms": 60_000}


def roll(peer, topic, minutes):
    """A record that is later than `segment.ms` after the segment's first starts a new segment."""
    later = record(key=b"roll %d" % minutes, timestamp=NOW_MS + minutes * 60_000)
    assert peer.produce(topic, batch(later)).error_code == errors.NONE


def await_offsets(peer, topic, offsets):
    peer.wait_for(lambda: [each.offset for each in peer.records(topic)] == offsets, "compaction")


@pytest.mark.parametrize("codec", CODECS)
@on_both
def test_the_last_record_of_each_key_stays_at_its_offset(peer, codec):
    topic = peer.create_topic(configs=EAGER)
    for keys in (b"ab", b"abc", b"ad"):
        records = [record(LONG, bytes([key]), [("h", keys)]) for key in keys]
        peer.produce(topic, batch(*records, codec=codec))
    roll(peer, topic, 2)
    await_offsets(peer, topic, [3, 4, 5, 6, 7])
    assert peer.list_offset(topic, EARLIEST).offset == 0
    peer.note("Fetch", None, [(each.codec, repr(each.records)) for each in peer.batches(topic)])


@on_both
def test_a_tombstone_deletes_its_key_and_goes_after_its_retention(peer):
    topic = peer.create_topic(configs=EAGER | {"delete.retention.ms": 0})
    kept = peer.create_topic(configs=EAGER)
    for each in (topic, kept):
        peer.produce(each, batch(record(key=b"a"), record(key=b"b"), record(None, b"a")))
        roll(peer, each, 2)
    for each in (topic, kept):
        # The first pass starts the tombstone's clock, and Kafka makes another only for new records.
        peer.wait_for(lambda each=each: peer.records(each)[0].offset == 1, "the first pass")
        roll(peer, each, 4)
    await_offsets(peer, topic, [1, 3, 4])
    await_offsets(peer, kept, [1, 2, 3, 4])


@on_both
def test_an_active_producers_last_batch_stays_even_when_empty(peer):
    sender = Sender(peer, EAGER)
    sender.send(0, 2)
    sender.send(2, 2)
    peer.produce(sender.topic, batch(record(key=b"key")))
    roll(peer, sender.topic, 2)
    await_offsets(peer, sender.topic, [4, 5])
    empty = peer.batches(sender.topic)[0]
    assert (empty.base_offset, empty.last_offset_delta, empty.count) == (2, 1, 0)
    assert (empty.producer_id, empty.base_sequence) == (sender.id, 2)
    assert sender.send(4) == (errors.NONE, 6)
