"""The console in a real browser, on records that librdkafka wrote."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from harness.process import DEADLINE_S, wait_for

pytestmark = [pytest.mark.millrace_only, pytest.mark.xdist_group("chromium")]

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
OFFSETS, VALUES = ".record summary > :nth-child(3)", ".record summary > :nth-child(5)"


class Site:
    def __init__(self, broker) -> None:
        self.broker = broker
        self.url = broker.process.wait_for_log("HTTP is at ").split("HTTP is at ")[1]
        self.producer = Producer({"bootstrap.servers": broker.address, "compression.type": "lz4"})

    def send(self, topic: str, *records: dict) -> None:
        for record in records:
            self.producer.produce(topic, **record)
        assert self.producer.flush(DEADLINE_S) == 0


@pytest.fixture
def site(own_broker):
    return Site(own_broker({"http.listener": "127.0.0.1:0"}))


def numbers(*bounds: int) -> list[str]:
    return [str(number) for number in range(*bounds)]


def test_the_overview_plots_traffic_and_outlives_a_restart(site, page):
    page.open(site.url)
    page.expect(".cores li > span:first-child:not(.name) > .muted", cpu_labels(site))

    def shows_traffic() -> bool:
        site.send("orders", {"value": "x" * 1000})
        rates = page.texts(".legend dd")
        return "orders" in page.texts(".steady a") and rates[0] != "0 B/s" and rates[4] != "\N{EN DASH}"

    wait_for(shows_traffic, "throughput and latency")
    assert "L" in page.find(".plot .series-0 .line").get_attribute("d")
    page.expect_words(f"PLAINTEXT://{site.broker.address}")
    loaded = page.driver.execute_script(
        "return performance.getEntriesByType('resource').map((it) => it.name)"
    )
    assert {url.split("/")[2] for url in loaded} == {site.url.split("/")[2]}

    site.broker.process.kill()
    page.expect_words("has not answered", "#outage")
    site.broker.settings["http.listener"] = site.url
    site.broker.start()
    page.expect("#outage", [""])


def cpu_labels(site: Site) -> list[str]:
    cpus = site.broker.process.wait_for_log("shards on CPUs").split("CPUs [")[1].split("]")[0]
    return [f"on CPU {cpu}" for cpu in cpus.split(", ")]


def test_records_are_found_by_paging_offset_and_time_and_tailed(site, page):
    began_ms = (int(time.time()) - 1000) * 1000
    site.send("orders", *({"value": f"v{n}", "timestamp": began_ms + n * 1000} for n in range(120)))
    site.send("other", {"value": "v"})
    page.open(f"{site.url}/#/topics")
    page.expect("td a", ["orders", "other"])
    page.find("input[type=search]").send_keys("ORD")
    page.expect("td a", ["orders"])
    page.click("orders")
    page.expect(OFFSETS, numbers(119, 69, -1))
    page.click("Show older")
    page.expect(OFFSETS, numbers(119, 19, -1))

    start = Select(page.driver.find_elements("css selector", "select")[1])
    start.select_by_value("offset")
    page.find("input[type=number]").send_keys(Keys.CONTROL + "a" + Keys.NULL, "60", Keys.ENTER)
    page.expect(OFFSETS, numbers(60, 110))
    page.click("Show newer")
    page.expect(OFFSETS, numbers(60, 120))

    start.select_by_value("time")
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(began_ms // 1000 + 117))
    page.driver.execute_script(
        "arguments[0].value = arguments[1]", page.find("[type=datetime-local]"), moment
    )
    page.click("Show")
    page.expect(VALUES, ["v117", "v118", "v119"])
    page.driver.refresh()
    page.expect(VALUES, ["v117", "v118", "v119"])

    page.click("Live tail")
    page.expect_words("Live", "footer")
    site.send("orders", {"value": "fresh"})
    page.expect(OFFSETS, numbers(120, 69, -1))
    page.click("Partitions")
    page.expect(".replica", ["1 leader"])


def test_json_and_bytes_are_laid_out_and_markup_stays_text(site, page):
    site.send(
        "t",
        {"value": '{"id":18446744073709551617,"tags":["a"]}'},
        {"value": b"\x00\xffAB"},
        {"key": MARKUP, "value": MARKUP, "headers": {MARKUP: MARKUP}},
    )
    for offset, shown in enumerate(
        [
            ['{\n  "id": 18446744073709551617,\n  "tags": [\n    "a"\n  ]\n}'],
            [f"00000000  {'00 ff 41 42':48}  ..AB\n"],
            [MARKUP] * 3,
        ]
    ):
        page.open(f"{site.url}/#/topics/t?offset={offset}")
        page.find("summary").click()
        page.expect("pre", shown)
    assert page.texts("main img, main script") == []
    assert page.driver.title == "t · Millrace"


def test_a_group_shows_its_members_and_lag_and_leads_to_its_next_record(site, page):
    site.send("t", *({"value": f"v{n}"} for n in range(10)))
    group = f"a/b?{MARKUP}"
    settings = {"group.id": group, "client.id": "<b>reader</b>", "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": site.broker.address} | settings)
    try:
        consumer.subscribe(["t"])
        wait_for(lambda: consumer.poll(0.05) is None and consumer.assignment(), "an assignment")
        consumer.commit(offsets=[TopicPartition("t", 0, 7)], asynchronous=False)
        page.open(f"{site.url}/#/groups")
        page.expect("td:last-child", ["3"])
        page.find("td a").click()
        page.expect("h1", [group])
        page.expect_words("3records", ".stats")
        page.expect_words("<b>reader</b>")
        assert page.texts("main img, main script, td b") == []
    finally:
        consumer.close()
    page.click("7")
    page.expect(VALUES, ["v7", "v8", "v9"])


def test_a_user_logs_in_and_is_told_what_is_not_allowed(own_broker, page):
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    settings = {
        "http.listener": "127.0.0.1:0",
        "listeners": "SASL_PLAINTEXT://127.0.0.1:0",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": f'{module} required user_alice="secret";',
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    }
    url = own_broker(settings).process.wait_for_log("HTTP is at ").split("HTTP is at ")[1]
    page.open(url.replace("//", "//alice:secret@"))
    page.expect_words("User:alice", "#identity")
    page.expect_words("User:alice needs Describe on Cluster")
    page.click("Topics")
    page.expect_words("No topics to show")


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_another_site_cannot_produce_or_read(site, page, cleanup):
    other = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), BlankPage))
    threading.Thread(target=other.serve_forever).start()
    cleanup.callback(other.shutdown)
    post = "return fetch(arguments[0], {method: 'POST', mode: 'no-cors', body: arguments[1]}).catch(() => {})"
    records = f"{site.url}/api/v1/topics/t/records"
    for host in ["127.0.0.1", "other.test"]:
        page.open(f"http://{host}:{other.server_port}")
        page.driver.execute_script(post, records, "foreign")
    for path in ["/api/v1/topics", "/metrics"]:
        page.open(site.url.replace("127.0.0.1", "other.test") + path)
        page.expect_words("UNKNOWN_HOST")
    page.open(site.url)
    page.driver.execute_script(post, records, "own")
    page.open(f"{site.url}/#/topics/t")
    page.expect(VALUES, ["own"])
