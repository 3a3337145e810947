"""An idempotent producer whose sequence numbers the test chooses."""

from harness.batches import batch, record


class Sender:
    def __init__(self, peer, configs=None):
        self.peer, self.topic, self.id = peer, peer.create_topic(2, configs), peer.new_producer_id()

    def send(self, sequence, count=1, epoch=0, partition=0):
        """Returns the error code and the offset."""
        stamp = {"producer_id": self.id, "producer_epoch": epoch, "base_sequence": sequence}
        records = batch(*[record(key=b"key")] * count, **stamp)
        answer = self.peer.produce(self.topic, records, partition)
        return answer.error_code, answer.base_offset
