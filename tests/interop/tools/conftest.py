import pytest

from harness.tools import Tools

ON_KAFKA = pytest.mark.xdist_group("kafka")


@pytest.fixture(
    params=[
        pytest.param(("kafka", "broker"), id="kafka_tools"),
        pytest.param(("millrace", "broker"), id="our_tools"),
        pytest.param(("millrace", "kafka"), id="our_tools_on_kafka", marks=ON_KAFKA),
    ]
)
def tools(request):
    maker, broker = request.param
    return Tools(maker, request.getfixturevalue(broker))


@pytest.fixture
def peer(tools, connect):
    return connect(tools.broker)
