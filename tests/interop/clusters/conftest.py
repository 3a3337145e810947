import shutil

import pytest

from harness.cluster import Cluster
from harness.tools import Tools


@pytest.fixture
def new_cluster(request, tmp_path):
    if request.config.getoption("--broker") == "kafka":
        pytest.skip("only Millrace runs as a cluster here")
    clusters = []

    def start(is_combined=False, settings=None):
        cluster = Cluster(tmp_path, is_combined, settings or {})
        clusters.append(cluster)
        cluster.start()
        return cluster

    yield start
    nodes = [node for cluster in clusters for node in cluster.nodes if node.is_running()]
    ended = [node.process.report() for node in nodes if node.process.child.poll() is not None]
    for node in nodes:
        node.process.kill()
        print(node.process.report())
    shutil.rmtree(tmp_path)
    assert not ended, ended


@pytest.fixture
def create_topic():
    def create(cluster, name, flags):
        Tools("millrace", cluster).run(f"topics --create --topic {name} {flags}")
        return cluster.await_in_sync(name)

    return create
