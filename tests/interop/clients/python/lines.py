"""The arguments and JSON lines of ../README.md, for the Python clients."""

import json
import sys
import threading


def run(produce, consume, transact):
    mode, address, topic, *settings = sys.argv[1:]
    settings = {"bootstrap.servers": address} | dict(pair.split("=", 1) for pair in settings)
    if mode == "produce":
        produce(topic, settings, map(parse_record, sys.stdin))
    elif mode == "transact":
        lines = map(bytes.split, sys.stdin.buffer)
        transact(topic, settings, ((end == b"commit", values) for end, *values in lines))
    else:
        reader = threading.Thread(target=sys.stdin.read, daemon=True)
        reader.start()
        consume(topic, {"auto.offset.reset": "earliest"} | settings, reader.is_alive)


def parse_record(line):
    record = json.loads(line)
    headers = [(name, from_hex(value)) for name, value in record["headers"]]
    return from_hex(record["key"]), from_hex(record["value"]), headers, record["timestamp"]


def emit(event, **fields):
    sys.stdout.write(json.dumps({"event": event, **fields}) + "\n")
    sys.stdout.flush()


def emit_record(partition, offset, timestamp, key, value, headers):
    emit(
        "record",
        partition=partition,
        offset=offset,
        timestamp=timestamp,
        key=to_hex(key),
        value=to_hex(value),
        headers=[(name, to_hex(value)) for name, value in headers or []],
    )


def emit_partitions(event, partitions):
    emit(event, partitions=[each.partition for each in partitions])


def from_hex(text):
    return None if text is None else bytes.fromhex(text)


def to_hex(data):
    return None if data is None else data.hex()
