"""The system call filters of the systemd unit and of the container, as commands that start a program."""

import ctypes
import functools
import json
import re
import sys
from pathlib import Path

from harness.paths import ROOT
from harness.process import run

UNIT = ROOT / "packaging/systemd/millrace.service"
CONTAINER_PROFILE = ROOT / "packaging/docker/seccomp.json"
FAMILIES = {"AF_UNIX": 1, "AF_INET": 2, "AF_INET6": 10, "AF_NETLINK": 16}


@functools.cache
def expand(name):
    """The calls of one of systemd's groups."""
    if not name.startswith("@"):
        return {name}
    lines = run("systemd-analyze", "syscall-filter", name).stdout.splitlines()[1:]
    return set().union(*(expand(line.strip()) for line in lines if line.strip() and "#" not in line))


def unit_profile():
    text, calls = UNIT.read_text(), set()
    for line in re.findall(r"^SystemCallFilter=(.*)", text, re.M):
        named = set().union(*map(expand, line.lstrip("~").split()))
        calls = calls - named if line.startswith("~") else calls | named
    # As systemd does, this skips the calls that libseccomp has not heard of.
    resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
    rules = [
        {"names": sorted(name for name in calls - {"socket", "socketcall"} if resolve(name.encode()) != -1)}
    ]
    for family in re.search(r"^RestrictAddressFamilies=(.*)", text, re.M)[1].split():
        rules.append(
            {"names": ["socket"], "args": [{"index": 0, "op": "SCMP_CMP_EQ", "value": FAMILIES[family]}]}
        )
    return {"syscalls": [rule | {"action": "SCMP_ACT_ALLOW"} for rule in rules]}


PROFILES = {"systemd": unit_profile, "container": lambda: json.loads(CONTAINER_PROFILE.read_text())}


def confining(profile, folder):
    path = folder / "profile.json"
    path.write_text(json.dumps(profile))
    return [sys.executable, Path(__file__).with_name("confine.py"), path]
