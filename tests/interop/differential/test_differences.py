"""The deliberate differences of docs/compatibility.md. Each pair is Kafka's answer, then ours."""

import pytest

from harness import errors
from harness.batches import batch, read_batches, record
from harness.peer import BROKER_RESOURCE
from harness.sender import Sender
from harness.transactions import Transactor

pytestmark = pytest.mark.millrace_only


def test_a_first_batch_in_a_new_partition_must_have_sequence_zero(peer):
    answers = peer.each(lambda side: Sender(side).send(7))
    assert answers == ((errors.NONE, 0), (errors.OUT_OF_ORDER_SEQUENCE_NUMBER, -1))


def test_offsets_out_of_order_in_a_batch_are_renumbered(peer):
    long = b"compressible " * 40
    records = record(long), record(long, offset=5), record(long)

    def outcome(side, codec):
        topic = side.create_topic()
        code = side.produce(topic, batch(*records, codec=codec)).error_code
        return code, [each.offset for each in side.records(topic)]

    renumbered = errors.NONE, [0, 1, 2]
    assert peer.each(lambda side: outcome(side, "none")) == ((errors.NONE, [0, 5, 2]), renumbered)
    assert peer.each(lambda side: outcome(side, "gzip")) == ((errors.UNKNOWN_SERVER_ERROR, []), renumbered)


def test_the_refusal_of_an_invalid_batch_has_no_log_start(peer):
    invalid = batch(count=2)
    assert peer.each(lambda side: side.produce(side.create_topic(), invalid).log_start_offset) == (0, -1)


def test_an_unknown_topic_has_a_null_list_of_aborted_transactions(peer):
    assert peer.each(lambda side: side.fetch(side.missing_topic()).aborted_transactions) == ([], None)


def test_an_unknown_partition_ends_a_fetchs_wait(peer):
    side = peer.millrace
    request = side.fetch_request(side.create_topic(), {0: 0, 5: 0}, max_wait_ms=600_000, min_bytes=1)
    codes = [each.error_code for each in side.call("Fetch", **request).responses[0].partitions]
    assert codes == [errors.NONE, errors.UNKNOWN_TOPIC_OR_PARTITION]


def test_a_partition_that_only_partly_fits_a_response_waits_for_the_next(peer):
    def batch_counts(side):
        topic = side.create_topic(2)
        for partition in (0, 0, 1, 1):
            side.produce(topic, batch(), partition)
        request = side.fetch_request(topic, {0: 0, 1: 0}, max_bytes=3 * len(batch()))
        partitions = side.call("Fetch", **request).responses[0].partitions
        return [len(read_batches(each.records)) for each in partitions]

    assert peer.each(batch_counts) == ([2, 1], [2, 0])


def test_a_fetch_session_belongs_to_its_connection(peer):
    def resume_elsewhere(side):
        request = side.fetch_request(side.create_topic(), {0: 0}, session_epoch=0)
        session_id = side.call("Fetch", **request).session_id
        return side.connect().call("Fetch", session_id=session_id, session_epoch=1).error_code

    assert peer.each(resume_elsewhere) == (errors.NONE, errors.FETCH_SESSION_ID_NOT_FOUND)


def test_a_full_index_starts_no_segment(peer):
    def has_rolled(side):
        topic = side.create_topic(configs={"segment.index.bytes": 48, "index.interval.bytes": 1})
        for _ in range(20):
            side.produce(topic, batch())
        assert read_batches(side.fetch(topic, 13).records)[0].base_offset == 13
        return len(side.broker.segments(topic.name)) > 1

    assert peer.each(has_rolled) == (True, False)


def test_min_insync_replicas_is_a_default_until_it_is_set(peer):
    def source(side):
        [config] = side.describe_configs(side.create_topic().name, ["min.insync.replicas"]).configs
        return config.config_source

    all_brokers, default = 3, 5
    assert peer.each(source) == (all_brokers, default)


def test_a_broker_setting_that_is_no_default_of_topics_is_read_only(peer):
    def is_read_only(side):
        return side.describe_configs("1", ["log.cleaner.backoff.ms"], BROKER_RESOURCE).configs[0].read_only

    assert peer.each(is_read_only) == (False, True)


def test_a_fenced_producer_cannot_abort_its_successors_transaction(peer):
    def outcome(side):
        topic, producer = side.create_topic(), Transactor(side)
        producer.init()
        producer.send(topic)
        producer.epoch = 0
        return producer.init(resume=True), producer.describe().transaction_state

    fenced = errors.PRODUCER_FENCED
    assert peer.each(outcome) == ((fenced, "CompleteAbort"), (fenced, "Ongoing"))
