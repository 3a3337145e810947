"""Fixtures. `broker` is the one under test, and `kafka` is the real Kafka that judges it."""

import uuid
from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("harness")

from harness.brokers import Kafka, Millrace, running  # noqa: E402
from harness.codec import Codec  # noqa: E402
from harness.peer import Peer  # noqa: E402

BROKERS = {"millrace": Millrace, "kafka": Kafka}


def pytest_addoption(parser):
    parser.addoption(
        "--broker",
        choices=BROKERS,
        default="millrace",
        help="the broker under test; kafka checks the tests themselves",
    )
    parser.addoption("--full", action="store_true", help="run the slow tests too")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--broker") == "kafka":
        items[:] = [item for item in items if not item.get_closest_marker("millrace_only")]
    for item in items:
        if item.get_closest_marker("full") and not config.getoption("--full"):
            item.add_marker(pytest.mark.skip(reason="slow: runs with --full"))
        # One worker runs all of these, so that Kafka starts once.
        if "kafka" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("kafka"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call":
        processes = getattr(item, "processes", [])
        if "broker" in item.funcargs:
            processes = [item.funcargs["broker"].process, *processes]
        report.sections += [("last output", process.report()) for process in processes]
    return report


@pytest.fixture(scope="session")
def messages():
    with closing(Codec()) as codec:
        yield codec


@pytest.fixture(scope="session")
def broker(request, tmp_path_factory):
    with running(BROKERS[request.config.getoption("--broker")], tmp_path_factory) as broker:
        yield broker


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with running(Kafka, tmp_path_factory) as broker:
        yield broker


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(messages, cleanup):
    """Makes a Peer of a broker. Those of one test hand out the same names."""
    prefix = f"t{uuid.uuid4().hex[:8]}"
    return lambda broker: cleanup.enter_context(closing(Peer(broker, messages, prefix)))


@pytest.fixture
def peer(broker, connect):
    return connect(broker)


@pytest.fixture
def own_broker(request, tmp_path_factory, cleanup):
    """Starts a broker for one test that needs other settings, an empty one, or a crash."""
    under_test = BROKERS[request.config.getoption("--broker")]

    def start(settings=None, kind=under_test):
        return cleanup.enter_context(running(kind, tmp_path_factory, settings))

    return start


@pytest.fixture
def keep(request, cleanup):
    """Ties a process to the test: it is killed at the end, and its output shown on failure."""
    request.node.processes = []

    def tie(process):
        request.node.processes.append(process)
        cleanup.callback(process.kill)
        return process

    return tie
