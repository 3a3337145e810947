"""Kafka's own message classes, in a JVM that lives as long as the test run."""

import json
import subprocess

from harness.paths import java


class Struct(dict):
    """A decoded message, whose fields read as attributes."""

    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"{name} is not in {self}") from None


def _decode_object(fields):
    return bytes.fromhex(fields["$hex"]) if "$hex" in fields else Struct(fields)


class Codec:
    def __init__(self):
        pipe = subprocess.PIPE
        self._jvm = subprocess.Popen(java("Codec"), stdin=pipe, stdout=pipe, encoding="utf-8")
        self.api_names = {key: name for name, key in self._ask().items()}

    def _ask(self, **job):
        line = json.dumps(job, default=lambda data: {"$hex": data.hex()})
        print(line, file=self._jvm.stdin, flush=True)
        answer = json.loads(self._jvm.stdout.readline(), object_hook=_decode_object)
        assert "error" not in answer, f"{answer.error}: {line[:1000]}"
        return answer.result

    def encode(self, api, version, correlation_id, fields):
        return self._ask(api=api, version=version, correlation_id=correlation_id, request=fields)

    def decode(self, api, version, frame):
        answer = self._ask(api=api, version=version, response=frame)
        return answer.correlation_id, answer.body

    def close(self):
        self._jvm.communicate()
