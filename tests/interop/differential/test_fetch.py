"""Fetch: limits, waiting, errors and sessions."""

import pytest

from harness import errors
from harness.batches import batch, read_batches, record
from harness.compare import on_both

# Longer than the socket's timeout, so an answer proves that the fetch did not wait it out.
FOREVER = {"max_wait_ms": 600_000, "min_bytes": 1}


def offsets(partition):
    return [each.offset for stored in read_batches(partition.records) for each in stored.records]


def by_partition(answer):
    return {p.partition_index: offsets(p) for topic in answer.responses for p in topic.partitions}


def filled(peer, partitions=1):
    """Each partition has three batches of three records."""
    topic = peer.create_topic(partitions)
    for partition in list(range(partitions)) * 3:
        peer.produce(topic, batch(b"a", record(None, b"key", [("h", b"1")]), b""), partition)
    return topic


@pytest.mark.parametrize("isolation_level", [0, 1])
@on_both
def test_every_version_reads(peer, isolation_level):
    topic = filled(peer)
    for version in peer.versions["Fetch"]:
        answer = peer.fetch(topic, version=version, isolation_level=isolation_level)
        assert offsets(answer) == list(range(9))
        assert answer.high_watermark == answer.last_stable_offset == 9
        assert offsets(peer.fetch(topic, 9, version=version, isolation_level=isolation_level)) == []


@on_both
def test_an_offset_inside_a_batch_returns_the_whole_batch(peer):
    assert offsets(peer.fetch(filled(peer), 4)) == [3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("limit", [{"max_bytes": 1}, {"each": {"partition_max_bytes": 1}}])
@on_both
def test_only_the_first_partition_with_data_exceeds_the_limits(peer, limit):
    request = peer.fetch_request(filled(peer, 3), {2: 9, 1: 0, 0: 0}, **limit)
    assert by_partition(peer.call("Fetch", **request)) == {2: [], 1: [0, 1, 2], 0: []}


@on_both
def test_the_limits_admit_the_batches_that_fit(peer):
    topic = filled(peer, 3)
    size = len(peer.fetch(topic).records) // 3
    assert offsets(peer.fetch(topic, max_bytes=3 * size - 1)) == list(range(6))
    each = {"partition_max_bytes": 2 * size}
    request = peer.fetch_request(topic, {0: 0, 1: 0, 2: 0}, each, max_bytes=4 * size)
    assert by_partition(peer.call("Fetch", **request)) == {0: list(range(6)), 1: list(range(6)), 2: []}


@pytest.mark.parametrize("offset", [-1, 10])
@on_both
def test_an_offset_outside_the_log_is_refused_at_once(peer, offset):
    assert peer.fetch(filled(peer), offset, **FOREVER).error_code == errors.OFFSET_OUT_OF_RANGE


@on_both
def test_a_fetch_waits_for_min_bytes(peer):
    topic, waiting = peer.create_topic(2), peer.connect()
    fields = FOREVER | {"min_bytes": 2 * len(batch())}
    waiting.send("Fetch", **peer.fetch_request(topic, {0: 0, 1: 0}, **fields))
    peer.produce(topic, batch(), 0)
    peer.produce(topic, batch(), 1)
    assert by_partition(waiting.receive()) == {0: [0], 1: [0]}


@on_both
def test_a_fetch_returns_what_there_is_after_max_wait(peer):
    assert offsets(peer.fetch(filled(peer), 6, max_wait_ms=100, min_bytes=10**6)) == [6, 7, 8]


@on_both
def test_one_partitions_error_ends_the_wait_for_all(peer):
    request = peer.fetch_request(peer.create_topic(2), {0: 0, 1: 5}, **FOREVER)
    partitions = peer.call("Fetch", **request).responses[0].partitions
    codes = {each.partition_index: each.error_code for each in partitions}
    assert codes == {0: errors.NONE, 1: errors.OFFSET_OUT_OF_RANGE}


@on_both
def test_deleting_the_topic_ends_the_wait(peer):
    topic, waiting = peer.create_topic(), peer.connect()
    waiting.send("Fetch", **peer.fetch_request(topic, {0: 0}, **FOREVER))
    peer.call("DeleteTopics", 5, topic_names=[topic.name], timeout_ms=30000)
    # Which error depends on how far the deletion has come.
    with peer.unnoted():
        assert waiting.receive().responses[0].partitions[0].error_code != errors.NONE


@on_both
def test_unknown_topics_are_named_by_the_versions_own_error(peer):
    missing = peer.missing_topic()
    assert peer.fetch(missing, version=12).error_code == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert peer.fetch(missing, version=13).error_code == errors.UNKNOWN_TOPIC_ID


@pytest.mark.parametrize(
    ("epoch", "code"),
    [(-2, errors.NONE), (0, errors.NONE), (1, errors.UNKNOWN_LEADER_EPOCH)],
)
@on_both
def test_the_leader_epoch_is_checked(peer, epoch, code):
    topic = filled(peer)
    for version in (11, None):
        answer = peer.fetch(topic, version=version, each={"current_leader_epoch": epoch})
        assert answer.error_code == code


@on_both
def test_a_reader_past_the_end_of_its_epoch_is_told_where_it_diverged(peer):
    answer = peer.fetch(filled(peer), 20, each={"last_fetched_epoch": 0}, **FOREVER)
    assert answer.diverging_epoch == {"epoch": 0, "end_offset": 9}


@on_both
def test_zstd_topics_are_served_to_versions_from_before_zstd(peer):
    topic = peer.create_topic(configs={"compression.type": "zstd"})
    peer.produce(topic, batch())
    assert offsets(peer.fetch(topic, version=9)) == [0]


class Session:
    def __init__(self, peer, topic, positions, version=None):
        self.peer, self.topic, self.version, self.id, self.epoch = peer, topic, version, 0, 0
        self.first = self.fetch(positions)
        self.id = self.first.session_id

    def fetch(self, positions, **fields):
        fields = {"session_id": self.id, "session_epoch": self.epoch} | fields
        self.epoch += 1
        request = self.peer.fetch_request(self.topic, positions, **fields)
        return self.peer.call("Fetch", self.version, **request)


@pytest.mark.parametrize("version", [7, 12, None])
@on_both
def test_a_session_answers_only_for_partitions_that_changed(peer, version):
    topic = peer.create_topic(3)
    session = Session(peer, topic, {0: 0, 1: 0}, version)
    assert session.id != 0
    assert by_partition(session.first) == {0: [], 1: []}
    assert by_partition(session.fetch({})) == {}
    peer.produce(topic, batch(), 1)
    assert by_partition(session.fetch({})) == {1: [0]}
    # Records come again until the client moves on.
    assert by_partition(session.fetch({})) == {1: [0]}
    assert by_partition(session.fetch({1: 1})) == {}
    assert by_partition(session.fetch({2: 0})) == {2: []}
    peer.produce(topic, batch(), 0)
    peer.produce(topic, batch(), 2)
    forgotten = [{"topic": topic.name, "topic_id": topic.id, "partitions": [0]}]
    assert by_partition(session.fetch({}, forgotten_topics_data=forgotten)) == {2: [0]}


@on_both
def test_a_session_takes_turns_among_partitions_under_a_tight_limit(peer):
    session = Session(peer, filled(peer, 3), {0: 9, 1: 9, 2: 9})
    served, moved = [], {0: 0, 1: 0, 2: 0}
    for _ in range(3):
        answer = by_partition(session.fetch(moved, max_bytes=1))
        moved = {partition: read[-1] + 1 for partition, read in answer.items() if read}
        served += moved
    assert sorted(served) == [0, 1, 2]


@on_both
def test_a_session_refuses_a_wrong_epoch_and_is_gone_once_closed(peer):
    session = Session(peer, peer.create_topic(), {0: 0})
    assert session.fetch({}, session_epoch=7).error_code == errors.INVALID_FETCH_SESSION_EPOCH
    assert session.fetch({0: 0}, session_epoch=-1).session_id == 0
    assert session.fetch({}, session_epoch=1).error_code == errors.FETCH_SESSION_ID_NOT_FOUND
