"""The figures of a trial, and one timeline of its faults and all logs."""

import logging
import re
import statistics
import time
from collections import Counter

from chaos.history import Outcome
from chaos.readers import Reader

STAMP = re.compile(r"\d{4}-\d\d-\d\dT(\S+)Z ")
MIB = 2**20


def log_to(path):
    """Times are written as the nodes write theirs."""
    logging.Formatter.converter = time.gmtime
    layout = "%(asctime)s.%(msecs)03d000Z %(name)s: %(message)s"
    logging.root.name = "chaos"
    logging.basicConfig(filename=path, level=logging.INFO, format=layout, datefmt="%FT%T", force=True)
    # librdkafka reports each attempt to reach a broker that is down.
    logging.root.handlers[0].addFilter(
        lambda entry: not entry.getMessage().startswith(("FAIL [", "REQTMOUT [", "GETPID ["))
    )


def merge_logs(path, cluster):
    sources = [("", path.read_text().splitlines())]
    sources += [(f"node {node.id}: ", run.log) for node in cluster.nodes.values() for run in node.runs]
    entries = []
    for name, lines in sources:
        stamp = ""
        for line in lines:
            match = STAMP.match(line)
            stamp = match[0] if match else stamp
            entries.append((stamp, f"{stamp}{name}{line.removeprefix(stamp)}\n"))
    path.write_text("".join(line for _, line in sorted(entries, key=lambda entry: entry[0])))


def figures(trial):
    history, nodes = trial.workload.history, trial.cluster.nodes.values()
    writes = Counter(write.outcome for write in history.writes.values())
    commits = Counter(outcome for _, outcome in history.commits.values())
    truncations = sum(
        "to match its leader" in line for node in nodes for run in node.runs for line in run.log
    )
    faults = ", ".join(f"{number} {kind}" for kind, number in trial.faults.most_common())
    pipelines = trial.workload.pipelines
    transactions = Counter(transaction.outcome for transaction in pipelines.ledger.transactions)
    mishaps = sum((worker.mishaps for worker in pipelines.workers), Counter())
    readers = [client for client in trial.workload.clients if isinstance(client, Reader)]
    replaced = sum((reader.mishaps for reader in readers), Counter())
    return [
        f"faults: {trial.faults.total()} ({faults})",
        f"records: {writes[Outcome.ACKNOWLEDGED]} acknowledged, {writes[Outcome.UNKNOWN]} unknown; "
        f"{sum(len(reading.records) for reading in history.readings)} reads",
        f"checked commits: {commits[Outcome.ACKNOWLEDGED]} acknowledged, {commits[Outcome.UNKNOWN]} unknown",
        f"transactions: {transactions[Outcome.ACKNOWLEDGED]} committed, "
        f"{transactions[Outcome.FAILED]} aborted, {transactions[Outcome.UNKNOWN]} unknown; "
        f"{len(pipelines.ledger.glimpses)} looks at their offsets",
        f"workers: {mishaps['killed']} killed, {mishaps['paused']} paused, {mishaps['gave up']} gave up",
        f"readers replaced: {replaced['deadlocked']} deadlocked, {replaced['stranded']} stranded",
        f"diverged logs cut back: {truncations}",
        f"from healed to all in sync: median {statistics.median(trial.recoveries_s):.1f} s, "
        f"longest {max(trial.recoveries_s):.1f} s",
        f"largest node: {max(node.peak_memory_bytes for node in nodes) // MIB} MiB resident; "
        f"all data: {trial.cluster.disk_bytes() // MIB} MiB",
    ]
