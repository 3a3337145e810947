"""What a client library writes is stored as sent, and the library reads it back."""

import pytest
from kafka.partitioner.default import murmur2

from harness.batches import CODECS, NOW_MS, batch, record
from harness.clients import COMMANDS, Consumer, Producer
from harness.codec import Struct

# Some libraries send a batch uncompressed unless it shrinks, and none may be left out by that.
PADDING = [("padding", b"compressible " * 40)]
RECORDS = [
    record(value, key, PADDING + headers, NOW_MS + index % 3)
    for index, (key, value, headers) in enumerate(
        [
            (b"key", b"value", []),
            (None, b"no key", []),
            (b"no value", None, []),
            (b"", b"", []),
            (bytes(range(256)), bytes(range(256)) * 400, []),
            (b"headers", b"value", [("twice", b"1"), ("twice", b"2"), ("ünï", b"\xff")]),
        ]
    )
]
# KafkaJS has other codecs only as plug-ins.
CODECS_OF = dict.fromkeys(COMMANDS, CODECS) | {"kafkajs": ["none", "gzip"]}


def numbered(records):
    return [Struct(each, offset=offset) for offset, each in enumerate(records)]


@pytest.mark.parametrize("library", COMMANDS)
def test_records_make_a_round_trip_in_every_codec(broker, peer, keep, library):
    topic, codecs = peer.create_topic(), CODECS_OF[library]
    for number, codec in enumerate(codecs):
        settings = {"compression.type": codec, "enable.idempotence": "true"}
        places = keep(Producer(library, broker, topic, settings)).deliver(RECORDS)
        first = number * len(RECORDS)
        assert [each.offset for each in places] == list(range(first, first + len(RECORDS)))

    batches = peer.batches(topic)
    for each in batches:
        number, sequence = divmod(each.base_offset, len(RECORDS))
        assert (each.codec, each.base_sequence) == (codecs[number], sequence)
    assert len({each.producer_id for each in batches} - {-1}) == len(codecs)
    expected = numbered(RECORDS * len(codecs))
    assert peer.records(topic) == expected

    consumer = keep(Consumer(library, broker, topic, peer.new_group()))
    assert [each for _, each in consumer.read(len(expected))] == expected


@pytest.mark.parametrize("library", COMMANDS)
def test_a_library_reads_batches_that_the_broker_compressed(broker, peer, keep, library):
    topic, codecs = peer.create_topic(), CODECS_OF[library][1:]
    records = [*RECORDS, record(headers=[("null", None)])]
    for codec in codecs:
        peer.set_config(topic, "compression.type", codec)
        peer.produce(topic, batch(*records))
    assert [each.codec for each in peer.batches(topic)] == codecs
    consumer = keep(Consumer(library, broker, topic, peer.new_group()))
    expected = numbered(records * len(codecs))
    assert [each for _, each in consumer.read(len(expected))] == expected


@pytest.mark.parametrize("library", ["java", "librdkafka", "kafka-python", "franz-go", "kafkajs"])
def test_a_key_finds_the_same_partition_from_every_library(broker, peer, keep, library):
    topic, keys = peer.create_topic(7), [b"key-%d" % number for number in range(30)]
    producer = keep(Producer(library, broker, topic, {"enable.idempotence": "false"}))
    for key, place in zip(keys, producer.deliver([record(key=key) for key in keys]), strict=True):
        assert place.partition == (murmur2(key) & 0x7FFFFFFF) % 7
        assert peer.records(topic, place.partition)[place.offset].key == key


def test_an_idempotent_producer_rides_out_a_crash_of_the_broker(own_broker, connect, keep):
    broker = own_broker()
    peer = connect(broker)
    topic, values = peer.create_topic(), [b"%d" % number for number in range(6000)]
    producer = keep(Producer("java", broker, topic, {"batch.size": 200}))
    producer.send(*map(record, values[:3000]))
    producer.wait_for_lines(1)
    broker.crash_and_restart()
    producer.send(*map(record, values[3000:]))
    assert [each.get("offset") for each in producer.outcomes(6000)] == list(range(6000))
    peer.reconnect()
    assert [each.value for each in peer.records(topic)] == values
