"""The short forms of scripts/soak and scripts/scale."""

import sys

from harness.paths import ROOT
from harness.process import run


def module(name, *arguments):
    return run("env", f"PYTHONPATH={ROOT / 'tests/interop'}", sys.executable, "-m", name, *arguments).stdout


def test_a_short_soak_finds_no_leak():
    assert module("soak", "--minutes", 0.25).endswith("passed\n")


def test_the_scale_measurement_runs():
    table = module("soak.scale", "--partitions", 200, "--connections", 40, "--groups", 30, "--stop")
    assert "| Start after that |" in table
