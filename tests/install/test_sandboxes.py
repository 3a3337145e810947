"""The broker makes no system call that the systemd unit or the container's profile would refuse."""

import re
import signal
from urllib.request import urlopen

import pytest

from harness.paths import ROOT
from harness.process import run, wait_for
from host import FREE_PORTS
from sandboxes import PROFILES, UNIT, confining

SETTINGS = {"systemd": "packaging/server.properties", "container": "packaging/docker/server.properties"}


@pytest.mark.parametrize("sandbox", PROFILES)
def test_the_broker_works_under_the_filter(host, programs, sandbox):
    host.bin, host.filter = programs, confining(PROFILES[sandbox](), host.root)
    settings = host.adopt_settings(ROOT / SETTINGS[sandbox])
    assert host.run("millrace", "doctor", settings, *FREE_PORTS, check=False).returncode in (0, 3)
    brisk = ["log.cleaner.backoff.ms=50", "log.retention.check.interval.ms=50"]
    broker, address = host.serve(settings, "advertised.listeners=PLAINTEXT://localhost:0", *brisk)
    at = ["--bootstrap-server", address]
    topics = {
        "journaled": ["flush.messages=1"],
        "compacted": ["cleanup.policy=compact", "max.compaction.lag.ms=1"],
        "expiring": ["retention.ms=1"],
    }
    for topic, configs in topics.items():
        flags = [word for config in configs for word in ("--config", config)]
        host.run("millrace", "topics", *at, "--create", "--topic", topic, *flags)
        keyed = ["--property", "parse.key=true", "--sync"]
        host.run("millrace", "produce", *at, "--topic", topic, *keyed, stdin="k\told\nk\tnew\n")
    consume = ["millrace", "consume", *at, "--from-beginning", "--topic"]
    wait_for(lambda: host.run(*consume, "compacted", "--max-messages", 1).stdout == "new\n", "compaction")
    earliest = ["millrace", "offsets", *at, "--topic", "expiring", "--time", "earliest"]
    wait_for(lambda: host.run(*earliest).stdout == "expiring:0:2\n", "retention")
    host.run("loadgen", *at, "--num-records", 500, "--throughput", -1, "--transactional-id", "t")
    assert len(host.run(*consume, "perf", "--max-messages", 500, "--json").stdout.splitlines()) == 500
    host.run("millrace", "topics", *at, "--delete", "--topic", "perf")
    http = broker.wait_for_log("HTTP is at ").split("HTTP is at ")[1]
    with urlopen(f"{http}/metrics") as page:
        assert b"\nmillrace_" in page.read()
    broker.kill()

    broker, address = host.serve(settings, "advertised.listeners=")
    consume[3] = address
    assert host.run(*consume, "journaled", "--max-messages", 2).stdout == "old\nnew\n"
    assert broker.stop() == 0, broker.report()


@pytest.mark.parametrize("sandbox", PROFILES)
def test_the_filter_stops_what_it_does_not_list(host, programs, sandbox):
    profile = PROFILES[sandbox]()
    host.bin, host.filter = programs, confining(profile, host.root)
    assert host.run("/usr/sbin/chroot", "/", "true", check=False).returncode == -signal.SIGSYS
    for rule in profile["syscalls"]:
        rule["names"] = [name for name in rule["names"] if name != "io_uring_setup"]
    host.filter = confining(profile, host.root)
    assert host.run("millrace", "doctor", *FREE_PORTS, check=False).returncode == -signal.SIGSYS


def test_systemd_rates_the_unit_as_well_confined():
    # In tenths, on a scale from 0 to 10.
    run("systemd-analyze", "security", "--offline=true", "--threshold=15", UNIT)


def test_the_dockerfile_has_the_projects_rust_and_names_files_that_exist():
    text = (ROOT / "Dockerfile").read_text()
    version = re.search(r"FROM rust:([0-9.]+)", text)[1]
    assert f'rust-version = "{version}"' in (ROOT / "Cargo.toml").read_text()
    paths = re.findall(r"\b(?:packaging|scripts)/[\w./]+", text)
    assert len(paths) == 3
    assert [path for path in paths if not (ROOT / path).exists()] == []
