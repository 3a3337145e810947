"""Kafka's own dump tool reads what the broker stores."""

import re

from harness.batches import CODECS, batch, record
from harness.members import stable_member, subscription
from harness.paths import ROOT
from harness.tools import Tools


def files(paths):
    return ",".join(map(str, paths))


def test_kafka_dump_log_reads_segments_of_every_codec(broker, peer):
    topic, producer_id = peer.create_topic(configs={"segment.bytes": 2**20}), peer.new_producer_id()
    for index, codec in enumerate(CODECS):
        records = record(b"long " * 50, b"key", [("header", b"1")]), record(None, codec.encode())
        stamp = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": 2 * index}
        peer.produce(topic, batch(*records, codec=codec, **stamp))
        peer.produce(topic, batch(b"x" * 600_000))
    segments = broker.segments(topic.name)
    assert len(segments) == len(CODECS)

    line = f"dump-log --print-data-log --files {files(segments)}"
    done = Tools("kafka", broker).attempt(line)
    assert done.returncode == 0, done.stderr
    # The tool starts each file at -1, and so reports a gap before any segment but the first.
    assert re.sub(r"Non-consecutive offsets in .*\n  -1 is followed by \d+\n", "", done.stderr) == ""
    dump = done.stdout
    assert "invalid bytes" not in dump
    assert re.findall(r"isvalid: (\w+)", dump) == ["true"] * 10
    assert re.findall(r"compresscodec: (\w+)", dump)[::2] == CODECS
    assert re.findall(r"producerId: (-?\d+)", dump)[::2] == [str(producer_id)] * 5
    assert re.findall(r"\| offset: (\d+)", dump) == [str(offset) for offset in range(15)]
    assert dump.count("headerKeys: [header] key: key payload: long long") == 5
    assert re.findall(r"valueSize: -1 .* key: (\w+)", dump) == CODECS
    assert Tools("millrace", broker).run(line) == dump


def test_kafka_dump_log_decodes_the_offsets_topic(broker, peer):
    topic = peer.create_topic()
    member = stable_member(peer, b"", protocol_type="consumer", protocols={"r": subscription(topic)})
    member.commit(topic, 42)
    segments = [each for index in range(3) for each in broker.segments("__consumer_offsets", index)]
    dump = Tools("kafka", broker).lines(f"dump-log --offsets-decoder --files {files(segments)}")
    *_, group, commit = [line for line in dump if f'"group":"{member.group}"' in line]
    assert f'"leader":"{member.id}"' in group
    assert f'"topic":"{topic.name}","partition":0' in commit
    assert '"offset":42' in commit


def test_kafka_dump_log_reads_markers_and_the_index_of_aborted_transactions(broker):
    folder = ROOT / "tests/fixtures/log-transactions/t-0"
    line = f"dump-log --print-data-log --files {files(sorted(folder.glob('0*')))}"
    dump = Tools("kafka", broker).run(line)
    assert re.findall(r"endTxnMarker: (\w+)", dump) == ["ABORT", "COMMIT", "COMMIT"]
    assert "producerId: 1 firstOffset: 0 lastOffset: 2 lastStableOffset: 1" in dump
    assert Tools("millrace", broker).run(line) == dump
