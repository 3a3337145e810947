"""A real Prometheus scrapes a broker that librdkafka has used."""

import json
import re
import urllib.parse
import urllib.request

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from harness.paths import ROOT
from harness.process import Process, run, wait_for

pytestmark = pytest.mark.millrace_only

RULES = ROOT / "packaging/monitoring/alerts.yml"
DASHBOARD = ROOT / "packaging/monitoring/dashboard.json"
GROUP = 'odd "group" \\ é\n'
VARIABLES = {"$job": "millrace", "$instance": ".+", "$__rate_interval": "1m"}


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
        return response.read().decode()


@pytest.fixture
def used(own_broker):
    """The HTTP address of a broker where GROUP has committed 3 of 10 records, and a fetch has failed."""
    broker = own_broker({"http.listener": "127.0.0.1:0"})
    producer = Producer({"bootstrap.servers": broker.address})
    for number in range(10):
        producer.produce("orders", str(number))
    assert producer.flush(90) == 0
    consumer = Consumer(
        {
            "bootstrap.servers": broker.address,
            "group.id": GROUP,
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
        }
    )
    consumer.assign([TopicPartition("orders", 0, 99)])
    wait_for(lambda: (message := consumer.poll(0.1)) and not message.error(), "a record")
    consumer.commit(offsets=[TopicPartition("orders", 0, 3)], asynchronous=False)
    consumer.close()
    return broker.process.wait_for_log("HTTP is at ").split("http://")[1]


def test_promtool_accepts_the_page_and_the_manual_lists_just_its_metrics(used):
    page = get(f"http://{used}/metrics")
    run("promtool", "check", "metrics", stdin=page)
    served = set(re.findall(r"^# TYPE (\S+)", page, re.M))

    def named_in(path):
        names = re.findall(r"\b(?:millrace|process)_[a-z_]+\b(?!::)", path.read_text())
        return {name.removesuffix("_bucket") for name in names}

    assert named_in(ROOT / "docs/monitoring.md") == served
    for path in [RULES, DASHBOARD, ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        assert {name for name in named_in(path) if name.startswith("millrace")} <= served, path


def test_every_panel_and_every_alert_finds_its_series(used, keep, tmp_path):
    job = {"job_name": "millrace", "static_configs": [{"targets": [used]}]}
    config = {"global": {"scrape_interval": "1s"}, "rule_files": [str(RULES)], "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    flags = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/series"]
    prometheus = keep(Process("prometheus", "--web.listen-address=127.0.0.1:0", *flags))
    address = re.search(r"address=(\S+)", prometheus.wait_for_log('msg="Listening on"'))[1]
    prometheus.wait_for_log("Server is ready")

    def query(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        return json.loads(get(url))["data"]["result"]

    wait_for(lambda: query("count_over_time(millrace_groups[1m]) >= 2"), "two scrapes")
    [lag] = query("millrace_group_lag_records")
    assert (lag["metric"]["group"], lag["value"][1]) == (GROUP, "7")
    assert query("millrace_in_records_total == 10")

    panels = json.loads(DASHBOARD.read_text())["panels"]
    for expression in [target["expr"] for panel in panels for target in panel.get("targets", [])]:
        assert query(re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], expression)), expression
    for selector in re.findall(r"\b(?:millrace_|process_|up\b)\w*(?:\{.*?\})?", RULES.read_text()):
        assert query(selector), selector
