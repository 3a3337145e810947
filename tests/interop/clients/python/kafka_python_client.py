"""kafka-python."""

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer
from lines import emit, emit_partitions, emit_record, run

WORDS = {"true": True, "false": False, "none": None}


def keywords(settings):
    return {
        key.replace(".", "_"): int(value) if value.isdigit() else WORDS.get(value, value)
        for key, value in settings.items()
    }


def produce(topic, settings, records):
    producer = KafkaProducer(**keywords(settings))
    sends = [
        producer.send(topic, value=value, key=key, headers=headers, timestamp_ms=timestamp)
        for key, value, headers, timestamp in records
    ]
    producer.flush()
    for index, send in enumerate(sends):
        place = send.get()
        emit("acked", index=index, partition=place.partition, offset=place.offset)
    producer.close()


class Listener(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned):
        emit_partitions("assigned", assigned)

    def on_partitions_revoked(self, revoked):
        emit_partitions("revoked", revoked)


def consume(topic, settings, running):
    consumer = KafkaConsumer(**keywords(settings))
    consumer.subscribe([topic], listener=Listener())
    # Joining without the topic's metadata makes it join again, and version 3.0 never completes a join
    # for that reason once a poll has timed out in the middle of it.
    consumer.partitions_for_topic(topic)
    while running():
        for records in consumer.poll(timeout_ms=100).values():
            for record in records:
                place = record.partition, record.offset, record.timestamp
                emit_record(*place, record.key, record.value, record.headers)
    consumer.close()


def transact(topic, settings, transactions):
    producer = KafkaProducer(**keywords(settings))
    producer.init_transactions()
    for commits, values in transactions:
        producer.begin_transaction()
        for value in values:
            producer.send(topic, value=value, key=value)
        producer.flush()
        if commits:
            producer.commit_transaction()
        else:
            producer.abort_transaction()
    producer.close()


run(produce, consume, transact)
