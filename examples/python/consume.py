"""Prints a topic's records as a member of a group, until Ctrl-C. Arguments: HOST:PORT TOPIC GROUP"""

import sys

from confluent_kafka import Consumer, KafkaException

address, topic, group = sys.argv[1:]
consumer = Consumer({"bootstrap.servers": address, "group.id": group, "auto.offset.reset": "earliest"})
consumer.subscribe([topic])
try:
    while True:
        if (message := consumer.poll(1)) is None:
            continue
        if error := message.error():
            raise KafkaException(error)
        key, value = ((data or b"").decode() for data in (message.key(), message.value()))
        print(f"{message.partition()}:{message.offset()} {key} {value}", flush=True)
except KeyboardInterrupt:
    print("Left the group.", file=sys.stderr)
finally:
    # Commits the offsets and leaves the group, so the others take over at once.
    consumer.close()
