"""The transaction coordinator, under both flows."""

import pytest

from harness import errors
from harness.compare import on_both
from harness.errors import INVALID_PRODUCER_ID_MAPPING, INVALID_TXN_STATE, NONE, PRODUCER_FENCED
from harness.transactions import FLOWS, Transactor

both_flows = pytest.mark.parametrize("flow", FLOWS)
STRANGER = 2**40


def fenced(version):
    return PRODUCER_FENCED if version >= 2 else errors.INVALID_PRODUCER_EPOCH


@on_both
def test_the_newer_flow_is_announced(peer):
    with peer.unnoted():
        answer = peer.call("ApiVersions", 4, client_software_name="a", client_software_version="1")
    levels = {each.name: each.max_version_level for each in answer.finalized_features}
    assert levels["transaction.version"] == 2
    assert answer.finalized_features_epoch >= 0


@on_both
def test_each_initialisation_raises_the_epoch(peer):
    producer = Transactor(peer)
    first = producer.producer_id
    for version in peer.versions["InitProducerId"]:
        assert producer.init(version) == NONE
        assert (producer.producer_id, producer.epoch) == (first, version + 1)
    assert producer.describe().transaction_state == "Empty"
    for timeout_ms in (0, -1, 900_001):
        producer.timeout_ms = timeout_ms
        assert producer.init() == errors.INVALID_TRANSACTION_TIMEOUT


@on_both
def test_a_producer_may_repeat_its_request_for_an_epoch_until_it_is_replaced(peer):
    producer = Transactor(peer)
    for _ in range(2):
        producer.epoch = 0
        assert (producer.init(resume=True), producer.epoch) == (NONE, 1)
    producer.init()
    producer.epoch = 1
    assert producer.init(3, resume=True) == errors.INVALID_PRODUCER_EPOCH
    assert producer.init(4, resume=True) == PRODUCER_FENCED
    producer.producer_id, producer.epoch = STRANGER, 2
    assert producer.init(resume=True) == PRODUCER_FENCED


@both_flows
@pytest.mark.parametrize("resume", [False, True])
@on_both
def test_initialising_aborts_the_open_transaction(peer, flow, resume):
    topic, producer = peer.create_topic(2), Transactor(peer, flow)
    producer.send(topic)
    assert producer.init(resume=resume) == NONE
    assert producer.produce(topic, producer_epoch=0, base_sequence=1) == errors.INVALID_PRODUCER_EPOCH
    assert producer.produce(topic, partition=1, producer_epoch=0) == errors.INVALID_PRODUCER_EPOCH
    assert producer.end(True, producer_epoch=0) == PRODUCER_FENCED
    producer.send(topic)
    assert producer.end(True) == NONE
    assert len(peer.fetch(topic, isolation_level=1).aborted_transactions) == 1


@on_both
def test_partitions_are_added_all_or_not_at_all(peer):
    topic = peer.create_topic(3)
    for version in peer.versions["AddPartitionsToTxn"]:
        producer = Transactor(peer)
        refusal = [errors.OPERATION_NOT_ATTEMPTED, errors.UNKNOWN_TOPIC_OR_PARTITION]
        assert producer.add(topic, 2, 3, version=version) == refusal
        assert producer.add(topic, 2, version=version, producer_epoch=1) == [fenced(version)]
        for change in ({"producer_id": STRANGER}, {"transactional_id": peer.new_name()}):
            assert producer.add(topic, 2, version=version, **change) == [INVALID_PRODUCER_ID_MAPPING]
        assert producer.add(topic, 2, version=version, transactional_id="") == [errors.INVALID_REQUEST]
        assert producer.add(topic, 0, 1, version=version) == [NONE, NONE]
        assert sorted(producer.describe().topics[0].partitions) == [0, 1]
        if version >= 4:
            verdicts = producer.add(topic, 1, 2, version=version, verify_only=True)
            assert verdicts == [NONE, errors.TRANSACTION_ABORTABLE]
        assert producer.end(False) == NONE


@on_both
def test_the_older_flow_may_write_only_to_partitions_that_it_has_added(peer):
    topic, producer = peer.create_topic(2), Transactor(peer, "older")
    producer.send(topic)
    assert producer.produce(topic, partition=1, version=10) == INVALID_TXN_STATE
    assert producer.produce(topic, partition=1) == errors.TRANSACTION_ABORTABLE
    assert producer.end(True) == NONE
    assert producer.produce(topic) == errors.TRANSACTION_ABORTABLE


@pytest.mark.parametrize("version", range(6))
@on_both
def test_an_end_is_judged_by_state_epoch_and_outcome(peer, version):
    topic, seen = peer.create_topic(), set()
    for before in ("Empty", "Ongoing", "CompleteCommit", "CompleteAbort"):
        for commits in (True, False):
            for step in (-1, 0, 1):
                producer = Transactor(peer, "newer" if version == 5 else "older")
                producer.init()
                if before != "Empty":
                    producer.add(topic, 0)
                if "Complete" in before:
                    producer.end(before == "CompleteCommit")
                assert producer.end(commits, version, producer_id=STRANGER) == INVALID_PRODUCER_ID_MAPPING
                seen.add(producer.end(commits, version, producer_epoch=producer.epoch + step))
                producer.describe()
                with peer.unnoted():
                    producer.init()
    assert seen == {NONE, INVALID_TXN_STATE, fenced(version)}


@both_flows
@on_both
def test_a_delayed_end_ends_the_next_transaction_only_in_the_older_flow(peer, flow):
    topic, producer = peer.create_topic(), Transactor(peer, flow)
    producer.send(topic, b"first")
    assert producer.end(True) == NONE
    producer.send(topic, b"second")
    outcome = producer.end(True, producer_epoch=0), producer.describe().transaction_state
    assert outcome == {"older": (NONE, "CompleteCommit"), "newer": (PRODUCER_FENCED, "Ongoing")}[flow]
    assert peer.fetch(topic, isolation_level=1).last_stable_offset == {"older": 4, "newer": 2}[flow]
    producer.end(True)


@both_flows
@on_both
def test_readers_stop_at_an_open_transaction_and_hear_of_aborted_ones(peer, flow):
    topic, producer = peer.create_topic(), Transactor(peer, flow)
    for commits in (True, False, True):
        producer.send(topic)
        stable = peer.fetch(topic, isolation_level=1).last_stable_offset
        assert peer.list_offset(topic, -1, isolation_level=1).offset == stable
        assert peer.list_offset(topic, -1).offset == stable + 1
        assert producer.end(commits) == NONE
    fetched = peer.fetch(topic, isolation_level=1)
    assert ([each.first_offset for each in fetched.aborted_transactions], stable) == ([2], 4)
    peer.fetch(topic)


@both_flows
@pytest.mark.parametrize("recovery", ["abort", "init"])
@on_both
def test_a_transaction_that_times_out_is_aborted(peer, flow, recovery):
    topic, producer = peer.create_topic(), Transactor(peer, flow, timeout_ms=1)
    assert producer.add(topic, 0) == [NONE]
    peer.wait_for(lambda: producer.describe().transaction_state == "CompleteAbort", "the timeout")
    assert producer.describe().producer_epoch == 1
    assert producer.add(topic, 0) == [PRODUCER_FENCED]
    assert producer.end(True) == {"older": PRODUCER_FENCED, "newer": INVALID_TXN_STATE}[flow]
    if recovery == "abort":
        assert producer.end(False) == {"older": PRODUCER_FENCED, "newer": NONE}[flow]
    else:
        assert (producer.init(resume=True), producer.epoch) == (NONE, 1)


@on_both
def test_adding_offsets_adds_the_groups_partition(peer):
    group = peer.new_group()
    for version in peer.versions["AddOffsetsToTxn"]:
        producer = Transactor(peer, "older")
        assert producer.add_offsets(group, version, producer_epoch=1) == fenced(version)
        assert producer.add_offsets(group, version, producer_id=STRANGER) == INVALID_PRODUCER_ID_MAPPING
        assert producer.add_offsets(group, version) == NONE
        assert producer.describe().topics[0].topic == "__consumer_offsets"
        assert producer.end(False) == NONE


@both_flows
@on_both
def test_offsets_count_once_their_transaction_commits(peer, flow):
    topic, group, producer = peer.create_topic(), peer.new_group(), Transactor(peer, flow)
    for offset, commits in ((5, True), (9, False)):
        if flow == "older":
            assert producer.commit_offset(group, topic, offset) == errors.TRANSACTION_ABORTABLE
            assert producer.add_offsets(group) == NONE
        assert producer.commit_offset(group, topic, offset, producer_epoch=7) != NONE
        assert producer.commit_offset(group, topic, offset) == NONE
        topics = [{"name": topic.name, "partition_indexes": [0]}]
        pending = peer.call("OffsetFetch", 7, group_id=group, topics=topics, require_stable=True)
        assert pending.topics[0].partitions[0].error_code == errors.UNSTABLE_OFFSET_COMMIT
        assert producer.end(commits) == NONE
        assert peer.committed(group) == {0: 5}


@on_both
def test_transactions_are_listed_by_state_producer_duration_and_pattern(peer):
    topic, idle, busy = peer.create_topic(), Transactor(peer), Transactor(peer)
    busy.send(topic)

    def listed(version=None, **filters):
        filters = {"producer_id_filters": [idle.producer_id, busy.producer_id]} | filters
        answer = peer.call("ListTransactions", version, **filters)
        return answer.error_code or sorted(each.transactional_id for each in answer.transaction_states)

    for version in peer.versions["ListTransactions"]:
        assert listed(version) == [idle.id, busy.id]
        assert listed(version, state_filters=["Ongoing", "Dead", "Unheard"]) == [busy.id]
    assert listed(state_filters=["ongoing"]) == []
    assert listed(state_filters=["Ongoing"], duration_filter=3_600_000) == []
    listed(duration_filter=3_600_000)
    assert listed(transactional_id_pattern=f".*{busy.id[-2:]}") == [busy.id]
    assert listed(transactional_id_pattern=peer.prefix) == []
    assert listed(transactional_id_pattern="") == [idle.id, busy.id]
    assert listed(transactional_id_pattern="(") == errors.INVALID_REGULAR_EXPRESSION
    states = peer.call("DescribeTransactions", transactional_ids=[peer.new_name(), ""]).transaction_states
    assert [each.error_code for each in states] == [errors.TRANSACTIONAL_ID_NOT_FOUND, errors.INVALID_REQUEST]
    busy.end(False)


@both_flows
@on_both
def test_a_partition_shows_its_open_transaction_and_takes_an_operators_marker(peer, flow):
    topic, producer = peer.create_topic(), Transactor(peer, flow)
    wanted = [{"name": topic.name, "partition_indexes": [0]}]

    def open_from():
        [partition] = peer.call("DescribeProducers", topics=wanted).topics[0].partitions
        return partition.active_producers[0].current_txn_start_offset

    def abort(**changes):
        marker = {"producer_id": producer.producer_id, "producer_epoch": producer.epoch, "topics": wanted}
        with peer.unnoted():
            epoch = peer.metadata("__transaction_state").partitions[0].leader_epoch
        markers = [marker | {"coordinator_epoch": epoch} | changes]
        answer = peer.call("WriteTxnMarkers", markers=markers)
        return answer.markers[0].topics[0].partitions[0].error_code

    producer.init()
    producer.send(topic)
    producer.end(True)
    producer.send(topic)
    assert open_from() == 2
    assert abort(producer_epoch=0) == errors.INVALID_PRODUCER_EPOCH
    assert abort(transaction_version=2) == errors.INVALID_PRODUCER_EPOCH
    assert abort(coordinator_epoch=-1) == errors.TRANSACTION_COORDINATOR_FENCED
    assert (abort(), open_from()) == (NONE, -1)
    producer.end(False)
