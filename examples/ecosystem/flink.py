"""Flink runs traffic.sql from topic to topic, exactly once. It is killed, and restored from a checkpoint."""

import random
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from string import Template

from support import PARTITIONS, Cluster, Example, Millrace, Program, Reader, run, values

FIRST_VIEW = datetime(2026, 1, 1)
WINDOW_S = 10


class Site:
    """Writes one view for each second of event time, and works out the query's answer."""

    def __init__(self, cluster: Cluster) -> None:
        self.producer, self.random, self.second = cluster.producer(), random.Random(1), 0
        self.sizes: defaultdict[tuple[datetime, str], list[int]] = defaultdict(list)

    def browse(self) -> None:
        # An odd count, so that a checkpoint tends to fall inside a window.
        for _ in range(7):
            self.second += 1
            page, size = self.random.choice(["/", "/news", "/shop"]), self.random.randrange(10_000)
            self._write(page, size, self.second, self.second % PARTITIONS)
            self.sizes[FIRST_VIEW + timedelta(seconds=self.second // WINDOW_S * WINDOW_S), page].append(size)
        self.producer.poll(0)

    def close_windows(self) -> None:
        """A window closes once every partition is past it."""
        for partition in range(PARTITIONS):
            self._write("/later", 0, self.second + 10 * WINDOW_S, partition)
        self.producer.flush()

    def _write(self, page: str, size: int, second: int, partition: int) -> None:
        view = f"{page},{size},{FIRST_VIEW + timedelta(seconds=second)}"
        self.producer.produce("page_views", view, partition=partition)

    def answer(self) -> list[str]:
        return [f"{start},{page},{len(sizes)},{sum(sizes)}" for (start, page), sizes in self.sizes.items()]


def start_flink(example: Example, cluster: Cluster, name: str, checkpoint: Path | None) -> Program:
    settings = {
        "parallelism.default": 2,
        "execution.checkpointing.interval": "2s",
        "execution.checkpointing.dir": (example.folder / "checkpoints").as_uri(),
        "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
        # A restart would hide an error that the broker caused.
        "restart-strategy.type": "none",
        "jobmanager.bind-host": "127.0.0.1",
        "taskmanager.bind-host": "127.0.0.1",
        "rest.bind-address": "127.0.0.1",
        "rest.bind-port": 0,
    }
    if checkpoint:
        settings["execution.state-recovery.path"] = checkpoint.as_uri()
    query = example.folder / "traffic.sql"
    template = Template(Path(__file__).with_name(query.name).read_text())
    query.write_text(template.substitute(brokers=cluster.address))
    return example.java(name, "RunSql", example.properties(name, settings), query)


def main(example: Example) -> None:
    cluster = Millrace(example)
    for topic in ("page_views", "traffic"):
        cluster.create_topic(topic)
    site, committed = Site(cluster), Reader(cluster, "traffic")
    written = Reader(cluster, "traffic", "read_uncommitted")

    def await_progress() -> None:
        """Goes on browsing until more rows are committed than there were to compute before."""
        rows = len(site.sizes)
        example.wait_for("committed rows", lambda: len(committed.poll()) > rows, site.browse)

    flink = start_flink(example, cluster, "flink-first", None)
    await_progress()
    example.say("The query runs, and commits its rows with each checkpoint.")
    await_progress()
    rows = len(written.poll())
    example.wait_for("an open transaction", lambda: len(written.poll()) > rows + 6, site.browse)
    flink.kill()
    complete = [file.parent for file in example.folder.glob("checkpoints/*/chk-*/_metadata")]
    checkpoint = max(complete, key=lambda folder: int(folder.name.removeprefix("chk-")))
    example.say(f"Killed Flink after {len(written.poll())} rows. Restoring it from {checkpoint.name}.")

    flink = start_flink(example, cluster, "flink-restored", checkpoint)
    await_progress()
    example.say("The query has caught up.")
    site.close_windows()
    example.wait_for("the last rows", lambda: len(committed.poll()) >= len(site.sizes))
    example.check_same("the windows' rows", values(committed.to_end()), site.answer())
    aborted = len(written.to_end()) - len(site.sizes)
    example.say(f"{aborted} more rows were in aborted transactions, which read_committed skipped.")


if __name__ == "__main__":
    run("flink", main)
