"""Inflicts the faults of a plan."""

import os
import shutil

from chaos.cluster import BROKER_PORT, CONTROLLER_PORT
from chaos.network import CLIENTS, connections, packets
from chaos.plan import NETWORK_FAULTS, POWER_CUT


def inflict(fault, cluster, random):
    """Returns the function that heals it."""
    node = cluster.nodes[fault.node]
    if fault.kind in NETWORK_FAULTS:
        return cluster.network.drop(_rules(fault, cluster.layout))
    if fault.kind == POWER_CUT:
        for each in cluster.nodes.values():
            each.kill()
        return cluster.start
    if fault.kind == "pause":
        node.pause()
        return node.resume
    if fault.kind == "terminate":
        node.terminate()
        return node.start
    node.kill()
    if fault.kind == "wipe":
        shutil.rmtree(node.folder)
    elif fault.kind == "delete folders":
        for folder in _some_partitions(node, random):
            shutil.rmtree(folder)
    elif fault.kind == "cut tails":
        for folder in _some_partitions(node, random):
            lost_bytes = random.choice([1, 100, 5000, 100_000])
            for segment in sorted(folder.glob("*.log"))[-1:]:
                os.truncate(segment, max(0, segment.stat().st_size - lost_bytes))
    return node.start


def _some_partitions(node, random):
    folders = sorted(path for path in node.folder.glob("*-[0-9]") if not path.name.startswith("__cluster"))
    return random.sample(folders, (len(folders) + 1) // 2)


def _rules(fault, layout):
    node, both_ports = fault.node, (BROKER_PORT, CONTROLLER_PORT)
    peers = [peer for peer in layout.nodes if peer != node]

    def cut(hosts):
        return [packets(node, host) + packets(host, node) for host in hosts]

    def cut_port(port):
        return [connections(node, peer, port) + connections(peer, node, port) for peer in peers]

    groups = {
        "isolate": cut([*peers, CLIENTS]),
        "cut from peers": cut(peers),
        "cut one link": cut([fault.peer]),
        "cut from controllers": cut_port(CONTROLLER_PORT),
        "cut from replicas": cut_port(BROKER_PORT),
        "drop incoming": [packets(peer, node) for peer in peers],
        # Its clients' records still arrive for a while, and the answers don't.
        "drop outgoing": [packets(node, host) for host in [*peers, CLIENTS]],
        "block dialing": [connections(node, peer, port) for peer in peers for port in both_ports],
        "block being dialed": [connections(peer, node, port) for peer in peers for port in both_ports],
    }
    return [rule for group in groups[fault.kind] for rule in group]
