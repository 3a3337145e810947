"""The checker of transactions must find each planted fault, and nothing in a correct run."""

import pytest

from chaos.history import Outcome, Partition
from chaos.ledger import Glimpse, Ledger, Output, Transaction, violations

FIRST, SECOND = Partition("first", 0), Partition("second", 0)


def outputs_of(ledger, number):
    return [Output(number, "p", *place) for place in ledger.transactions[number].inputs]


def ledger_of(visible=(1, 2)):
    """Transaction 0 was aborted, 1 repeated it and was committed at time 11, and nobody heard how 2 ended."""
    ledger = Ledger(["p"], inputs={0: [0, 1, 2]}, ends={FIRST: (9, 9)})
    ledger.transactions = [
        Transaction("p", [(0, 0)]),
        Transaction("p", [(0, 0), (0, 1)], Outcome.ACKNOWLEDGED, 10, 11),
        Transaction("p", [(0, 2)], Outcome.UNKNOWN, 20),
        Transaction("p", [(0, 2)], Outcome.UNKNOWN, 30),
    ]
    outputs = [output for number in visible for output in outputs_of(ledger, number)]
    ledger.logs = {partition: dict(enumerate(outputs)) for partition in (FIRST, SECOND)}
    ledger.readings = {("reader", FIRST): [(*record, 40) for record in enumerate(outputs)]}
    return ledger


def kinds(ledger):
    return {kind for kind, _ in violations(ledger)}


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ((1, 2), set()),
        ((1, 3), set()),
        ((1,), {"lost output"}),
        ((1, 2, 3), {"doubled output"}),
        ((1, 2, 2), {"doubled output"}),
        ((0, 1, 2), {"aborted read", "doubled output"}),
        ((2,), {"torn", "lost output"}),
    ],
)
def test_each_input_has_one_output_from_a_transaction_that_may_have_committed(visible, expected):
    assert kinds(ledger_of(visible)) == expected


def test_an_output_needs_an_input():
    ledger = ledger_of()
    ledger.inputs[0].pop()
    assert kinds(ledger) == {"invented output"}


def test_a_transaction_must_not_commit_in_one_topic_and_its_repeat_in_the_other():
    ledger = ledger_of()
    [ledger.logs[SECOND][2]] = outputs_of(ledger, 3)
    assert kinds(ledger) == {"torn"}


@pytest.mark.parametrize(
    ("plant", "expected"),
    [
        (lambda read: read.append((7, Output(0, "p", 0, 0), 40)), {"aborted read", "misread"}),
        (lambda read: read.append((*read.pop()[:2], 19)), {"open read"}),
        (lambda read: read.append((*read.pop()[:2], 20)), set()),
        (lambda read: read.pop(1), {"misread"}),
        (lambda read: read.append(read[0]), {"misread"}),
        (lambda read: read.reverse(), {"misread"}),
    ],
)
def test_a_reader_gets_the_committed_records_and_none_early(plant, expected):
    ledger = ledger_of()
    plant(ledger.readings["reader", FIRST])
    assert kinds(ledger) == expected


@pytest.mark.parametrize(
    ("time", "offset", "is_torn"),
    [
        (5, -1, False),
        (5, 2, True),
        (10.5, -1, False),
        (10.5, 2, False),
        (10.5, 1, True),
        (12, -1, True),
        (25, 2, False),
        (25, 3, False),
    ],
)
def test_offsets_count_exactly_when_their_outputs_do(time, offset, is_torn):
    ledger = ledger_of()
    ledger.glimpses.append(Glimpse("p", time, time + 0.1, {0: offset}))
    assert kinds(ledger) == ({"torn offsets"} if is_torn else set())


def test_no_transaction_stays_open():
    ledger = ledger_of()
    ledger.ends[SECOND] = 4, 9
    assert kinds(ledger) == {"hanging"}
