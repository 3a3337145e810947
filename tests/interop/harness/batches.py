"""Record batches, built and read by kafka-python, with access to single header fields."""

import struct
import time

from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.util import calc_crc32c

from harness.codec import Struct

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
# Recent, or retention would delete the records; fixed, so that both brokers get the same bytes.
NOW_MS = int(time.time() * 1000)
HEADER_BYTES = 61
LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x08, 0x10, 0x20
HEADER_FIELDS = {
    "base_offset": (0, ">q"),
    "length": (8, ">i"),
    "leader_epoch": (12, ">i"),
    "magic": (16, ">b"),
    "crc": (17, ">I"),
    "attributes": (21, ">h"),
    "last_offset_delta": (23, ">i"),
    "max_timestamp": (35, ">q"),
    "producer_id": (43, ">q"),
    "producer_epoch": (51, ">h"),
    "base_sequence": (53, ">i"),
    "count": (57, ">i"),
}


def record(value=b"value", key=None, headers=(), timestamp=NOW_MS, offset=None):
    return Struct(value=value, key=key, headers=list(headers), timestamp=timestamp, offset=offset)


def batch(*records, codec="none", **header):
    """A batch of records or plain values. `header` overwrites fields, even with wrong values."""
    builder = DefaultRecordBatchBuilder(2, CODECS.index(codec), False, -1, -1, -1, 2**30)
    for index, item in enumerate(records or [record()]):
        each = record(item) if isinstance(item, bytes) else item
        offset = index if each.offset is None else each.offset
        builder.append(offset, each.timestamp, each.key, each.value, each.headers)
    built = builder.build()
    assert built[22] & 7 == CODECS.index(codec), "kafka-python compresses only what shrinks"
    return patched(built, **header)


def patched(original, body=None, **header):
    """The batch with another body or other header fields; length and CRC follow unless given."""
    data = bytearray(original if body is None else original[:HEADER_BYTES] + body)

    def put(name, value):
        position, layout = HEADER_FIELDS[name]
        struct.pack_into(layout, data, position, value)

    for name, value in ({"length": len(data) - 12} | header).items():
        put(name, value)
    put("crc", header.get("crc", calc_crc32c(bytes(data[21:]))))
    return bytes(data)


def read_batches(data):
    """The whole batches in a fetched range, which may end with a part of one."""
    batches = []
    while len(data) >= 12 and len(data) >= (size := 12 + struct.unpack_from(">i", data, 8)[0]):
        raw, data = data[:size], data[size:]
        header = Struct(
            (name, struct.unpack_from(layout, raw, position)[0])
            for name, (position, layout) in HEADER_FIELDS.items()
        )
        parsed = MemoryRecords(raw).next_batch()
        assert parsed.validate_crc(), header
        records = [record(r.value, r.key, r.headers, r.timestamp, r.offset) for r in parsed]
        batches.append(Struct(header, codec=CODECS[header.attributes & 7], records=records))
    return batches
