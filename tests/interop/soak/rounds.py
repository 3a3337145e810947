"""Repeats one kind of churn in a thread of its own."""

import threading
import time
import traceback

from harness.process import DEADLINE_S

LONGEST_ROUND_S = 1.5 * DEADLINE_S


class Rounds(threading.Thread):
    """A daemon, as a call into a client's library may never return."""

    def __init__(self, round_, pause_s, ending):
        super().__init__(name=round_.__name__, daemon=True)
        self._round, self._pause_s, self._ending = round_, pause_s, ending
        self.count, self._began, self._error = 0, None, None

    def run(self):
        """A round that is late does not hurry the next."""
        try:
            while not self._ending.is_set():
                began = self._began = time.monotonic()
                self._round(self.count)
                self.count, self._began = self.count + 1, None
                self._ending.wait(began + self._pause_s - time.monotonic())
        except Exception:
            self._error = traceback.format_exc()

    def check(self):
        """A broker that gets no churn would look flat."""
        if self._error:
            raise RuntimeError(f"round {self.count} of {self.name} failed:\n{self._error}")
        if (began := self._began) and time.monotonic() > began + LONGEST_ROUND_S:
            raise TimeoutError(f"round {self.count} of {self.name} does not end")

    def finish(self):
        while self.is_alive():
            self.check()
            self.join(0.5)
        self.check()


def once(call):
    """With the deadline of a round."""
    ending = threading.Event()

    def closing(_):
        ending.set()
        call()

    rounds = Rounds(closing, 0, ending)
    rounds.start()
    rounds.finish()
