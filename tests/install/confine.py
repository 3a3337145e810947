"""Runs a program under a container engine's seccomp profile: confine.py PROFILE UID PROGRAM [ARGUMENT]...

It uses libseccomp, as the engines and systemd do. Where the profile would refuse a call, the program is
killed, so that no refusal goes unnoticed.
"""

import ctypes
import errno
import json
import os
import sys
from pathlib import Path

ALLOW, KILL_PROCESS, ERRNO = 0x7FFF0000, 0x80000000, 0x00050000
OPERATORS = {"SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}
UNKNOWN_CALL = -1


class Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("second_value", ctypes.c_uint64),
    )


def confine(profile):
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(KILL_PROCESS)))

    def add(action, name, conditions=()):
        number = library.seccomp_syscall_resolve_name(name.encode())
        assert number != UNKNOWN_CALL, f"there is no system call named {name}"
        fields = [(it["index"], OPERATORS[it["op"]], it["value"], it.get("valueTwo", 0)) for it in conditions]
        array = (Comparison * len(fields))(*fields)
        assert (
            library.seccomp_rule_add_array(context, ctypes.c_uint32(action), number, len(fields), array) == 0
        )

    for rule in profile["syscalls"]:
        assert rule["action"] == "SCMP_ACT_ALLOW"
        for name in rule["names"]:
            add(ALLOW, name, rule.get("args", ()))
    # libc tries this call first, and does without it only after ENOSYS.
    if profile.get("defaultErrnoRet") == errno.ENOSYS:
        add(ERRNO | errno.ENOSYS, "clone3")
    assert library.seccomp_load(context) == 0


if __name__ == "__main__":
    _, path, uid, *command = sys.argv
    text = Path(path).read_text()
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(int(uid))
        os.setuid(int(uid))
    confine(json.loads(text))
    os.execv("/usr/bin/env", ["env", *command])
