"""kafka-transactions, and Kafka's decoder of the transaction log."""

import json

from harness.tools import Tools, table
from harness.transactions import Transactor


def test_kafka_transactions_shows_aborts_and_terminates(broker, connect):
    peer, tools = connect(broker), Tools("kafka", broker)
    topic, producer = peer.create_topic(2), Transactor(peer)
    for partition in range(2):
        producer.send(topic, partition=partition)
    first = f"--topic {topic.name} --partition 0"

    [listed] = table(tools.run(f"transactions list --transactional-id-pattern {peer.prefix}.*"))
    assert (listed["TransactionalId"], listed["TransactionState"]) == (producer.id, "Ongoing")
    [described] = table(tools.run(f"transactions describe --transactional-id {producer.id}"))
    assert sorted(described["TopicPartitions"].split(",")) == [f"{topic.name}-0", f"{topic.name}-1"]
    [active] = table(tools.run(f"transactions describe-producers {first}"))
    assert (active["ProducerId"], active["CurrentTransactionStartOffset"]) == (str(producer.producer_id), "0")

    def stable_offsets():
        return [peer.fetch(topic, partition=index).last_stable_offset for index in range(2)]

    tools.run(f"transactions abort {first} --start-offset 0")
    assert stable_offsets() == [2, 0]
    tools.run(f"transactions forceTerminateTransaction --transactionalId {producer.id}")
    assert (stable_offsets(), producer.describe().transaction_state) == ([3, 2], "Empty")


def test_kafka_transactions_finds_a_transaction_that_no_coordinator_knows(own_broker, connect):
    broker = own_broker({"transaction.partition.verification.enable": "false"})
    peer = connect(broker)
    topic, known, hanging = peer.create_topic(), Transactor(peer, "older"), Transactor(peer, "older")
    known.send(topic)
    assert hanging.produce(topic) == 0
    line = f"transactions find-hanging --topic {topic.name} --max-transaction-timeout 0"
    [found] = table(Tools("kafka", broker).run(line))
    assert (found["ProducerId"], found["StartOffset"]) == (str(hanging.producer_id), "1")


def test_kafka_dump_log_decodes_the_transaction_log(broker, connect):
    peer = connect(broker)
    topic, producer = peer.create_topic(), Transactor(peer)
    producer.send(topic)
    producer.end(True)
    producer.init()
    segments = [str(each) for index in range(3) for each in broker.segments("__transaction_state", index)]
    command = f"dump-log --transaction-log-decoder --files {','.join(segments)}"
    dump, ours = (
        [line for line in Tools(maker, broker).lines(command) if f'"{producer.id}"' in line]
        for maker in ("kafka", "millrace")
    )
    assert ours == dump
    values = [json.loads(line.split("payload: ")[1])["data"] for line in dump]
    steps = [(each["transactionStatus"], each["producerEpoch"]) for each in values]
    assert steps == [("Empty", 0), ("Ongoing", 0), ("PrepareCommit", 1), ("CompleteCommit", 1), ("Empty", 2)]
    assert values[2]["transactionPartitions"] == [{"topic": topic.name, "partitionIds": [0]}]
    assert values[2]["clientTransactionVersion"] == 2
