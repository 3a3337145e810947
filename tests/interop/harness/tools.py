"""The command-line tools: Kafka's scripts, or the `millrace` commands that take the same flags."""

from harness.paths import KAFKA, MILLRACE
from harness.process import Process, run

# The others have the same name in both.
KAFKA_SCRIPTS = {
    "produce": "console-producer",
    "consume": "console-consumer",
    "groups": "consumer-groups",
    "offsets": "get-offsets",
}


def table(text):
    """The rows of a printed table by column name. A blank cell may only be at the end."""
    header, *rows = (line.split() for line in text.splitlines() if line.strip())
    return [dict(zip(header, row, strict=False)) for row in rows]


class Tools:
    """`maker` is "kafka" or "millrace". A `line` is a tool's name and flags, split at spaces."""

    def __init__(self, maker, broker):
        self.maker, self.broker = maker, broker

    def _command(self, line):
        tool, *flags = line.split()
        program = [KAFKA, KAFKA_SCRIPTS.get(tool, tool)] if self.maker == "kafka" else [MILLRACE, tool]
        address = [] if tool == "dump-log" else ["--bootstrap-server", self.broker.address]
        # Kafka's cluster tool takes its options only after its subcommand.
        return program + (flags + address if tool == "cluster" else address + flags)

    def run(self, line, stdin=()):
        return run(*self._command(line), stdin="".join(each + "\n" for each in stdin)).stdout

    def lines(self, line):
        return self.run(line).splitlines()

    def attempt(self, line):
        return run(*self._command(line), check=False)

    def start(self, line):
        return Process(*self._command(line))
