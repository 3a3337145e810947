"""A transactional producer made of raw requests."""

from harness import errors
from harness.batches import TRANSACTIONAL, batch

# The last versions of each API before KIP-890's flow, and the first with it.
FLOWS = {
    "older": {"Produce": 11, "EndTxn": 4, "TxnOffsetCommit": 4},
    "newer": {"Produce": 12, "EndTxn": 5, "TxnOffsetCommit": 5},
}


class Transactor:
    """Its methods give error codes. Those that can end a transaction wait for its markers."""

    def __init__(self, peer, flow="newer", timeout_ms=600_000, name=None):
        self.peer, self.flow, self.timeout_ms = peer, flow, timeout_ms
        self.id, self.producer_id, self.epoch = name or peer.new_name(), -1, -1
        self.sequences = {}

        def ready():
            peer.call("FindCoordinator", 4, key_type=1, coordinator_keys=[self.id])
            return self.init() == errors.NONE

        peer.wait_for(ready, "the transaction coordinator")

    def identity(self):
        return {
            "transactional_id": self.id,
            "producer_id": self.producer_id,
            "producer_epoch": self.epoch,
        }

    def _become(self, answer):
        if answer.error_code == errors.NONE and answer.get("producer_id", -1) != -1:
            self.producer_id, self.epoch, self.sequences = answer.producer_id, answer.producer_epoch, {}
        return answer.error_code

    def init(self, version=None, resume=False):
        """Kafka asks for a retry after it has aborted a transaction, where Millrace waits."""
        fields = self.identity() if resume else {"transactional_id": self.id}

        def ask():
            answer = self.peer.call(
                "InitProducerId", version, transaction_timeout_ms=self.timeout_ms, **fields
            )
            return answer.error_code != errors.CONCURRENT_TRANSACTIONS and answer

        answer = self.peer.wait_for(ask, "an epoch")
        self.peer.note("InitProducerId", version, answer)
        return self._become(answer)

    def add(self, topic, *partitions, version=3, verify_only=False, **changes):
        fields = self.identity() | {"topics": [{"name": topic.name, "partitions": partitions}]} | changes
        if version < 4:
            request = {f"v3_and_below_{name}": value for name, value in fields.items()}
            answer = self.peer.call("AddPartitionsToTxn", version, **request)
            [added] = answer.results_by_topic_v3_and_below
        else:
            transactions = [fields | {"verify_only": verify_only}]
            answer = self.peer.call("AddPartitionsToTxn", version, transactions=transactions)
            [added] = answer.results_by_transaction[0].topic_results
        codes = {each.partition_index: each.partition_error_code for each in added.results_by_partition}
        return [codes[partition] for partition in partitions]

    def produce(self, topic, value=b"value", partition=0, version=None, **changes):
        sequence = self.sequences.get((topic.name, partition), 0)
        stamp = {"producer_id": self.producer_id, "producer_epoch": self.epoch, "base_sequence": sequence}
        records = batch(value, attributes=TRANSACTIONAL, **stamp | changes)
        request = self.peer.produce_request(topic, records, partition)
        version = version or FLOWS[self.flow]["Produce"]
        answer = self.peer.call("Produce", version, transactional_id=self.id, **request)
        code = answer.responses[0].partition_responses[0].error_code
        self.sequences[topic.name, partition] = sequence + (code == errors.NONE)
        return code

    def send(self, topic, value=b"value", partition=0):
        if self.flow == "older":
            assert self.add(topic, partition) == [errors.NONE]
        assert self.produce(topic, value, partition) == errors.NONE

    def add_offsets(self, group, version=None, **changes):
        fields = self.identity() | changes
        return self.peer.call("AddOffsetsToTxn", version, group_id=group, **fields).error_code

    def commit_offset(self, group, topic, offset, **changes):
        topics = [{"name": topic.name, "partitions": [{"partition_index": 0, "committed_offset": offset}]}]
        version, fields = FLOWS[self.flow]["TxnOffsetCommit"], self.identity() | changes
        answer = self.peer.call("TxnOffsetCommit", version, group_id=group, topics=topics, **fields)
        return answer.topics[0].partitions[0].error_code

    def end(self, commits, version=None, **changes):
        version = FLOWS[self.flow]["EndTxn"] if version is None else version
        answer = self.peer.call("EndTxn", version, committed=commits, **self.identity() | changes)
        self.peer.wait_for(lambda: "Prepare" not in self.describe().transaction_state, "the markers")
        return answer.error_code if changes else self._become(answer)

    def describe(self):
        return self.peer.call("DescribeTransactions", transactional_ids=[self.id]).transaction_states[0]
