import pytest

from harness.compare import Pair


@pytest.fixture
def peer(kafka, broker, connect):
    """`on_both` hands the test one side at a time."""
    return Pair(connect(kafka), connect(broker))
