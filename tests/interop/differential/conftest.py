import pytest

from harness import acls
from harness.brokers import running
from harness.compare import Pair


@pytest.fixture
def peer(kafka, broker, connect):
    """`on_both` hands the test one side at a time."""
    return Pair(connect(kafka), connect(broker))


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """Kafka and Millrace, enforcing ACLs. Its tests share an xdist group, so that Kafka starts once."""
    with (
        running(acls.GuardedKafka, tmp_path_factory) as kafka,
        running(acls.GuardedMillrace, tmp_path_factory) as millrace,
    ):
        yield kafka, millrace
