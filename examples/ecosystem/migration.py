"""MirrorMaker 2 moves topics, their configs and two groups from Kafka to Millrace, and then back."""

from collections import Counter
from collections.abc import Hashable

from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    ResourceType,
)

from support import (
    DEADLINE_S,
    PARTITIONS,
    QUICK_JVM,
    ROOT,
    Cluster,
    Example,
    Failure,
    Millrace,
    Program,
    Reader,
    free_ports,
    run,
    values,
)

TOPICS = {
    "orders": {"retention.ms": "864000000", "max.message.bytes": "2000000"},
    "prices": {"cleanup.policy": "compact", "min.compaction.lag.ms": "3600000"},
}
# At each cut-over the first has read everything, and the second is behind.
GROUPS = ("billing", "audit")


def start_kafka(example: Example) -> Cluster:
    port, controller = free_ports(2)
    settings = {
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
        "log.dirs": "kafka",
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 3,
        "transaction.state.log.num.partitions": 3,
    }
    jvm = ["KAFKA_HEAP_OPTS=-Xmx512M", f"KAFKA_JVM_PERFORMANCE_OPTS={' '.join(QUICK_JVM)}"]
    jvm += ["KAFKA_OPTS=-Djava.io.tmpdir=.", "KAFKA_LOG_LEVEL=INFO"]
    overrides = [word for key, value in settings.items() for word in ("--override", f"{key}={value}")]
    kafka = example.start("kafka", "env", *jvm, ROOT / "scripts/kafka", "server", *overrides)
    example.wait_for("Kafka", lambda: any("Kafka Server started" in line for line in kafka.lines("[")))
    example.say(f"Apache Kafka serves 127.0.0.1:{port}.")
    return Cluster(example, "kafka", f"127.0.0.1:{port}", replicas=1)


def start_mirror(example: Example, source: Cluster, target: Cluster) -> Program:
    name = f"{source.name}-to-{target.name}"
    settings = {
        "clusters": f"{source.name},{target.name}",
        f"{source.name}.bootstrap.servers": source.address,
        f"{target.name}.bootstrap.servers": target.address,
        f"{source.name}->{target.name}.enabled": "true",
        "topics": ",".join(TOPICS),
        "groups": ",".join(GROUPS),
        "replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
        f"{source.name}.consumer.isolation.level": "read_committed",
        "sync.group.offsets.enabled": "true",
        "offset.lag.max": 0,
        "emit.heartbeats.enabled": "false",
        "replication.factor": target.replicas,
        **{f"{it}.topic.replication.factor": target.replicas for it in ("checkpoints", "heartbeats")},
        "offset-syncs.topic.replication.factor": source.replicas,
        **{f"{it}.storage.replication.factor": target.replicas for it in ("config", "offset", "status")},
        # The defaults of these would make the example wait, for up to ten minutes.
        **{f"{it}.interval.seconds": 2 for it in ("refresh.topics", "refresh.groups", "sync.topic.configs")},
        **{f"{it}.interval.seconds": 1 for it in ("emit.checkpoints", "sync.group.offsets")},
        f"{target.name}.offset.flush.interval.ms": 1000,
        f"{target.name}.offset.storage.partitions": 3,
        "plugin.discovery": "service_load",
        f"{target.name}.plugin.discovery": "service_load",
    }
    main_class = "org.apache.kafka.connect.mirror.MirrorMaker"
    return example.java(name, main_class, example.properties(name, settings))


class Applications:
    """A transactional producer and the two groups, on whichever cluster is in use."""

    def __init__(self) -> None:
        self.sent: list[str] = []
        self.seen: dict[str, list[str]] = {group: [] for group in GROUPS}

    def write(self, cluster: Cluster) -> None:
        """Aborted records and markers take offsets but are not copied, so the clusters' offsets differ."""
        producer = cluster.producer({"transactional.id": "shop"})
        producer.init_transactions(DEADLINE_S)
        producer.begin_transaction()
        for partition in range(PARTITIONS):
            producer.produce("orders", "aborted", partition=partition)
        producer.flush()
        producer.abort_transaction(DEADLINE_S)
        producer.begin_transaction()
        for number in range(len(self.sent), len(self.sent) + 150):
            self.sent.append(f"order-{number}")
            place = number % PARTITIONS
            producer.produce("orders", self.sent[-1], partition=place, headers={"from": cluster.name})
            producer.produce("prices", str(number) if number % 7 else None, key=f"item-{number % 20}")
        producer.commit_transaction(DEADLINE_S)

    def read(self, cluster: Cluster, group: str) -> None:
        reader = Reader(cluster, "orders", group=group)
        self.seen[group] += values(reader.to_end())
        reader.consumer.commit(asynchronous=False)
        reader.consumer.close()


def contents(cluster: Cluster) -> list[Hashable]:
    """Each record with its rank in its partition, which a copy keeps, as it does not keep the offset."""
    found: list[Hashable] = []
    for topic in TOPICS:
        ranks: Counter[int | None] = Counter()
        for it in Reader(cluster, topic).to_end():
            ranks[it.partition()] += 1
            place = topic, it.partition(), ranks[it.partition()]
            found.append((place, it.key(), it.value(), str(it.headers()), it.timestamp()))
    return found


def own_configs(cluster: Cluster) -> set[tuple[str, str, str]]:
    resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in TOPICS]
    return {
        (resource.name, entry.name, entry.value)
        for resource, answer in cluster.admin.describe_configs(resources).items()
        if not answer.exception()
        for entry in answer.result().values()
        if entry.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value
    }


def committed(cluster: Cluster, group: str) -> dict[int, int]:
    answer = cluster.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group]
    return {} if answer.exception() else {it.partition: it.offset for it in answer.result().topic_partitions}


def move(example: Example, applications: Applications, source: Cluster, target: Cluster) -> None:
    applications.write(source)
    for group in GROUPS:
        applications.read(source, group)
    mirror = start_mirror(example, source, target)
    example.wait_for("the topics", lambda: own_configs(target) == own_configs(source) != set())
    # MirrorMaker pairs up only some offsets, and can't translate one that lies before its first pair.
    example.wait_for("audit's offsets", lambda: len(committed(target, "audit")) == PARTITIONS)
    example.say(f"MirrorMaker has made the topics on {target.name}. Work goes on at {source.name}.")
    new_value = str(len(applications.sent) * 3_600_000)
    change = ConfigEntry("segment.ms", new_value, incremental_operation=AlterConfigOpType.SET)
    orders = ConfigResource(ResourceType.TOPIC, "orders", incremental_configs=[change])
    source.admin.incremental_alter_configs([orders])[orders].result()
    applications.write(source)
    applications.read(source, "billing")

    example.say("Cut-over: the producer and the consumers have stopped.")
    originals = contents(source)
    copies = [Reader(target, topic) for topic in TOPICS]
    example.wait_for("the records", lambda: sum(len(it.poll()) for it in copies) >= len(originals))
    ends = target.end_offsets("orders")
    example.wait_for("billing's offsets", lambda: committed(target, "billing") == ends)
    changed = ("orders", change.name, change.value)
    example.wait_for("the changed config", lambda: changed in own_configs(target))
    mirror.stop()
    example.check_same(f"the records on {target.name}", contents(target), originals)
    example.check_same(f"the configs on {target.name}", own_configs(target), own_configs(source))
    for cluster in (source, target):
        example.say(f"billing's offsets on {cluster.name}: {sorted(committed(cluster, 'billing').items())}")

    read_before, seen_before = len(applications.seen["audit"]), len(set(applications.seen["audit"]))
    applications.write(target)
    for group in GROUPS:
        applications.read(target, group)
    example.check_same("the orders that billing has read", applications.seen["billing"], applications.sent)
    example.check_same("audit's distinct orders", set(applications.seen["audit"]), applications.sent)
    repeats = len(applications.seen["audit"]) - read_before - (len(applications.sent) - seen_before)
    if repeats >= seen_before:
        raise Failure(f"audit started over on {target.name}")
    example.say(f"Both groups went on at {target.name}. audit, which was behind, read {repeats} again.")


def main(example: Example) -> None:
    millrace, kafka, applications = Millrace(example), start_kafka(example), Applications()
    for topic, configs in TOPICS.items():
        kafka.create_topic(topic, configs)
    move(example, applications, kafka, millrace)

    example.say("The way back. Deleting Kafka's outdated groups and topics, so that nothing arrives twice.")
    for deletion in kafka.admin.delete_consumer_groups(list(GROUPS)).values():
        deletion.result()
    for deletion in kafka.admin.delete_topics(list(TOPICS)).values():
        deletion.result()
    move(example, applications, millrace, kafka)


if __name__ == "__main__":
    run("migration", main)
