"""Child processes and bounded waits."""

import subprocess
import threading
import time
from contextlib import suppress

# Only a failing test waits this long.
DEADLINE_S = 90


def wait_for(condition, what):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + DEADLINE_S
    pause_s = 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.2)
    return value


def run(*command, stdin="", check=True):
    """Runs a program to its end."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, input=stdin, capture_output=True, text=True, timeout=2 * DEADLINE_S, check=False
    )
    assert not (check and done.returncode), f"{words} failed:\n{done.stdout}\n{done.stderr}"
    return done


class Process:
    """A running program whose output lines collect in `lines` and `log`."""

    def __init__(self, *command):
        self.command = [str(word) for word in command]
        pipe = subprocess.PIPE
        self.child = subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, stderr=pipe, encoding="utf-8", errors="replace"
        )
        self.lines, self.log = [], []
        self._readers = [
            threading.Thread(target=self._collect, args=pair, daemon=True)
            for pair in ((self.child.stdout, self.lines), (self.child.stderr, self.log))
        ]
        for reader in self._readers:
            reader.start()

    @staticmethod
    def _collect(stream, lines):
        with stream:
            for line in stream:
                lines.append(line.rstrip("\n"))

    def write(self, *lines):
        self.child.stdin.writelines(line + "\n" for line in lines)
        self.child.stdin.flush()

    def wait_for(self, condition, what):
        """Fails at once if the program ends before the condition holds."""

        def check():
            ended = not any(reader.is_alive() for reader in self._readers)
            value = condition()
            assert value or not ended, f"ended before {what}: {self.report()}"
            return value

        return wait_for(check, what)

    def wait_for_lines(self, count):
        self.wait_for(lambda: len(self.lines) >= count, f"{count} lines")
        return self.lines

    def wait_for_log(self, text):
        return self.wait_for(lambda: next((line for line in self.log if text in line), None), repr(text))

    def wait(self):
        status = self.child.wait(DEADLINE_S)
        for reader in self._readers:
            reader.join(DEADLINE_S)
        return status

    def finish(self):
        """Ends its input, and expects it to succeed."""
        self.child.stdin.close()
        assert self.wait() == 0, self.report()

    def stop(self):
        self.child.terminate()
        return self.wait()

    def kill(self):
        self.child.kill()
        self.wait()
        with suppress(BrokenPipeError):
            self.child.stdin.close()

    def report(self):
        tail = [line[:400] for line in self.lines[-5:] + self.log[-25:]]
        return "\n".join([f"$ {' '.join(self.command)}", *tail])
