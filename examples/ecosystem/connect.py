"""Two Kafka Connect workers copy files to a topic and the topic to a file. One of them is killed."""

import json
import urllib.request
from typing import Any

from support import Cluster, Example, Failure, Millrace, Program, Reader, free_ports, run, values

SOURCES = ("north", "south")
SINK, SINK_TASKS = "archive", 2
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def start_worker(example: Example, cluster: Cluster, name: str, address: str) -> Program:
    settings = {
        "bootstrap.servers": cluster.address,
        "group.id": "workers",
        "listeners": f"http://{address}",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.storage.StringConverter",
        "config.storage.topic": "connect-configs",
        "offset.storage.topic": "connect-offsets",
        "status.storage.topic": "connect-status",
        "exactly.once.source.support": "enabled",
        "consumer.isolation.level": "read_committed",
        # The defaults of these would make the example wait: the first is five minutes.
        "scheduled.rebalance.max.delay.ms": 0,
        "heartbeat.interval.ms": 500,
        "consumer.session.timeout.ms": 10_000,
        "consumer.heartbeat.interval.ms": 500,
        "offset.flush.interval.ms": 1000,
        "offset.storage.partitions": 3,
        "plugin.discovery": "service_load",
    }
    main_class = "org.apache.kafka.connect.cli.ConnectDistributed"
    return example.java(name, main_class, example.properties(name, settings))


def rest(address: str, path: str, body: object = None) -> Any:
    """GET, or PUT with a body. None while the worker starts or rebalances."""
    request = urllib.request.Request(f"http://{address}{path}", headers={"Content-Type": "application/json"})
    if body is not None:
        request.method, request.data = "PUT", json.dumps(body).encode()
    try:
        with HTTP.open(request, timeout=30) as response:
            return json.load(response)
    except OSError as error:
        if isinstance(error, urllib.request.HTTPError) and error.code == 400:
            raise Failure(f"Connect refused {path}: {error.read().decode()}") from error
        return None


def running_tasks(address: str) -> dict[str, str]:
    """Each task's worker, once all of them run."""
    found = {}
    for name, connector in (rest(address, "/connectors?expand=status") or {}).items():
        for task in connector["status"]["tasks"]:
            if task["state"] == "FAILED":
                raise Failure(f"a task of {name} failed: {task['trace']}")
            if task["state"] == "RUNNING":
                found[f"{name}-{task['id']}"] = task["worker_id"]
    return found if len(found) == len(SOURCES) + SINK_TASKS else {}


def main(example: Example) -> None:
    cluster = Millrace(example)
    cluster.create_topic("lines")
    written: list[str] = []
    archive = example.folder / "archive.txt"
    archive.touch()

    def write() -> None:
        for source in SOURCES:
            written.append(f"{source} {len(written)}")
            with (example.folder / f"{source}.txt").open("a") as file:
                file.write(f"{written[-1]}\n")

    def archived() -> list[str]:
        return archive.read_text().splitlines()

    def await_progress() -> None:
        """Goes on writing until the archive holds all that was written before, and more."""
        before = set(written)
        example.wait_for("lines in the archive", lambda: set(archived()) > before, write)

    write()
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    workers = {it: start_worker(example, cluster, f"worker-{n}", it) for n, it in enumerate(addresses)}
    example.wait_for("the workers", lambda: all(rest(it, "/health") for it in workers))
    example.say(f"Two workers serve {' and '.join(workers)}.")

    def create(name: str, config: dict[str, object]) -> None:
        config["file"] = f"{name}.txt"
        example.wait_for(name, lambda: rest(addresses[0], f"/connectors/{name}/config", config))

    for source in SOURCES:
        create(source, {"connector.class": "FileStreamSource", "topic": "lines"})
    create(SINK, {"connector.class": "FileStreamSink", "topics": "lines", "tasks.max": SINK_TASKS})
    example.wait_for("tasks on both workers", lambda: len(set(running_tasks(addresses[0]).values())) == 2)
    for _ in range(3):
        await_progress()

    tasks = example.wait_for("the tasks", lambda: running_tasks(addresses[0]), write)
    victim = tasks[f"{SOURCES[0]}-0"]
    [survivor] = set(workers) - {victim}
    workers[victim].kill()
    lost = sorted(task for task, worker in tasks.items() if worker == victim)
    example.say(f"Killed the worker at {victim}, which ran {' and '.join(lost)}, while lines flow.")
    example.wait_for("the tasks to move", lambda: set(running_tasks(survivor).values()) == {survivor}, write)
    example.say(f"All {len(tasks)} tasks run at {survivor}.")
    await_progress()

    example.wait_for("the last lines", lambda: set(archived()) >= set(written))
    workers[survivor].stop()
    example.check_same("the topic's lines", values(Reader(cluster, "lines").to_end()), written)
    example.check_same("the archive's distinct lines", set(archived()), written)
    example.say(f"The file sink delivers at least once, and repeated {len(archived()) - len(written)} lines.")


if __name__ == "__main__":
    run("connect", main)
