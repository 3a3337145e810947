"""The commands of docs/security.md, as they are written but for the port."""

import os
import re
from types import SimpleNamespace

import pytest

from harness.brokers import free_ports
from harness.clients import Consumer
from harness.paths import BINARIES, ROOT
from harness.process import Process, run


@pytest.mark.millrace_only
def test_the_guide_locks_a_broker_down(tmp_path, keep):
    [port] = free_ports(1)
    page = (ROOT / "docs/security.md").read_text().replace(":9093", f":{port}")
    certificates, settings, server, files, grants, trial = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    shell = ["env", "-C", tmp_path, f"PATH={BINARIES}:{os.environ['PATH']}", "bash", "-ec"]

    run(*shell, certificates + settings)
    broker = keep(Process(*shell, f"exec {server.strip()} --override http.listener= --override num.shards=2"))
    broker.wait_for_log("sasl.scram.first.user and sasl.scram.first.password can now be removed")
    broker.wait_for_log("listening on ")
    assert not run(*shell, files + grants).stderr
    tried = run(*shell, trial, check=False)
    assert (tried.returncode, tried.stdout) == (1, "hello\n"), tried.stderr
    assert "TOPIC_AUTHORIZATION_FAILED" in tried.stderr
    broker.wait_for_log("denied User:shop")

    librdkafka = re.search(r"```properties\n(.*?)```", page, re.DOTALL)[1]
    login = dict(line.split("=") for line in librdkafka.replace("ca.pem", str(tmp_path / "ca.pem")).split())
    run(*shell, "echo again | millrace produce --command-config shop.properties --topic orders")
    listener, topic = SimpleNamespace(address=f"localhost:{port}"), SimpleNamespace(name="orders")
    consumer = keep(Consumer("librdkafka", listener, topic, "shop", settings=login))
    consumer.read(1)
    assert consumer.values() == ["again"]
    assert not [line for line in broker.log if "-secret" in line]
