import argparse
import math
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from harness.brokers import Millrace
from harness.cluster import Cluster
from soak.churn import Churn
from soak.gauges import SLACK, cpu_seconds, growth, quarters, sample
from soak.rounds import Rounds, once

ROUNDS_PER_SECOND = {"records": 2, "topics": 1, "groups": 1, "transactions": 0.5, "connections": 20}
SAMPLES = 120
# What a broker keeps for days by default must expire within the run, or keeping it would look like a leak.
FORGETFUL = {
    "offsets.retention.minutes": 1,
    "offsets.retention.check.interval.ms": 5000,
    "offsets.topic.segment.bytes": 1 << 20,
    "producer.id.expiration.ms": 60_000,
    "transactional.id.expiration.ms": 60_000,
    "transaction.state.log.segment.bytes": 1 << 20,
    "log.cleaner.delete.retention.ms": 60_000,
    "log.cleaner.backoff.ms": 5000,
    "log.retention.check.interval.ms": 2000,
}
# A run this short ends before the caches are full and anything has expired.
SHORT_MINUTES, SHORT_SLACK = 10, SLACK._replace(memory_mib=12, threads=16)


def arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/soak",
        description="Churns topics, groups, transactions and connections, and fails if a broker's memory, "
        "descriptors or threads grow.",
        epilog="It tests a debug build, or the millrace in the folder $MILLRACE_BIN_DIR.",
    )
    parser.add_argument("--minutes", type=float, default=30, help="length of the run (default: 30)")
    parser.add_argument("--pace", type=float, default=1, help="multiplies all rates (default: 1)")
    parser.add_argument("--cluster", action="store_true", help="three nodes and replicas in place of one")
    options = parser.parse_args()
    for name in ("minutes", "pace"):
        if not 0 < getattr(options, name) < math.inf:
            parser.error(f"--{name} must be a positive number")
    return options


def start(folder, is_cluster, stack):
    """Returns the address and the processes."""
    service = Cluster(folder, True, FORGETFUL) if is_cluster else Millrace(folder / "data", FORGETFUL)
    nodes = service.nodes if is_cluster else [service]
    stack.callback(lambda: [node.process.kill() for node in nodes if node.process])
    service.start()
    return service.address, [node.process for node in nodes]


def soak(churn, pids, options):
    """Returns each process's samples, and the rounds of each kind."""
    ending, samples = threading.Event(), {pid: [] for pid in pids}
    kinds = [
        Rounds(getattr(churn, kind), 1 / rate / options.pace, ending)
        for kind, rate in ROUNDS_PER_SECOND.items()
    ]
    try:
        for kind in kinds:
            kind.start()
        for nth in range(1, SAMPLES + 1):
            time.sleep(60 * options.minutes / SAMPLES)
            for kind in kinds:
                kind.check()
            for pid in pids:
                samples[pid].append(sample(pid))
            if nth % 4 == 0 and options.minutes >= SHORT_MINUTES:
                newest = (show(each[-1]) for each in samples.values())
                print(f"minute {options.minutes * nth / SAMPLES:5.1f}:", " | ".join(newest), flush=True)
    finally:
        ending.set()
    for kind in kinds:
        kind.finish()
    return samples, {kind.name: kind.count for kind in kinds}


def show(it):
    return f"{it.memory_mib:6.1f} MiB, {it.descriptors:3.0f} descriptors, {it.threads:2.0f} threads"


def main():
    options, findings = arguments(), []
    with tempfile.TemporaryDirectory(prefix="millrace-soak-") as folder, ExitStack() as stack:
        address, processes = start(Path(folder), options.cluster, stack)
        churn = Churn(address, len(processes))
        try:
            samples, rounds = soak(churn, [it.child.pid for it in processes], options)
        except Exception:
            print(*(it.report() for it in processes), sep="\n", file=sys.stderr)
            raise
        once(churn.close)
        print("rounds:", ", ".join(f"{count} of {kind}" for kind, count in rounds.items()))
        for number, (pid, taken) in enumerate(samples.items()):
            print(f"broker {number}, after {cpu_seconds(pid):.0f} s of CPU. The median of each quarter:")
            print(*map(show, quarters(taken)), sep="\n")
            slack = SHORT_SLACK if options.minutes < SHORT_MINUTES else SLACK
            findings += [f"broker {number}: {finding}" for finding in growth(taken, slack)]
        findings += [f"a broker did not stop cleanly:\n{it.report()}" for it in processes if it.stop() != 0]
    if findings:
        sys.exit("\n".join(["FAILED", *findings]))
    print("passed")


main()
