"""Runs KsqlCalls.java, which makes the calls that ksqlDB needs a broker to answer. It is not ksqlDB."""

from support import Example, Millrace, run


def main(example: Example) -> None:
    calls = example.java("calls", "KsqlCalls", Millrace(example).address)
    calls.should_run = False
    example.wait_for("the calls", lambda: calls.child.poll() is not None)
    for line in calls.lines("Checked "):
        example.say(line)
    if calls.child.returncode:
        raise calls.failure()


if __name__ == "__main__":
    run("ksqldb-calls", main)
