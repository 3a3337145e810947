"""Fixtures: scratch folders that any user can reach, and programs that end with their test."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "host")

from harness.paths import LOADGEN, MILLRACE  # noqa: E402
from host import Host  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--cargo", choices=["dev", "release"], help="test cargo install too, with this profile")


@contextmanager
def scratch_folder():
    """pytest's own are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="millrace-install-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def shared():
    with scratch_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def programs(shared):
    """A folder with the programs under test, outside the checkout."""
    (shared / "bin").mkdir()
    for program in (MILLRACE, LOADGEN):
        shutil.copy(program, shared / "bin")
    return shared / "bin"


@pytest.fixture
def host():
    with scratch_folder() as folder:
        host = Host(folder)
        yield host
        for process in host.processes:
            process.kill()
            print(process.report())
