"""Compares the segment files of a partition's replicas."""

import hashlib

from kafka.record import MemoryRecords


def _digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def _contents(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.glob("*.log")))


def _all_bytes(folder):
    data = _contents(folder)
    return f"{len(data)} bytes, SHA-256 {_digest(data)}"


def _newest_of_each_key(folder):
    batches = MemoryRecords(_contents(folder))
    newest = {record.key: (record.offset, record.value) for batch in batches for record in batch}
    return f"{len(newest)} keys, SHA-256 {_digest(repr(sorted(newest.items())).encode())}"


def difference(folders, is_compacted=False):
    """None if they agree. Each replica rolls its segments, and compacts, when it likes."""
    summarize = _newest_of_each_key if is_compacted else _all_bytes
    try:
        summaries = {str(folder): summarize(folder) if folder.is_dir() else "missing" for folder in folders}
    except FileNotFoundError as error:
        return f"{error.filename} went while it was read"
    distinct = set(summaries.values())
    return None if len(distinct) == 1 and "missing" not in distinct else f"replicas differ: {summaries}"
