"""Three brokers that stop and start, as seen through Kafka's tools and through ours."""

import re

import pytest

from harness.process import wait_for
from harness.tools import Tools, table

both_makers = pytest.mark.parametrize("maker", ["kafka", "millrace"])


def described(tools, topic):
    """The leader, the replicas and the sorted in-sync replicas of each partition, as printed."""
    text = tools.run(f"topics --describe --topic {topic}")
    rows = re.findall(r"Leader: (\w+)\tReplicas: ([\d,]+)\tIsr: ([\d,]*)", text)
    return [(leader, replicas.split(","), sorted(re.findall(r"\d", isr))) for leader, replicas, isr in rows]


def produce(tools, topic, label):
    """These keys reach every partition of five, and of seven."""
    values = [f"{label}-{number}" for number in range(40)]
    flags = "--reader-property parse.key=true --reader-property key.separator=:"
    tools.run(
        f"produce --topic {topic} {flags}", [f"{number}:{value}" for number, value in enumerate(values)]
    )
    return values


def consume(tools, topic, count, flags=""):
    return sorted(tools.lines(f"consume --topic {topic} --from-beginning --max-messages {count} {flags}"))


@both_makers
def test_without_replicas_a_stopped_brokers_partitions_wait_for_it_and_the_others_go_on(new_cluster, maker):
    cluster = new_cluster()
    tools = Tools(maker, cluster)
    listing = tools.lines("cluster list-endpoints" if maker == "kafka" else "brokers --list")[1:]
    rows = [re.split(r"[\s:]+", line.strip())[:3] for line in listing]
    assert sorted(rows) == [[str(n), each.host, str(each.port)] for n, each in enumerate(cluster.brokers)]
    if maker == "millrace":
        shown = table(tools.run("brokers --describe 1"))[0]
        assert (shown["PORT"], shown["STATE"]) == (str(cluster.brokers[1].port), "up")

    tools.run("topics --create --topic cars --partitions 5 --replication-factor 1")
    homes = [str(partition.leader_id) for partition in cluster.await_in_sync("cars")]
    assert sorted(homes.count(broker) for broker in "012") == [1, 2, 2]
    values = produce(tools, "cars", "before")

    cluster.brokers[1].stop()
    cluster.await_partitions("cars", lambda it: it.leader_id != 1, "broker 1 to lead nothing")
    assert [leader for leader, *_ in described(tools, "cars")] == [it.replace("1", "none") for it in homes]
    # Records without a key go to partitions that have a leader.
    tools.run("produce --topic cars", ["meanwhile"])
    stored = b"".join(cluster.stored_bytes(n, "cars", index) for n in (0, 2) for index in range(5))
    reachable = [value for value in values if f"{value}\0".encode() in stored] + ["meanwhile"]
    assert 1 < len(reachable) < len(values)
    assert consume(tools, "cars", len(reachable)) == sorted(reachable)

    cluster.brokers[1].start()
    cluster.await_in_sync("cars")
    assert described(tools, "cars") == [(home, [home], [home]) for home in homes]
    assert consume(tools, "cars", len(values) + 1) == sorted([*values, "meanwhile"])


@both_makers
def test_with_three_replicas_the_last_broker_serves_and_the_others_catch_up(new_cluster, maker):
    cluster = new_cluster()
    tools = Tools(maker, cluster)

    def replicas_agree():
        copies = [{cluster.stored_bytes(n, "months", index) for n in range(3)} for index in range(7)]
        return all(len(distinct) == 1 and b"" not in distinct for distinct in copies)

    tools.run("topics --create --topic months --partitions 7 --replication-factor 3")
    cluster.await_in_sync("months")
    values = produce(tools, "months", "three")
    wait_for(replicas_agree, "every broker to hold every record")

    cluster.brokers[1].stop()
    cluster.await_partitions("months", lambda it: 1 not in it.isr_nodes, "broker 1 to be out of sync")
    rows = described(tools, "months")
    assert {leader for leader, *_ in rows} == {"0", "2"}
    assert [isr for *_, isr in rows] == [["0", "2"]] * 7
    assert consume(tools, "months", len(values), "--group early") == sorted(values)

    cluster.brokers[0].stop()
    assert [(leader, isr) for leader, _, isr in described(tools, "months")] == [("2", ["2"])] * 7
    later = produce(tools, "months", "one")
    assert consume(tools, "months", len(later), "--group early") == sorted(later)
    assert consume(tools, "months", len(values + later), "--group late") == sorted(values + later)

    cluster.brokers[0].start()
    cluster.brokers[1].start()
    cluster.await_in_sync("months")
    cluster.await_partitions("months", lambda it: it.leader_id == it.replica_nodes[0], "preferred leaders")
    rows = described(tools, "months")
    assert [(leader, isr) for leader, _, isr in rows] == [(it[0], ["0", "1", "2"]) for _, it, _ in rows]
    assert {leader for leader, *_ in rows} == {"0", "1", "2"}
    wait_for(replicas_agree, "the returned brokers to hold every record")
