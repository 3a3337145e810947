"""Producer ids, epochs and sequences."""

from harness import errors
from harness.batches import batch
from harness.compare import on_both
from harness.peer import LATEST
from harness.sender import Sender


@on_both
def test_every_version_hands_out_a_new_producer_id(peer):
    ids = [peer.new_producer_id()]
    for version in peer.versions["InitProducerId"]:
        answer = peer.call("InitProducerId", version, transactional_id=None)
        assert (answer.error_code, answer.producer_epoch) == (errors.NONE, 0)
        ids.append(answer.producer_id)
    assert len(set(ids)) == len(ids)


@on_both
def test_a_producer_that_presents_its_id_gets_another(peer):
    old = peer.new_producer_id()
    answer = peer.call("InitProducerId", transactional_id=None, producer_id=old, producer_epoch=0)
    assert answer.producer_id not in (old, -1)


@on_both
def test_an_id_without_an_epoch_is_refused(peer):
    answer = peer.call("InitProducerId", transactional_id=None, producer_id=5)
    assert answer.error_code == errors.INVALID_REQUEST


@on_both
def test_the_last_five_batches_can_be_sent_again(peer):
    sender = Sender(peer)
    for sequence in range(0, 12, 2):
        assert sender.send(sequence, 2) == (errors.NONE, sequence)
    for sequence in range(2, 12, 2):
        assert sender.send(sequence, 2) == (errors.NONE, sequence)
    assert sender.send(0, 2) == (errors.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert peer.list_offset(sender.topic, LATEST).offset == 12


@on_both
def test_a_gap_or_an_overlap_is_out_of_order(peer):
    sender = Sender(peer)
    sender.send(0, 3)
    assert sender.send(4) == (errors.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert sender.send(2, 2) == (errors.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert sender.send(3) == (errors.NONE, 3)


@on_both
def test_each_partition_has_its_own_sequence(peer):
    sender = Sender(peer)
    sender.send(0, 3)
    assert sender.send(0, partition=1) == (errors.NONE, 0)


@on_both
def test_a_new_epoch_starts_at_zero_and_fences_the_old(peer):
    sender = Sender(peer)
    sender.send(0)
    assert sender.send(1, epoch=1) == (errors.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert sender.send(0, epoch=1) == (errors.NONE, 1)
    assert sender.send(1, epoch=0) == (errors.INVALID_PRODUCER_EPOCH, -1)


@on_both
def test_sequences_wrap(peer):
    sender = Sender(peer)
    # In a log with records, an unknown producer may start anywhere.
    peer.produce(sender.topic, batch())
    assert sender.send(2**31 - 2, 3) == (errors.NONE, 1)
    assert sender.send(1) == (errors.NONE, 4)
    assert sender.send(2**31 - 2, 3) == (errors.NONE, 1)
