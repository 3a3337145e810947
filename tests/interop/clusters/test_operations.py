"""Kafka's tools for operators: moving replicas and leaders, the quorum, and retiring a broker."""

import json
import re

from harness.process import wait_for
from harness.tools import Tools, table

THROTTLES = "replication.throttled"


def test_a_throttled_reassignment_moves_a_partition_once_the_throttle_allows(
    new_cluster, create_topic, tmp_path
):
    # A fetch is paid for at the rate of its time, so a large one would outlast the low rate.
    cluster = new_cluster(settings={"replica.fetch.max.bytes": 10_000})
    kafka, ours = Tools("kafka", cluster), Tools("millrace", cluster)
    create_topic(cluster, "moved", "--replica-assignment 0")
    values = [str(number).ljust(20_000, ".") for number in range(200)]
    ours.run("produce --topic moved", values)
    stored = cluster.stored_bytes(0, "moved", 0)
    plan = tmp_path / "plan.json"
    plan.write_text(
        json.dumps({"version": 1, "partitions": [{"topic": "moved", "partition": 0, "replicas": [2, 1]}]})
    )
    reassign = f"reassign-partitions --reassignment-json-file {plan}"

    assert "Successfully started" in kafka.run(f"{reassign} --execute --throttle 10000")
    assert THROTTLES in ours.run("configs --describe --topic moved")
    assert "moved-0: replicas: 2,1,0. adding: 2,1. removing: 0." in kafka.run("reassign-partitions --list")
    assert len(cluster.stored_bytes(2, "moved", 0)) < len(stored)

    kafka.run(f"{reassign} --execute --additional --throttle 100000000")
    cluster.await_partitions("moved", lambda it: (it.leader_id, it.replica_nodes) == (2, [2, 1]), "the move")
    assert "Reassignment of partition moved-0 is completed." in kafka.run(f"{reassign} --verify")
    wait_for(lambda: THROTTLES not in ours.run("configs --describe --topic moved"), "the throttle to go")
    assert [cluster.stored_bytes(broker, "moved", 0) for broker in (1, 2)] == [stored, stored]
    wait_for(lambda: not (cluster.brokers[0].folder / "moved-0").exists(), "the old replica to go")
    assert ours.lines(f"consume --topic moved --from-beginning --max-messages {len(values)}") == values


def test_leader_election_brings_back_the_preferred_leader_or_takes_a_stale_one(new_cluster, create_topic):
    cluster = new_cluster(settings={"auto.leader.rebalance.enable": "false"})
    kafka, ours = Tools("kafka", cluster), Tools("millrace", cluster)
    create_topic(cluster, "led", "--replica-assignment 0:1")
    elect = "leader-election --topic led --partition 0 --election-type"

    cluster.brokers[0].stop()
    cluster.brokers[0].start()
    assert cluster.await_in_sync("led")[0].leader_id == 1
    assert "Successfully completed leader election (PREFERRED)" in kafka.run(f"{elect} preferred")
    cluster.await_partitions("led", lambda it: it.leader_id == 0, "the preferred leader")

    ours.run("produce --topic led", ["on both"])
    cluster.brokers[1].stop()
    ours.run("produce --topic led", ["on one"])
    cluster.brokers[0].stop()
    cluster.brokers[1].start()
    assert "Leader: none" in kafka.run("topics --describe --topic led")
    assert "Successfully completed leader election (UNCLEAN)" in kafka.run(f"{elect} unclean")
    cluster.brokers[0].start()
    cluster.await_in_sync("led")
    ours.run("produce --topic led", ["afterwards"])
    assert ours.lines("consume --topic led --from-beginning --max-messages 2") == ["on both", "afterwards"]
    assert cluster.stored_bytes(0, "led", 0) == cluster.stored_bytes(1, "led", 0)


def test_the_quorum_is_described(new_cluster):
    cluster = new_cluster(is_combined=True)
    kafka = Tools("kafka", cluster)
    status = dict(re.findall(r"(\w+):\s+(.*)", kafka.run("metadata-quorum describe --status")))
    assert sorted(voter["id"] for voter in json.loads(status["CurrentVoters"])) == [0, 1, 2]
    assert json.loads(status["CurrentObservers"]) == []

    cluster.brokers[int(status["LeaderId"])].stop()
    rows = table(kafka.run("metadata-quorum describe --replication"))
    assert sorted(row["Status"] for row in rows) == ["Follower", "Follower", "Leader"]
    assert next(row["Status"] for row in rows if row["NodeId"] == status["LeaderId"]) == "Follower"


def test_a_stopped_broker_is_listed_as_fenced_until_it_is_unregistered(new_cluster):
    cluster = new_cluster()
    kafka = Tools("kafka", cluster)

    def states():
        return {
            row["ID"]: row["STATE"]
            for row in table(kafka.run("cluster list-endpoints --include-fenced-brokers"))
        }

    cluster.brokers[1].stop()
    wait_for(lambda: states() == {"0": "unfenced", "1": "fenced", "2": "unfenced"}, "a fenced broker")
    assert "Broker 1 is no longer registered." in kafka.run("cluster unregister --id 1")
    wait_for(lambda: states() == {"0": "unfenced", "2": "unfenced"}, "the broker to be forgotten")
