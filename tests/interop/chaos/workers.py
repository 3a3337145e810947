"""Consume-transform-produce workers. Each is a process that reports every step and waits for its keeper."""

import json
import logging
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from chaos.clients import IMPATIENT, PLAIN, Client, endpoints
from chaos.history import Outcome
from chaos.ledger import Transaction
from harness.direct import coordinator_of
from harness.paths import BUILT, CLIENT_SOURCES

OUTPUT, COMPACTED_OUTPUT = "output", "compacted-output"
# librdkafka has the older flow, and franz-go that of KIP-890.
PROGRAMS = {
    "librdkafka": [sys.executable, CLIENT_SOURCES / "python/librdkafka_transform.py"],
    "franz-go": [BUILT / "go-client", "franz-go"],
}
STEPS = {
    "produced": "after the produce",
    "offsets": "after the offsets",
    "ending": "during EndTxn",
    "ended": "after EndTxn",
}
SETTINGS = IMPATIENT | {
    "outputs": f"{OUTPUT},{COMPACTED_OUTPUT}",
    "transaction.timeout.ms": 10_000,
    "socket.timeout.ms": 4000,
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 500,
    "max.poll.interval.ms": 10_000,
}
# What befalls a transaction, and how often.
FATES = {"commit": 83, "abort": 13, "kill": 3, "kill and rename": 0.5, "pause": 0.5}
# These hold up a pipeline until a timeout.
SLOW_FATES = ("kill and rename", "pause")
# One outlasts the session, and the other the transaction too.
PAUSES_S = [7.5, 11]
REST_S = 0.25
# About as long as a coordinator takes from EndTxn to its last marker.
LONGEST_END_S = 0.004


def group_of(library):
    """Java gives "Aa" and "BB" one hash, so `twin_of` a group has the same coordinator."""
    return f"{library}-Aa"


def twin_of(group):
    return group.removesuffix("Aa") + "BB"


@dataclass
class Ambush:
    """Kills the broker of the transaction coordinator at a step of a commit."""

    step: str
    kill: object
    victim: int | None = None
    has_struck: threading.Event = field(default_factory=threading.Event)


class Worker(Client):
    """The keeper of one worker: it starts the process again whenever that ends."""

    _numbering = threading.Lock()

    def __init__(self, name, address, ledger, library, random, ambushes):
        super().__init__(name, address, ledger)
        self.library, self._random, self._ambushes = library, random, ambushes
        self.mishaps, self.is_hurried, self.committed_at = Counter(), True, 0
        self._renames, self._child, self._ambush = 0, None, None
        self._transaction, self._fate, self._fateful_step = None, None, None

    @property
    def _transactional_id(self):
        return f"{self.name}-{self._renames}"

    def work(self):
        while not self.stopping.is_set():
            identity = {
                "group.id": group_of(self.library),
                "group.instance.id": self.name,
                "transactional.id": self._transactional_id,
            }
            pairs = [f"{key}={value}" for key, value in (SETTINGS | identity).items()]
            command, pipe = (
                [*PROGRAMS[self.library], "transform", self.address, PLAIN, *pairs],
                subprocess.PIPE,
            )
            self._child = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, bufsize=1
            )
            if self.stopping.is_set():
                self._child.kill()
            threading.Thread(target=self._relay, args=[self._child.stderr], daemon=True).start()
            with suppress(BrokenPipeError), self._child.stdin, self._child.stdout:
                for line in self._child.stdout:
                    if self.stopping.is_set() or not self._follow(json.loads(line)):
                        self._child.kill()
                        break
            self._disarm()
            if (status := self._child.wait()) != -signal.SIGKILL:
                logging.info("%s ended with %d", self.name, status)
                self.mishaps["gave up"] += 1
            self.stopping.wait(REST_S)

    def stop(self):
        self.stopping.set()
        if self._child:
            self._child.kill()

    def _relay(self, lines):
        with lines:
            for line in lines:
                logging.info("%s: %s", self.name, line.rstrip())

    def _answer(self, word):
        self._child.stdin.write(f"{word}\n")

    def _follow(self, event):
        """Answers one step, unless the worker is to die there."""
        step = event["event"]
        if step == "begin":
            self._answer(self._begin([tuple(place) for place in event["inputs"]]))
            return True
        if step == "ended":
            self._end(event["committed"])
        if step == self._fateful_step and not self._befall():
            return False
        if step == "produced":
            self._release()
        if self._ambush and step == self._ambush.step and self._transaction.outcome is not Outcome.FAILED:
            self._strike(step)
            return True
        if step == "ended":
            self._disarm()
            time.sleep(REST_S)
        self._answer("abort" if self._fate == "abort" else "commit")
        return True

    def _begin(self, inputs):
        self._transaction = Transaction(group_of(self.library), inputs)
        [self._fate] = self._random.choices(list(FATES), list(FATES.values()))
        self._fateful_step = self._random.choice(list(STEPS))
        with suppress(IndexError, OSError):
            self._ambush = self._ambushes.pop()
            self._ambush.victim = None
            found = coordinator_of(endpoints(self.address)[0], self._transactional_id, 1, timeout_s=2)
            self._ambush.victim = found.node_id
        if self._ambush and self._ambush.victim is None:
            self._disarm()
        if self._ambush or (self.is_hurried and self._fate in SLOW_FATES):
            self._fate = "commit"
        with self._numbering:
            self.history.transactions.append(self._transaction)
            return len(self.history.transactions) - 1

    def _release(self):
        if self._fate != "abort":
            self._transaction.outcome, self._transaction.released_at = Outcome.UNKNOWN, time.monotonic()

    def _end(self, is_committed):
        self._transaction.outcome = Outcome.ACKNOWLEDGED if is_committed else Outcome.FAILED
        if is_committed:
            self._transaction.acknowledged_at = self.committed_at = time.monotonic()

    def _befall(self):
        """Tells whether the worker lives on."""
        fate, step, self._fateful_step = self._fate, self._fateful_step, None
        if fate in ("commit", "abort"):
            return True
        logging.info("%s: %s %s", self.name, fate, STEPS[step])
        self.mishaps["paused" if fate == "pause" else "killed"] += 1
        if fate == "pause":
            self._child.send_signal(signal.SIGSTOP)
            self.stopping.wait(self._random.choice(PAUSES_S))
            self._child.send_signal(signal.SIGCONT)
        # Under another id nobody fences it, and only the timeout ends its transaction.
        self._renames += fate == "kill and rename"
        return fate == "pause"

    def _strike(self, step):
        ambush, self._ambush = self._ambush, None
        if step == "ending":
            self._answer("commit")
            time.sleep(self._random.uniform(0, LONGEST_END_S))
        ambush.kill(ambush.victim)
        ambush.has_struck.set()
        if step != "ending":
            self._answer("commit")

    def _disarm(self):
        """Leaves an ambush that has not struck to the next transaction."""
        if self._ambush:
            self._ambushes.append(self._ambush)
        self._ambush = None
