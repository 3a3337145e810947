"""Two brokers of each kind: elections, reassignments, and what a broker that is down changes."""

import os
from contextlib import ExitStack, closing
from unittest import mock

import pytest

from harness import errors
from harness.batches import batch
from harness.brokers import Kafka, Millrace, free_ports
from harness.compare import Pair, on_both
from harness.peer import LATEST, Peer, named_values

pytestmark = [pytest.mark.millrace_only, pytest.mark.xdist_group("two-brokers")]

PREFERRED, UNCLEAN = 0, 1


def start_two(kind, stack, folders):
    """Node 1 is the controller too. Returns both."""
    *ports, controller = free_ports(3)
    nodes = []
    for node_id, port in enumerate(ports, 1):
        listeners = [f"PLAINTEXT://127.0.0.1:{port}", f"CONTROLLER://127.0.0.1:{controller}"]
        settings = {
            "node.id": node_id,
            "process.roles": "broker,controller" if node_id == 1 else "broker",
            "listeners": ",".join(listeners if node_id == 1 else listeners[:1]),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "broker.session.timeout.ms": 120_000,
            "auto.leader.rebalance.enable": "false",
        }
        node = kind(folders.mktemp("data"), settings)
        node.port, node._controller_port = port, controller
        stack.callback(lambda node=node: node.process and node.process.kill())
        with mock.patch.dict(os.environ, KAFKA_CLUSTER_ID="dHdvLWJyb2tlcnMtdGVzdA"):
            node.start()
        nodes.append(node)
    return nodes


@pytest.fixture
def peer(messages, tmp_path_factory):
    with ExitStack() as stack:
        sides = []
        for kind in (Kafka, Millrace):
            first, second = start_two(kind, stack, tmp_path_factory)
            sides.append(stack.enter_context(closing(Peer(first, messages, "t"))))
            sides[-1].second = second
        yield Pair(*sides)


def place(peer, replicas, configs=None):
    name = peer.new_name()
    new = {"name": name, "num_partitions": -1, "replication_factor": -1}
    new["assignments"] = [{"partition_index": 0, "broker_ids": replicas}]
    topics = [new | {"configs": named_values(configs or {})}]
    peer.wait_for(lambda: not peer.call("CreateTopics", topics=topics).topics[0].error_code, name)
    topic = peer.wait_for(lambda: (it := peer.metadata(name)).partitions and it, name)
    topic["id"] = topic.topic_id
    return topic


def await_state(peer, topic, leader, isr):
    def has_it():
        [partition] = peer.metadata(topic.name).partitions
        return (partition.leader_id, sorted(partition.isr_nodes)) == (leader, isr)

    peer.wait_for(has_it, f"the leader {leader} and the ISR {isr}")


def elect(peer, topic, kind=PREFERRED, partition=0, version=None):
    wanted = [{"topic": topic.name, "partitions": [partition]}]
    answer = peer.call("ElectLeaders", version, election_type=kind, topic_partitions=wanted)
    return answer.replica_election_results[0].partition_result[0].error_code


def reassign(peer, topic, replicas, version=None):
    topics = [{"name": topic.name, "partitions": [{"partition_index": 0, "replicas": replicas}]}]
    answer = peer.call("AlterPartitionReassignments", version, topics=topics)
    return answer.responses[0].partitions[0].error_code


def moves(peer):
    listed = peer.call("ListPartitionReassignments", topics=None).topics
    return [(p.replicas, p.adding_replicas, p.removing_replicas) for t in listed for p in t.partitions]


def check_a_follower_and_elections(peer):
    topic = place(peer, [2, 1])
    with peer.unnoted():
        refused = errors.NOT_LEADER_OR_FOLLOWER
        peer.wait_for(lambda: peer.fetch(topic).error_code == errors.NONE, "the follower")
        assert peer.produce(topic, batch(b"a")).error_code == refused
    # Later versions would carry a leader hint from Kafka.
    assert peer.produce(topic, batch(b"a"), version=9).error_code == refused
    assert peer.list_offset(topic, LATEST).error_code == refused
    assert peer.fetch(topic, version=10).error_code == refused

    for version in peer.versions["ElectLeaders"]:
        assert elect(peer, topic, version=version) == errors.ELECTION_NOT_NEEDED
    assert elect(peer, topic, UNCLEAN) == errors.ELECTION_NOT_NEEDED
    assert elect(peer, topic, partition=5) == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert elect(peer, peer.missing_topic()) == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert reassign(peer, topic, [1, 2]) == errors.NONE
    assert elect(peer, topic) == errors.NONE
    await_state(peer, topic, 1, [1, 2])


def check_refused_moves(peer, topic):
    for version in peer.versions["AlterPartitionReassignments"]:
        for replicas in ([], [1, 1], [7]):
            assert reassign(peer, topic, replicas, version) == errors.INVALID_REPLICA_ASSIGNMENT
        assert reassign(peer, topic, None, version) == errors.NO_REASSIGNMENT_IN_PROGRESS
    assert reassign(peer, peer.missing_topic(), [1]) == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert peer.call("UnregisterBroker", broker_id=7).error_code == errors.BROKER_ID_NOT_REGISTERED


@on_both
def test_leaders_and_replicas_before_and_after_a_broker_stops(peer):
    """One test, since each cluster of Kafka's takes long to start."""
    check_a_follower_and_elections(peer)
    here, there = place(peer, [1]), place(peer, [2])
    strict, handed_over = place(peer, [1, 2], {"min.insync.replicas": "2"}), place(peer, [2, 1])
    check_refused_moves(peer, here)
    peer.wait_for(lambda: not peer.list_offset(strict, LATEST).error_code, "the leader")
    assert peer.produce(strict, batch(b"a")).error_code == errors.NONE

    peer.second.process.stop()
    await_state(peer, strict, 1, [1])
    await_state(peer, there, -1, [])
    with peer.unnoted():
        assert peer.metadata(there.name).partitions[0].error_code == errors.LEADER_NOT_AVAILABLE
    assert peer.produce(strict, batch(b"b")).error_code == errors.NOT_ENOUGH_REPLICAS
    assert peer.produce(strict, batch(b"c"), acks=1).base_offset == 1
    assert peer.list_offset(strict, LATEST).offset == 1
    assert elect(peer, handed_over) == errors.PREFERRED_LEADER_NOT_AVAILABLE
    assert elect(peer, there, UNCLEAN) == errors.ELIGIBLE_LEADERS_NOT_AVAILABLE

    assert reassign(peer, here, [2]) == errors.NONE
    assert moves(peer) == [([2, 1], [2], [1])]
    assert reassign(peer, here, None) == errors.NONE
    assert moves(peer) == []
    assert peer.call("UnregisterBroker", broker_id=2).error_code == errors.NONE
