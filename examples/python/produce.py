"""Sends ten keyed records. Arguments: HOST:PORT TOPIC"""

import sys

from confluent_kafka import KafkaError, KafkaException, Message, Producer


def report(error: KafkaError | None, message: Message) -> None:
    if error:
        raise KafkaException(error)
    print(f"{(message.value() or b'').decode()} is at {message.partition()}:{message.offset()}")


address, topic = sys.argv[1:]
producer = Producer(
    {
        "bootstrap.servers": address,
        "enable.idempotence": True,
        # Puts a key in the partition that Java producers pick.
        "partitioner": "murmur2_random",
    }
)
for number in range(10):
    producer.produce(topic, key=f"key-{number % 3}", value=f"value-{number}", on_delivery=report)
producer.flush()
