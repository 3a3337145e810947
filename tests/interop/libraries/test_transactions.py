"""Client libraries commit, abort, fence each other, and read what is committed."""

import pytest
from confluent_kafka import Consumer as RdConsumer
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka import Producer as RdProducer

from harness.batches import CONTROL
from harness.clients import COMMANDS, Client, Consumer

PARTITIONS = 3
# The others keep their epoch from one transaction to the next.
NEWER_FLOW = {"java", "franz-go"}


@pytest.mark.parametrize("library", [name for name in COMMANDS if name != "sarama"])
def test_only_committed_transactions_are_read(broker, peer, keep, library):
    topic, id_ = peer.create_topic(PARTITIONS), peer.new_name()
    ends = ["commit", "abort", "abort", "commit", "commit"]
    values = [[f"{end}-{number}-{index}" for index in range(12)] for number, end in enumerate(ends)]
    producer = keep(Client(library, "transact", broker, topic, {"transactional.id": id_}))
    producer.write(*(" ".join([end, *each]) for end, each in zip(ends, values, strict=True)))
    producer.finish()

    committed = [value for each in values for value in each if value.startswith("commit")]
    settings = {"isolation.level": "read_committed"}
    consumer = keep(Consumer(library, broker, topic, peer.new_group(), settings=settings))
    consumer.read(len(committed))
    assert sorted(consumer.values()) == sorted(committed)
    batches = [each for index in range(PARTITIONS) for each in peer.batches(topic, index)]
    epochs = {each.producer_epoch for each in batches if not each.attributes & CONTROL}
    assert len(epochs) == (len(ends) if library in NEWER_FLOW else 1)


def test_librdkafka_commits_offsets_with_its_output_and_is_fenced(broker, peer, cleanup):
    source, sink, group = peer.create_topic(), peer.create_topic(), peer.new_group()
    peer.spread(source, 1, "input")
    common = {"bootstrap.servers": broker.address}
    consumer = RdConsumer(
        common | {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    )
    cleanup.callback(consumer.close)
    consumer.subscribe([source.name])
    message = peer.wait_for(lambda: [each for each in [consumer.poll(0.1)] if each is not None], "input")[0]

    def copy():
        producer = RdProducer(common | {"transactional.id": group})
        producer.init_transactions()
        producer.begin_transaction()
        producer.produce(sink.name, message.value())
        producer.flush()
        positions = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        return producer

    old, new = copy(), copy()
    with pytest.raises(KafkaException) as refusal:
        old.commit_transaction()
    assert refusal.value.args[0].code() == KafkaError._FENCED
    assert peer.committed(group) == {}
    new.commit_transaction()
    peer.await_committed(group, {0: 1})
    assert [each.first_offset for each in peer.fetch(sink, isolation_level=1).aborted_transactions] == [0]
