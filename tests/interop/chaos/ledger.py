"""What the transactional workers did and their readers saw, and the checks that it must pass. No I/O.

A pipeline is a group of workers. For each input record it must write one record to each output topic.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from chaos.history import Outcome, Partition


@dataclass
class Transaction:
    pipeline: str
    # As (partition, offset), in the order of reading.
    inputs: list[tuple[int, int]]
    # It counts as failed until its worker is told to commit.
    outcome: Outcome = Outcome.FAILED
    released_at: float = math.inf
    acknowledged_at: float = math.inf

    def offsets(self):
        return {partition: offset + 1 for partition, offset in self.inputs}


class Output(NamedTuple):
    transaction: int
    pipeline: str
    partition: int
    offset: int

    @classmethod
    def parse(cls, value):
        number, pipeline, partition, offset = value.decode().split(":")
        return cls(int(number), pipeline, int(partition), int(offset))


class Glimpse(NamedTuple):
    """A pipeline's stable offsets, by input partition, from a coordinator that led at `asked_at` or later."""

    pipeline: str
    asked_at: float
    answered_at: float
    offsets: dict[int, int]


@dataclass
class Ledger:
    pipelines: list[str]
    # An output names its transaction by the place in this list.
    transactions: list[Transaction] = field(default_factory=list)
    # Under read_committed: (reader, partition) -> [(offset, output, time)].
    readings: dict[tuple[str, Partition], list] = field(default_factory=dict)
    glimpses: list[Glimpse] = field(default_factory=list)
    # The rest is read once all faults have healed. Input partition -> its offsets:
    inputs: dict[int, list[int]] = field(default_factory=dict)
    # Under read_committed: partition -> offset -> output.
    logs: dict[Partition, dict[int, Output]] = field(default_factory=dict)
    # Partition -> (last stable offset, high watermark).
    ends: dict[Partition, tuple[int, int]] = field(default_factory=dict)


def violations(ledger):
    """Yields (kind, description) for all that a correct cluster cannot show."""
    yield from hanging(ledger.ends)
    yield from _dirty(ledger)
    yield from _misread(ledger)
    yield from _torn(ledger)
    yield from _not_once(ledger)
    yield from _torn_offsets(ledger)


def hanging(ends):
    for partition, (stable, end) in ends.items():
        if stable < end:
            yield "hanging", f"a transaction hangs at {partition}@{stable}, and the log ends at {end}"


def _dirty(ledger):
    final = {
        ("the final log", partition): [(offset, output, math.inf) for offset, output in log.items()]
        for partition, log in ledger.logs.items()
    }
    for (reader, partition), records in (ledger.readings | final).items():
        for offset, output, read_at in records:
            transaction, seen = ledger.transactions[output.transaction], f"{partition}@{offset}"
            if transaction.outcome is Outcome.FAILED:
                yield "aborted read", f"{reader} has {output} at {seen}, which was never committed"
            elif read_at < transaction.released_at:
                yield "open read", f"{reader} had {output} at {seen} before its commit began"


def _misread(ledger):
    """A committed output is never replaced, so not even compaction may make readers differ."""
    for (reader, partition), records in ledger.readings.items():
        read, log = [record[:2] for record in records], sorted(ledger.logs[partition].items())
        if read != log:
            odd = sorted(set(read) ^ set(log))[:1] or "repeats or their order"
            yield "misread", f"{reader} and the final log of {partition} differ in {odd}"


def _outputs_by_topic(ledger):
    outputs = defaultdict(list)
    for partition, log in ledger.logs.items():
        outputs[partition.topic] += log.values()
    return outputs


def _torn(ledger):
    by_topic = _outputs_by_topic(ledger)
    found = Counter(output.transaction for outputs in by_topic.values() for output in set(outputs))
    for number, transaction in enumerate(ledger.transactions):
        whole = len(transaction.inputs) * len(by_topic)
        if found[number] != whole and (found[number] or transaction.outcome is Outcome.ACKNOWLEDGED):
            how = transaction.outcome.value
            yield "torn", f"transaction {number} ({how}) has {found[number]} of its {whole} outputs"


def _not_once(ledger):
    inputs = [(partition, offset) for partition, offsets in ledger.inputs.items() for offset in offsets]
    for topic, outputs in _outputs_by_topic(ledger).items():
        copies = Counter(output[1:] for output in outputs)
        for pipeline in ledger.pipelines:
            for partition, offset in inputs:
                if (count := copies.pop((pipeline, partition, offset), 0)) != 1:
                    kind = "doubled output" if count else "lost output"
                    yield kind, f"{topic} has {count} outputs of {pipeline} for input {partition}@{offset}"
        for pipeline, partition, offset in copies:
            yield (
                "invented output",
                f"{topic} has one of {pipeline} for the absent input {partition}@{offset}",
            )


def _torn_offsets(ledger):
    """A stable offset comes from a transaction whose outputs count, and is not behind a known commit."""
    visible = {output.transaction for log in ledger.logs.values() for output in log.values()}
    released, commits = {}, defaultdict(list)
    for number, transaction in enumerate(ledger.transactions):
        for partition, offset in transaction.offsets().items():
            if number in visible:
                released.setdefault((transaction.pipeline, partition, offset), transaction.released_at)
            commits[transaction.pipeline, partition].append((transaction.acknowledged_at, offset))
    for known in commits.values():
        known[:] = accumulate(sorted(known), lambda last, this: (this[0], max(last[1], this[1])))
    for pipeline, asked_at, answered_at, offsets in ledger.glimpses:
        for partition, offset in offsets.items():
            seen, known = (
                f"{pipeline} had offset {offset} for input {partition}",
                commits[pipeline, partition],
            )
            if offset >= 0 and released.get((pipeline, partition, offset), math.inf) > answered_at:
                yield "torn offsets", f"{seen}, which no committed transaction had sent"
            elif (before := bisect_left(known, (asked_at,))) and offset < known[before - 1][1]:
                yield "torn offsets", f"{seen}, after a commit of {known[before - 1][1]}"
