"""Prints the licences and notices of the libraries that are linked into millrace and loadgen."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

PROGRAMS = ("millrace", "loadgen")
NOTICE_NAME = re.compile(r"(licen[cs]e|copying|copyright|notice|unlicense)([-._].*)?", re.IGNORECASE)
SOURCE_SUFFIXES = {".c", ".h", ".py", ".rs"}

Package = dict[str, Any]


def linked_libraries() -> list[Package]:
    command = ["cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]
    metadata = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))
    packages = {package["id"]: package for package in metadata["packages"]}
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    unvisited = [each for each in metadata["workspace_members"] if packages[each]["name"] in PROGRAMS]
    reached = set(unvisited)
    while unvisited:
        for edge in edges[unvisited.pop()]:
            if edge["pkg"] not in reached and any(kind["kind"] is None for kind in edge["dep_kinds"]):
                reached.add(edge["pkg"])
                unvisited.append(edge["pkg"])
    libraries = (packages[each] for each in reached if packages[each]["source"])
    return sorted(libraries, key=lambda package: (package["name"], package["version"]))


def notices(package: Package) -> set[str]:
    """With those of the C sources that it bundles."""
    paths = Path(package["manifest_path"]).parent.rglob("*")
    named = (
        path for path in paths if NOTICE_NAME.fullmatch(path.name) and path.suffix not in SOURCE_SUFFIXES
    )
    return {path.read_text("utf-8", "replace").strip() for path in named if path.is_file()}


def main() -> None:
    users = defaultdict(list)
    lines = ["Millrace's programs are linked with Rust's standard library (MIT OR Apache-2.0), and with:", ""]
    for package in linked_libraries():
        name, texts = f"{package['name']} {package['version']}", notices(package)
        if not texts and not package["license"]:
            sys.exit(f"{name} states no licence")
        lines.append(f"{name}: {package['license'] or 'see below'} <{package['repository'] or 'no address'}>")
        for text in sorted(texts):
            users[text].append(name)
    for text, names in users.items():
        lines += ["", "=" * 79, *names, "=" * 79, "", text]
    sys.stdout.buffer.write("\n".join([*lines, ""]).encode())


if __name__ == "__main__":
    main()
