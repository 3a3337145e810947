"""The examples of examples/ecosystem. Each checks its own result."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from harness.paths import ROOT
from harness.process import Process

pytestmark = pytest.mark.millrace_only

RUN = ROOT / "examples/ecosystem/run"
# It includes the first download. An example gives up by itself sooner.
LONGEST_S = 1200
SLOW = [pytest.param(name, marks=pytest.mark.full) for name in ("connect", "flink", "migration")]
# Two runs of one example would share the folder of their logs.
ONE_AT_A_TIME = pytest.mark.xdist_group("ksqldb-calls")


def left_behind(folder):
    """Files in the folder, and processes that work in it."""
    found = list(folder.iterdir())
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            if link.readlink().is_relative_to(folder):
                found.append(link)
    return found


@pytest.mark.parametrize("name", ["streams", pytest.param("ksqldb-calls", marks=ONE_AT_A_TIME), *SLOW])
def test_an_example_passes_and_cleans_up(name, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([RUN, name], env=environment, capture_output=True, text=True, timeout=LONGEST_S)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Checked " in done.stdout
    assert not left_behind(tmp_path)


@ONE_AT_A_TIME
def test_ctrl_c_leaves_nothing_behind(tmp_path, keep):
    example = keep(Process("env", f"TMPDIR={tmp_path}", RUN, "ksqldb-calls"))
    example.wait_for_lines(1)
    assert len(left_behind(tmp_path)) >= 6, "a folder, the cluster command and four nodes"
    example.child.send_signal(signal.SIGINT)
    assert example.wait() == 128 + signal.SIGINT
    assert not left_behind(tmp_path)
