"""A restored Flink job commits its checkpoint's transactions from a producer that it never initialised.

Such a producer sends the older EndTxn, whichever flow wrote the records.
"""

import pytest

from harness.compare import on_both
from harness.errors import NONE, PRODUCER_FENCED
from harness.transactions import FLOWS, Transactor

OLDER_END = FLOWS["older"]["EndTxn"]


@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.parametrize("was_committed", [False, True])
@on_both
def test_a_checkpoints_transaction_ends_up_committed(peer, flow, was_committed):
    producer, topic = Transactor(peer, flow), peer.create_topic()
    producer.send(topic)
    checkpoint = producer.identity()
    if was_committed:
        assert producer.end(True) == NONE

    # The newer flow's commit has raised the epoch, so Flink logs an error although nothing is lost.
    expected = PRODUCER_FENCED if was_committed and flow == "newer" else NONE
    assert producer.end(True, OLDER_END, **checkpoint) == expected
    assert producer.describe().transaction_state == "CompleteCommit"
    fetched = peer.fetch(topic, isolation_level=1)
    assert (fetched.last_stable_offset, fetched.aborted_transactions) == (2, [])
