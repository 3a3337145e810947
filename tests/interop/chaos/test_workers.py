import threading
import uuid

from confluent_kafka import Producer, TopicPartition

from clients.python import librdkafka_transform
from harness.process import wait_for


def test_a_worker_that_is_reassigned_beside_an_open_transaction_reads_on(broker, cleanup, monkeypatch):
    # Its watchdog would end this process.
    monkeypatch.setattr(librdkafka_transform, "await_statistics", lambda *_: None)
    name = f"t{uuid.uuid4().hex[:8]}"
    worker = librdkafka_transform.Transformer(
        broker.address, name, {"outputs": "", "group.id": name, "transactional.id": f"{name}-worker"}
    )
    consumer = worker.consumer
    cleanup.callback(consumer.close)
    predecessor = Producer({"bootstrap.servers": broker.address, "transactional.id": name})
    predecessor.init_transactions(60)

    def stage(offset):
        predecessor.begin_transaction()
        for _ in range(10):
            predecessor.produce(name, b"x", partition=0)
        predecessor.flush()
        offsets = [TopicPartition(name, 0, offset)]
        predecessor.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), 60)

    stage(5)
    predecessor.commit_transaction(60)
    stage(8)
    abort = threading.Timer(1, predecessor.abort_transaction, [60])
    abort.start()
    cleanup.callback(abort.join)
    for _ in range(2):
        consumer.unassign()
        worker.assigned(consumer, [TopicPartition(name, 0)])
    assert wait_for(lambda: consumer.poll(0.1), "a record").offset() == 5
