"""Runs a test on both brokers and compares every answer."""

import difflib
import functools
import json

from harness import errors
from harness.batches import CONTROL, LOG_APPEND_TIME, read_batches
from harness.peer import NO_ID

# Ids, addresses and times. Whether they are set at all is still compared.
PARTICULAR = {
    "cluster_id",
    "leader",
    "log_append_time_ms",
    "log_dir",
    "last_timestamp",
    "member_id",
    "port",
    "producer_id",
    "session_id",
    "topic_id",
    "total_bytes",
    "transaction_start_time_ms",
    "usable_bytes",
}
UNSET = [None, "", -1, NO_ID]
UNREAD = (errors.UNKNOWN_TOPIC_OR_PARTITION, errors.UNKNOWN_TOPIC_ID, errors.TOPIC_AUTHORIZATION_FAILED)
# Text for people: Millrace has its own words.
PROSE = {"error_message", "batch_index_error_message", "documentation"}


class Pair:
    def __init__(self, kafka, millrace):
        self.kafka, self.millrace = kafka, millrace
        # Kafka serves every version that Millrace does, so Millrace's are the common ones.
        kafka.versions = millrace.versions

    def each(self, ask):
        """Kafka's answer and ours."""
        return ask(self.kafka), ask(self.millrace)


def on_both(test):
    @functools.wraps(test)
    def compare(peer, **arguments):
        for name, side in (("Kafka", peer.kafka), ("the broker under test", peer.millrace)):
            try:
                test(side, **arguments)
            except Exception as error:
                error.add_note(f"This happened on {name}.")
                raise
        assert len(peer.kafka.answers) == len(peer.millrace.answers)
        pairs = zip(peer.kafka.answers, peer.millrace.answers, strict=True)
        differences = [line for pair in enumerate(pairs) for line in _differences(*pair)]
        if differences:
            raise AssertionError("\n".join(["- Kafka, + under test", *differences]))

    return compare


def _differences(index, answers):
    api, version, _ = answers[0]
    kafka, ours = (json.dumps(_masked(body), indent=1).splitlines() for _, _, body in answers)
    lines = list(difflib.unified_diff(kafka, ours, lineterm=""))[2:]
    return lines and [f"answer {index}, {api} v{version}:", *lines]


def _masked(value, field=None):
    if field in PROSE:
        return "masked"
    if field in PARTICULAR and value not in UNSET and (field, value) != ("session_id", 0):
        return "set"
    if field == "records" and isinstance(value, bytes):
        return [_masked_batch(batch) for batch in read_batches(value)]
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, dict):
        return {name: _masked(inner, name) for name, inner in _without_known_differences(value).items()}
    if isinstance(value, list):
        # Kafka answers many requests in the order of a hash table. Synonyms go by precedence.
        items = [_masked(item) for item in value]
        return items if field == "synonyms" else sorted(items, key=json.dumps)
    return value


def _without_known_differences(fields):
    """test_differences.py pins each of these."""
    hidden = set()
    if fields.get("error_code") in (errors.INVALID_RECORD, errors.INVALID_TIMESTAMP):
        hidden = {"log_start_offset"}
    elif fields.get("error_code") in UNREAD:
        hidden = {"aborted_transactions"}
    elif fields.get("name") == "min.insync.replicas":
        hidden = {"config_source", "synonyms"}
    return {name: value for name, value in fields.items() if name not in hidden}


def _masked_batch(batch):
    # The CRC was checked when reading. Compressors differ, and so do their lengths.
    hidden = {"crc", "length", "records"}
    if batch.attributes & (LOG_APPEND_TIME | CONTROL):
        hidden |= {"max_timestamp", "timestamp"}
    records = [repr({k: v for k, v in each.items() if k not in hidden}) for each in batch.records]
    return _masked({k: v for k, v in batch.items() if k not in hidden}) | {"records": records}
