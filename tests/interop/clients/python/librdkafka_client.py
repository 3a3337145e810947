"""librdkafka, through confluent-kafka."""

from functools import partial

from confluent_kafka import Consumer, KafkaException, Producer
from lines import emit, emit_partitions, emit_record, run


def produce(topic, settings, records):
    def report(index, error, message):
        if error:
            emit("failed", index=index, error=str(error))
        else:
            emit("acked", index=index, partition=message.partition(), offset=message.offset())

    # librdkafka's own default hashes keys with CRC-32.
    producer = Producer({"partitioner": "murmur2_random"} | settings)
    for index, (key, value, headers, timestamp) in enumerate(records):
        done = partial(report, index)
        producer.produce(topic, value, key, headers=headers, timestamp=timestamp, on_delivery=done)
    producer.flush()


def consume(topic, settings, running):
    consumer = Consumer({"check.crcs": True} | settings)
    consumer.subscribe(
        [topic],
        on_assign=lambda _, partitions: emit_partitions("assigned", partitions),
        on_revoke=lambda _, partitions: emit_partitions("revoked", partitions),
    )
    while running():
        if (message := consumer.poll(0.1)) is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        place = message.partition(), message.offset(), message.timestamp()[1]
        emit_record(*place, message.key(), message.value(), message.headers())
    consumer.close()


def transact(topic, settings, transactions):
    producer = Producer(settings)
    producer.init_transactions()
    for commits, values in transactions:
        producer.begin_transaction()
        for value in values:
            producer.produce(topic, value=value, key=value)
        producer.flush()
        if commits:
            producer.commit_transaction()
        else:
            producer.abort_transaction()


run(produce, consume, transact)
