"""What a process holds, and whether that grows."""

import os
import statistics
from pathlib import Path
from typing import NamedTuple


class Sample(NamedTuple):
    memory_mib: float
    descriptors: int
    threads: int


# Allocators keep some freed pages, clients come and go, and the disk pool follows the load.
SLACK = Sample(memory_mib=3, descriptors=8, threads=6)
LEAST_SAMPLES = 12


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return dict(line.split(":", 1) for line in lines)


def mib(field):
    return int(field.split()[0]) / 1024


def sample(pid):
    """Memory is what is resident, without the program's own file, whose pages come and go."""
    status = status_of(pid)
    return Sample(mib(status["RssAnon"]), len(os.listdir(f"/proc/{pid}/fd")), int(status["Threads"]))


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def quarters(samples):
    """The median of each quarter of the run."""
    assert len(samples) >= LEAST_SAMPLES, f"{len(samples)} samples show no trend"
    parts = [samples[len(samples) * nth // 4 : len(samples) * (nth + 1) // 4] for nth in range(4)]
    return [Sample(*map(statistics.median, zip(*part, strict=True))) for part in parts]


def growth(samples, slack=SLACK):
    """What has risen from the second quarter to the last. In the first, caches fill."""
    _, early, _, late = quarters(samples)
    return [
        f"{name} grew from {before:.1f} to {after:.1f}, by more than {allowed}"
        for name, before, after, allowed in zip(Sample._fields, early, late, slack, strict=True)
        if after - before > allowed
    ]
