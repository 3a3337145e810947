import threading

import pytest

from soak import rounds


def started(round_, ending):
    thread = rounds.Rounds(round_, 0, ending)
    thread.start()
    return thread


def test_a_round_that_hangs_fails_the_run(monkeypatch):
    monkeypatch.setattr(rounds, "LONGEST_ROUND_S", 1)
    ending = threading.Event()

    def groups(number):
        if number == 2:
            ending.wait()

    with pytest.raises(TimeoutError, match="of groups does not end"):
        started(groups, ending).finish()
    ending.set()


def test_a_round_that_fails_names_its_cause():
    def topics(number):
        assert number < 3, "no such topic"

    with pytest.raises(RuntimeError, match=r"(?s)round 3 of topics failed.*no such topic"):
        started(topics, threading.Event()).finish()
