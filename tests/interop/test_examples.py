"""The programs of examples/, by the commands of their README."""

import signal
import sys

import pytest

from harness.paths import KAFKA, ROOT
from harness.process import Process, run

PROGRAMS = {"python3": sys.executable, "scripts/kafka": KAFKA}


def commands(language, names):
    """The README's producer and consumer commands, with other names in them."""
    lines = (ROOT / "examples/README.md").read_text().splitlines()
    return [
        [ROOT / word if "examples/" in word else (PROGRAMS | names).get(word, word) for word in words]
        for words in (line.split() for line in lines if f"examples/{language}/" in line)
    ]


@pytest.mark.parametrize("language", ["java", "python"])
def test_the_consumer_prints_and_commits_what_the_producer_sent(broker, peer, keep, language):
    topic, group = peer.create_topic(3), peer.new_group()
    names = {"localhost:9092": broker.address, "greetings": topic.name, "readers": group}
    produce, consume = commands(language, names)
    places = dict(line.split(" is at ") for line in run(*produce).stdout.splitlines())
    expected = [f"{places[f'value-{n}']} key-{n % 3} value-{n}" for n in range(10)]

    # A background job inherits an ignored SIGINT, which a terminal's job does not.
    consumer = keep(Process("env", "--default-signal=INT", *consume))
    assert sorted(consumer.wait_for_lines(10)) == sorted(expected)
    consumer.child.send_signal(signal.SIGINT)
    consumer.wait()
    assert sum(peer.committed(group).values()) == 10
    assert peer.describe_group(group).group_state == "Empty"
