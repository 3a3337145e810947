"""What the clients saw, and the checks that it must pass. No I/O."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from itertools import pairwise
from typing import NamedTuple


class Outcome(Enum):
    ACKNOWLEDGED = "acknowledged"
    FAILED = "failed"
    UNKNOWN = "unknown"


class Partition(NamedTuple):
    topic: str
    index: int

    def __str__(self):
        return f"{self.topic}-{self.index}"


@dataclass(slots=True)
class Write:
    producer: int
    sequence: int
    partition: Partition
    # Only records of compacted topics have one.
    key: str | None = None
    outcome: Outcome = Outcome.UNKNOWN
    # librdkafka has none for a record whose success it infers from that of a later one.
    offset: int | None = None


@dataclass
class Reading:
    """What one consumer read of one partition during one assignment, as (offset, value)."""

    consumer: str
    partition: Partition
    records: list = field(default_factory=list)


@dataclass
class History:
    """Every value is unique."""

    writes: dict[str, Write] = field(default_factory=dict)
    readings: list[Reading] = field(default_factory=list)
    # Each is for a group of its own, so none replaces another: group -> (offset, outcome).
    commits: dict[str, tuple[int, Outcome]] = field(default_factory=dict)
    # These two are read once all faults have healed: partition -> offset -> value, and group -> offset.
    logs: dict[Partition, dict[int, str]] = field(default_factory=dict)
    stored_commits: dict[str, int] = field(default_factory=dict)


def violations(history):
    """Yields (kind, description) for all that a correct cluster cannot show."""
    claims = defaultdict(dict)
    for witness, partition, offset, value in _sightings(history):
        first_witness, first = claims[partition].setdefault(offset, (witness, value))
        if first != value:
            yield "disagreement", f"{partition}@{offset}: {first} for {first_witness}, {value} for {witness}"
    for partition, seen in claims.items():
        records = [(offset, value) for offset, (_, value) in sorted(seen.items())]
        yield from _misplaced(history, partition, records)
    yield from _lost(history)
    yield from _misread(history)
    yield from _miscommitted(history)


def _sightings(history):
    for partition, log in history.logs.items():
        for offset, value in log.items():
            yield "the final log", partition, offset, value
    for value, write in history.writes.items():
        if write.offset is not None:
            yield "its producer", write.partition, write.offset, value
    for reading in history.readings:
        for offset, value in reading.records:
            yield reading.consumer, reading.partition, offset, value


def _misplaced(history, partition, records):
    offsets, last_of_producer = {}, {}
    for offset, value in records:
        write, place = history.writes.get(value), f"{partition}@{offset}"
        if write is None or write.partition != partition:
            yield "invented", f"{place} holds {value}, which nobody sent there"
        elif write.outcome is Outcome.FAILED:
            yield "failed write", f"{place} holds {value}, which was refused"
        elif offsets.setdefault(value, offset) != offset:
            yield "duplicate", f"{place} holds {value}, as does offset {offsets[value]}"
        else:
            if write.sequence < last_of_producer.get(write.producer, -1):
                yield "reordered", f"{place} holds {value}, after a later record of its producer"
            last_of_producer[write.producer] = write.sequence


def _lasting(history, partition):
    """The offsets of the final log that compaction may not remove, by key, or by value without one."""
    lasting = {}
    for offset, value in sorted(history.logs[partition].items()):
        write = history.writes.get(value)
        lasting[(write and write.key) or value] = offset
    return lasting


def _lost(history):
    kept = {value for log in history.logs.values() for value in log.values()}
    lasting = {partition: _lasting(history, partition) for partition in history.logs}
    read_at = {value: offset for reading in history.readings for offset, value in reading.records}
    for value, write in history.writes.items():
        is_acknowledged = write.outcome is Outcome.ACKNOWLEDGED
        if value in kept or not (is_acknowledged or value in read_at):
            continue
        offset = read_at.get(value, write.offset)
        if lasting.get(write.partition, {}).get(write.key, -1) <= (offset or 0):
            how = "acknowledged" if is_acknowledged else "read"
            yield "lost", f"{value} was {how} at {write.partition}@{offset}, and is gone"


def _misread(history):
    """Offsets may have gaps, and a reader's replica may be compacted further than the final log."""
    offsets = {partition: sorted(_lasting(history, partition).values()) for partition in history.logs}
    delivered = {reading.consumer: defaultdict(set) for reading in history.readings}
    for reading in history.readings:
        consumer, partition = reading.consumer, reading.partition
        read = [offset for offset, _ in reading.records]
        delivered[consumer][partition].update(read)
        for before, after in pairwise(read):
            if after <= before:
                yield "rewound", f"{consumer} read {partition}@{after} after offset {before}"
            elif after > before + 1:
                log = offsets.get(partition, [])
                if bisect_right(log, before) < bisect_left(log, after):
                    yield "skipped", f"{consumer} went from {partition}@{before} to offset {after}"
    for consumer, read in delivered.items():
        for partition, log in offsets.items():
            if missed := [offset for offset in log if offset not in read[partition]]:
                yield (
                    "undelivered",
                    f"{consumer} never got {len(missed)} records, from {partition}@{missed[0]}",
                )


def _miscommitted(history):
    for group in history.commits.keys() | history.stored_commits.keys():
        offset, outcome = history.commits.get(group, (None, Outcome.FAILED))
        stored = history.stored_commits.get(group)
        allowed = {Outcome.ACKNOWLEDGED: [offset], Outcome.UNKNOWN: [offset, None], Outcome.FAILED: [None]}
        if stored not in allowed[outcome]:
            yield "commit", f"{group} has offset {stored} after a commit of {offset} ({outcome.value})"
