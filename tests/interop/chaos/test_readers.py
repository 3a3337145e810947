import socket
import threading
from types import SimpleNamespace

from chaos import readers
from chaos.clients import PARTITIONS
from chaos.history import History
from harness.process import wait_for


def test_a_deadlocked_consumer_gets_successors_that_read_on_but_only_a_few(monkeypatch):
    topic, index = PARTITIONS[0]
    released = threading.Event()

    class HangsAfterOneRecord:
        def __init__(self, *_):
            self.has_delivered = False

        def assign(self, partitions):
            self.offset = partitions[0].offset

        def poll(self, _):
            if self.has_delivered:
                released.wait()
                return None
            self.has_delivered = True
            fields = {"error": None, "topic": topic, "partition": index, "offset": self.offset, "value": b""}
            return SimpleNamespace(**{name: lambda value=value: value for name, value in fields.items()})

        def close(self):
            released.wait()

    monkeypatch.setattr(readers, "consumer_for", HangsAfterOneRecord)
    monkeypatch.setattr(readers, "DEADLOCKED_AFTER_S", 1)
    reader = readers.AssignedConsumer("reader", "nowhere", History(), {})
    reader.start()
    wait_for(lambda: not reader.is_alive(), "the reader to give up")
    released.set()
    assert [offset for offset, _ in reader.history.readings[0].records][:2] == [0, 1]
    assert reader.troubles == ["its consumers keep giving out: {'deadlocked': 4}"]


def test_a_consumer_that_hangs_only_when_it_is_closed_is_not_excused(monkeypatch):
    released = threading.Event()
    reader = readers.AssignedConsumer("reader", "nowhere", History(), {})
    consumer = SimpleNamespace(assign=lambda _: reader.stop(), close=released.wait)
    monkeypatch.setattr(readers, "consumer_for", lambda *_: consumer)
    monkeypatch.setattr(readers, "DEADLOCKED_AFTER_S", 1)
    reader.work()
    released.set()
    assert reader.troubles == ["its consumer does not stop"]


def test_a_consumer_that_no_broker_answers_still_gives_statistics():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        reader = readers.AssignedConsumer("reader", f"127.0.0.1:{mute.getsockname()[1]}", History(), {})
        reader.start()
        wait_for(lambda: reader.view_of(PARTITIONS[0])["fetch_state"], "statistics")
        reader.stop()
        reader.join()
    assert not reader.troubles
