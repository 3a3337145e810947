"""Revenue.java under exactly_once_v2, while an instance and a broker are killed and state is deleted."""

import random
import shutil
import time
from collections import Counter

from support import Cluster, Example, Failure, Millrace, Program, Reader, run, text, values

APPLICATION = "revenue"
REGIONS = {f"customer-{n}": f"region-{n % 10}" for n in range(30)}
MINUTE_MS = 60_000


class Shop:
    """Writes orders, and works out what the application must make of them."""

    def __init__(self, cluster: Cluster) -> None:
        # Java's partitioner, because Streams looks for a key's customer where Java would put it.
        self.producer = cluster.producer({"partitioner": "murmur2_random"})
        self.began_ms = int(time.time() * 1000) - 12 * 60 * MINUTE_MS
        self.random, self.orders = random.Random(1), 0
        self.sales: list[str] = []
        self.revenue: Counter[str] = Counter()
        for customer, region in REGIONS.items():
            self.producer.produce("customers", key=customer, value=region, timestamp=self.began_ms)
        self.producer.flush()

    def sell(self) -> None:
        for _ in range(5):
            self.orders += 1
            customer, cents = self.random.choice(list(REGIONS)), self.random.randrange(1, 10_000)
            status = "paid" if self.random.random() < 0.8 else "cancelled"
            # Times are out of order, so that old windows keep changing after each restore.
            at_ms = self.began_ms + 1 + self.random.randrange(10 * MINUTE_MS + self.orders * 100)
            order = f"{self.orders},{customer},{status},{cents}"
            self.producer.produce("orders", key=str(self.orders), value=order, timestamp=at_ms)
            if status == "paid":
                self.sales.append(f"{order},{REGIONS[customer]}")
                self.revenue[f"{REGIONS[customer]}@{at_ms - at_ms % MINUTE_MS}"] += cents
        self.producer.poll(0)


def start_instance(example: Example, cluster: Cluster, name: str) -> Program:
    settings = {
        "application.id": APPLICATION,
        "bootstrap.servers": cluster.address,
        "processing.guarantee": "exactly_once_v2",
        "replication.factor": 3,
        "state.dir": f"state-{name}",
        # Longer than the default, so that a kill is likely to leave a transaction open.
        "commit.interval.ms": 500,
        # The defaults of these would make the example wait.
        "session.timeout.ms": 6000,
        "heartbeat.interval.ms": 500,
        "repartition.purge.interval.ms": 2000,
    }
    return example.java(f"instance-{name}", "Revenue", example.properties(name, settings))


def restored(instance: Program) -> int:
    return sum(int(line.split()[1]) for line in instance.lines("restored ") if "-totals-changelog-" in line)


def main(example: Example) -> None:
    cluster = Millrace(example)
    cluster.create_topic("customers", {"cleanup.policy": "compact"})
    for topic in ("orders", "sales", "revenue"):
        cluster.create_topic(topic)
    shop, sales, revenue = Shop(cluster), Reader(cluster, "sales"), Reader(cluster, "revenue")

    def totals() -> dict[str, int]:
        return {text(record.key()): int(text(record.value())) for record in revenue.poll()}

    def await_progress() -> None:
        """Goes on selling until the results hold all that was sold before, and more."""
        sold, cents = set(shop.sales), shop.revenue.total()
        example.wait_for("sales", lambda: set(values(sales.poll())) > sold, shop.sell)
        example.wait_for("revenue", lambda: sum(totals().values()) > cents, shop.sell)

    a, b = (start_instance(example, cluster, name) for name in "ab")
    example.wait_for("both instances' tasks", lambda: a.lines("restored ") and b.lines("restored "))
    example.say("Instances a and b share the tasks. Orders flow from now on.")
    for _ in range(3):
        await_progress()

    group = cluster.admin.describe_consumer_groups([APPLICATION])[APPLICATION].result()
    await_progress()
    a.kill()
    shutil.rmtree(example.folder / "state-a")
    cluster.kill(group.coordinator.id)
    example.say(f"Killed a and deleted its state. Killed broker {group.coordinator.id}, the coordinator.")
    await_progress()
    example.say(f"b has taken over, with {restored(b)} records from the totals' changelog.")

    cluster.restart(group.coordinator.id)
    await_progress()
    b.stop()
    shutil.rmtree(example.folder / "state-b")
    example.say("Started the broker again. Stopped b and deleted its state: no local state is left.")
    c = start_instance(example, cluster, "c")
    shop.sell()
    await_progress()
    if not restored(c):
        raise Failure("c restored nothing from the totals' changelog")
    example.say(f"c has taken over, with {restored(c)} records from the totals' changelog.")

    shop.producer.flush()
    example.wait_for("the last sales", lambda: len(sales.poll()) >= len(shop.sales))
    example.wait_for("the last revenue", lambda: sum(totals().values()) >= shop.revenue.total())
    c.stop()
    example.check_same("the joined sales", values(sales.to_end()), shop.sales)
    revenue.to_end()
    example.check_same("the windows' totals", totals().items(), shop.revenue.items())
    aborted = len(Reader(cluster, "sales", "read_uncommitted").to_end()) - len(shop.sales)
    example.say(f"{aborted} more sales were in aborted transactions, which read_committed skipped.")


if __name__ == "__main__":
    run("streams", main)
