"""The checker must reject each way in which a history can be wrong, and nothing else."""

import pytest

from chaos.history import History, Outcome, Partition, Reading, Write, violations

HERE, ELSEWHERE = Partition("t", 0), Partition("t", 1)


def history_of(*values, keys=None):
    """One producer wrote a, b and c, and all agree that the log holds `values`. None is a gap."""
    log = {offset: value for offset, value in enumerate(values) if value}
    history = History(logs={HERE: log}, readings=[Reading("reader", HERE, list(log.items()))])
    for sequence, value in enumerate("abc"):
        write = history.writes[value] = Write(0, sequence, HERE, keys and keys[sequence])
        if value in values:
            write.outcome, write.offset = Outcome.ACKNOWLEDGED, values.index(value)
    return history


def kinds(history):
    return {kind for kind, _ in violations(history)}


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("abc", set()),
        ("ac", set()),
        (["a", None, "b"], set()),
        ("abb", {"duplicate"}),
        ("acb", {"reordered"}),
        ("axb", {"invented"}),
    ],
)
def test_the_log_holds_only_what_was_sent_once_and_in_order(log, expected):
    assert kinds(history_of(*log)) == expected


def test_producers_may_interleave():
    history = history_of(*"acb")
    history.writes["c"].producer = 1
    assert kinds(history) == set()


def test_a_record_in_another_partition_is_invented():
    history = history_of(*"ab")
    history.writes["b"] = Write(0, 1, ELSEWHERE)
    assert kinds(history) == {"invented"}


@pytest.mark.parametrize(
    ("outcome", "expected"), [(Outcome.UNKNOWN, set()), (Outcome.FAILED, {"failed write"})]
)
def test_a_write_without_an_answer_may_be_in_the_log_but_a_refused_one_not(outcome, expected):
    history = history_of(*"ab")
    history.writes["b"] = Write(0, 1, HERE, outcome=outcome)
    assert kinds(history) == expected


@pytest.mark.parametrize("offset", [2, None])
def test_an_acknowledged_record_that_is_gone_is_lost(offset):
    history = history_of(*"ab")
    history.writes["c"] = Write(0, 2, HERE, None, Outcome.ACKNOWLEDGED, offset)
    assert kinds(history) == {"lost"}


def test_a_record_that_was_only_read_must_stay_too():
    history = history_of(*"ab")
    history.readings[0].records.append((2, "c"))
    assert kinds(history) == {"lost"}


def test_an_offset_given_out_twice_is_a_disagreement():
    history = history_of(*"ac")
    history.writes["b"] = Write(0, 1, HERE, None, Outcome.ACKNOWLEDGED, 1)
    assert kinds(history) == {"disagreement", "lost"}


def test_an_acknowledgement_with_another_offset_is_a_duplicate():
    history = history_of(*"ab")
    history.writes["b"].offset = 5
    assert kinds(history) == {"duplicate"}


def test_readers_must_agree():
    history = history_of(*"abc")
    history.readings.append(Reading("other", HERE, [(0, "a"), (1, "c"), (2, "b")]))
    assert kinds(history) == {"disagreement"}


@pytest.mark.parametrize(
    ("keys", "removed", "expected"),
    [("kkx", 0, set()), ("kkx", 1, {"lost"}), ("kxx", 0, {"lost"}), (None, 0, {"lost"})],
)
def test_compaction_may_remove_only_what_a_later_record_replaces(keys, removed, expected):
    history = history_of(*"abc", keys=keys)
    del history.logs[HERE][removed]
    assert kinds(history) == expected


@pytest.mark.parametrize(("keys", "expected"), [("xkk", set()), ("kkx", {"skipped", "undelivered"})])
def test_a_reader_may_miss_only_what_a_later_record_replaces(keys, expected):
    history = history_of(*"abc", keys=keys)
    del history.readings[0].records[1]
    assert kinds(history) == expected


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        ([[0, 1], [1, 2]], set()),
        ([[0, 1, 1, 2]], {"rewound"}),
        ([[0, 2], [1]], {"skipped"}),
        ([[0], [2]], {"undelivered"}),
        ([[0, 1]], {"undelivered"}),
        ([[]], {"undelivered"}),
    ],
)
def test_a_consumer_gets_everything_and_repeats_only_after_a_rebalance(assignments, expected):
    history = history_of(*"abc")
    for offsets in assignments:
        history.readings.append(Reading("group", HERE, [(offset, "abc"[offset]) for offset in offsets]))
    assert kinds(history) == expected


@pytest.mark.parametrize(
    ("outcome", "stored", "expected"),
    [
        (Outcome.ACKNOWLEDGED, 7, set()),
        (Outcome.ACKNOWLEDGED, None, {"commit"}),
        (Outcome.ACKNOWLEDGED, 6, {"commit"}),
        (Outcome.UNKNOWN, 7, set()),
        (Outcome.UNKNOWN, None, set()),
        (Outcome.UNKNOWN, 6, {"commit"}),
        (None, 7, {"commit"}),
    ],
)
def test_a_stored_offset_is_the_committed_one(outcome, stored, expected):
    commits = {"g": (7, outcome)} if outcome else {}
    assert kinds(History(commits=commits, stored_commits={"g": stored} if stored else {})) == expected
