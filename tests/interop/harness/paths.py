"""Where the programs under test and the built clients are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
CLIENT_SOURCES = ROOT / "tests/interop/clients"
BUILT = ROOT / "target/interop"
BINARIES = Path(os.environ.get("MILLRACE_BIN_DIR", ROOT / "target/debug"))
MILLRACE = BINARIES / "millrace"
LOADGEN = BINARIES / "loadgen"
KAFKA = ROOT / "scripts/kafka"


def java(class_name):
    return ["env", f"CLASSPATH={BUILT / 'classes'}", KAFKA, "run-class", class_name]
