"""librdkafka in the mode `transform` of ../README.md."""

import faulthandler
import json
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition

GROUP_KEYS = ("group.", "session.", "heartbeat.", "max.poll.")
MOST_INPUTS = 500
# send_offsets_to_transaction hangs, whatever its timeout, if the group's cached coordinator has left the
# metadata: https://github.com/confluentinc/librdkafka/issues/5511
OFFSETS_PATIENCE_S = 6
# Less than the time that the worker may take between polls.
STABLE_OFFSETS_PATIENCE_S = 8
# The consumer's statistics stop if it deadlocks: https://github.com/confluentinc/librdkafka/issues/5476
DEADLOCKED_AFTER_S = 15


def report(step, **fields):
    print(json.dumps({"event": step} | fields), flush=True)
    return sys.stdin.readline().strip() or sys.exit()


def await_statistics(*_):
    faulthandler.dump_traceback_later(DEADLOCKED_AFTER_S, exit=True)


def retried(call, *arguments):
    while True:
        try:
            return call(*arguments)
        except KafkaException as error:
            if not error.args[0].retriable():
                raise


class Transformer:
    def __init__(self, address, topic, settings):
        self.topic, self.outputs, self.group = topic, settings.pop("outputs").split(","), settings["group.id"]
        of_group = {key: settings.pop(key) for key in list(settings) if key.startswith(GROUP_KEYS)}
        of_producer = {key: settings.pop(key) for key in list(settings) if key.startswith("transaction")}
        shared = settings | {"bootstrap.servers": address, "log_level": 2}
        own = {"enable.auto.commit": False, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 100}
        own |= {"statistics.interval.ms": 2000, "stats_cb": await_statistics}
        self.consumer = Consumer(shared | of_group | own | {"isolation.level": "read_committed"})
        self.producer = Producer(shared | of_producer)
        self.inputs, self.generation = [], None

    def run(self):
        retried(self.producer.init_transactions, 5)
        self.consumer.subscribe([self.topic], on_assign=self.assigned, on_revoke=self._reassigned)
        while True:
            while len(self.inputs) < MOST_INPUTS and (message := self.consumer.poll(0 if self.inputs else 1)):
                if error := message.error():
                    # A static member whose session lapses can get itself fenced, and `fatal()` misses that:
                    # https://github.com/confluentinc/librdkafka/issues/3437
                    if error.code() == KafkaError._FATAL:
                        raise KafkaException(error)
                else:
                    self.inputs.append((message.partition(), message.offset()))
            if self.inputs:
                faulthandler.cancel_dump_traceback_later()
                report("ended", committed=self._transact())
                self.inputs = []
                await_statistics()

    def assigned(self, consumer, partitions):
        """Left to itself, it starts over if a rebalance comes while a transaction holds its offsets."""
        self._reassigned(consumer, partitions)
        starts = consumer.committed(partitions, STABLE_OFFSETS_PATIENCE_S) if partitions else []
        for start in starts:
            if start.error:
                raise KafkaException(start.error)
            start.offset = max(start.offset, OFFSET_BEGINNING)
        consumer.assign(starts)

    def _reassigned(self, consumer, _):
        """Inputs are committed in the generation that they were read in."""
        self.inputs, self.generation = [], consumer.consumer_group_metadata()

    def _transact(self):
        number = report("begin", inputs=self.inputs)
        self.producer.begin_transaction()
        try:
            commits = self._stage(number)
        except KafkaException as error:
            print(error.args[0].name(), file=sys.stderr)
            commits = False
        if commits:
            report("ending")
            retried(self.producer.commit_transaction, 5)
            return True
        retried(self.producer.abort_transaction, 5)
        await_statistics()
        for partition, offset in dict(reversed(self.inputs)).items():
            self.consumer.seek(TopicPartition(self.topic, partition, offset))
        faulthandler.cancel_dump_traceback_later()
        return False

    def _stage(self, number):
        """Sends the outputs and the offsets, and tells whether to commit them."""
        failures = []
        for partition, offset in self.inputs:
            key = f"{self.group}:{partition}:{offset}"
            for topic in self.outputs:
                self.producer.produce(
                    topic, f"{number}:{key}", key, on_delivery=lambda e, _: failures.append(e)
                )
        self.producer.flush()
        if failure := next(filter(None, failures), None):
            raise KafkaException(failure)
        commits = report("produced") == "commit"
        ends = [TopicPartition(self.topic, index, last + 1) for index, last in dict(self.inputs).items()]
        faulthandler.dump_traceback_later(OFFSETS_PATIENCE_S, exit=True)
        try:
            retried(self.producer.send_offsets_to_transaction, ends, self.generation, 5)
        finally:
            faulthandler.cancel_dump_traceback_later()
        report("offsets")
        return commits


if __name__ == "__main__":
    _, _, address, topic, *pairs = sys.argv
    try:
        Transformer(address, topic, dict(pair.split("=", 1) for pair in pairs)).run()
    except KafkaException as error:
        sys.exit(error.args[0].name())
