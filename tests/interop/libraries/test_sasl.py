"""The Java client, librdkafka and Kafka's tools log in, with and without TLS."""

import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.batches import record
from harness.brokers import Millrace, free_ports, running
from harness.clients import Client, Consumer, Producer
from harness.process import run, wait_for
from harness.tools import Tools

pytestmark = [pytest.mark.millrace_only, pytest.mark.xdist_group("sasl")]

SESSION_S = 2
PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule required"
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule required"
# SCRAM escapes the comma and the equals sign.
USER, PASSWORD = "a,b=c", "pass word=1"
# Each is a listener's name, and its protocol.
PROTOCOLS = {"SASL_PLAINTEXT": "SASL_PLAINTEXT", "SASL_SSL": "SASL_SSL", "BRIEF": "SASL_PLAINTEXT"}
CERTIFICATE = """
openssl req -x509 -newkey rsa:2048 -nodes -keyout node.key -out node.crt -subj /CN=node \
  -addext subjectAltName=IP:127.0.0.1
cat node.key node.crt >node.pem
"""


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """Its anonymous callers are super users, and so is USER."""
    stores = tmp_path_factory.mktemp("stores")
    run("env", "-C", stores, "bash", "-ec", CERTIFICATE)
    ports = dict(zip(PROTOCOLS, free_ports(len(PROTOCOLS)), strict=True))
    users = f'{PLAIN_MODULE} "user_{USER}"="{PASSWORD}";'
    settings = {
        "listeners": "PLAINTEXT://127.0.0.1:0" + "".join(f",{it}://127.0.0.1:{ports[it]}" for it in ports),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT"
        + "".join(f",{name}:{protocol}" for name, protocol in PROTOCOLS.items()),
        "ssl.keystore.location": stores / "node.pem",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "sasl.scram.first.user": USER,
        "sasl.scram.first.password": PASSWORD,
        "listener.name.brief.connections.max.reauth.ms": SESSION_S * 1000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": f"User:ANONYMOUS;User:{USER}",
    } | {f"listener.name.{name.lower()}.plain.sasl.jaas.config": users for name in ports}
    with running(Millrace, tmp_path_factory, settings) as broker:
        broker.certificate = stores / "node.crt"
        broker.on = {it: SimpleNamespace(port=ports[it], address=f"127.0.0.1:{ports[it]}") for it in ports}
        yield broker


def login(broker, library, listener, mechanism, user=USER, password=PASSWORD):
    common = {"security.protocol": PROTOCOLS[listener], "sasl.mechanism": mechanism}
    if library == "librdkafka":
        return common | {
            "sasl.username": user,
            "sasl.password": password,
            "ssl.ca.location": broker.certificate,
        }
    module = PLAIN_MODULE if mechanism == "PLAIN" else SCRAM_MODULE
    return common | {
        "sasl.jaas.config": f'{module} username="{user}" password="{password}";',
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": broker.certificate,
    }


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("listener", "mechanism", "writer", "reader"),
    [
        ("SASL_PLAINTEXT", "PLAIN", "java", "librdkafka"),
        ("SASL_SSL", "SCRAM-SHA-512", "librdkafka", "java"),
        slow("SASL_PLAINTEXT", "SCRAM-SHA-256", "librdkafka", "java"),
        slow("SASL_PLAINTEXT", "SCRAM-SHA-512", "java", "librdkafka"),
        slow("SASL_SSL", "PLAIN", "librdkafka", "java"),
        slow("SASL_SSL", "SCRAM-SHA-256", "java", "librdkafka"),
    ],
)
def test_a_user_writes_and_reads(broker, peer, keep, listener, mechanism, writer, reader):
    topic, values = peer.create_topic(), ["small", "large".ljust(300_000)]
    producer = keep(Producer(writer, broker.on[listener], topic, login(broker, writer, listener, mechanism)))
    producer.deliver([record(value.encode()) for value in values])
    settings = login(broker, reader, listener, mechanism)
    consumer = keep(Consumer(reader, broker.on[listener], topic, peer.new_group(), settings=settings))
    consumer.read(len(values))
    assert consumer.values() == values


@pytest.mark.parametrize(
    ("library", "mechanism", "complaint"),
    [
        ("librdkafka", "PLAIN", "Invalid username or password"),
        ("librdkafka", "SCRAM-SHA-256", "invalid credentials"),
        ("java", "SCRAM-SHA-512", "SaslAuthenticationException"),
        slow("java", "PLAIN", "SaslAuthenticationException"),
    ],
)
def test_a_wrong_password_is_reported_as_such(broker, peer, keep, library, mechanism, complaint):
    settings = login(broker, library, "SASL_SSL", mechanism, password="hunter2") | {"group.id": "any"}
    keep(Client(library, "consume", broker.on["SASL_SSL"], peer.create_topic(), settings)).wait_for_log(
        complaint
    )
    broker.process.wait_for_log(f"its {mechanism} login failed")
    assert "hunter2" not in "".join(broker.process.log)


def clients_of(port):
    """The addresses that are connected to it."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {
        remote for _, local, remote, state, *_ in rows if local.endswith(f":{port:04X}") and state == "01"
    }


@pytest.mark.parametrize("library", [slow("java"), "librdkafka"])
def test_a_connection_outlives_its_session_by_logging_in_again(broker, peer, keep, library):
    listener = broker.on["BRIEF"]
    settings = login(broker, library, "BRIEF", "SCRAM-SHA-256")
    producer = keep(Producer(library, listener, topic := peer.create_topic(), settings))
    sent = []

    def write():
        sent.append(record(b"value"))
        producer.send(sent[-1])
        peer.wait_for(lambda: peer.list_offset(topic, -1).offset == len(sent), "the record")

    def outlives_a_session():
        write()
        before = clients_of(listener.port)
        time.sleep(SESSION_S)
        write()
        return set() < clients_of(listener.port) <= before

    # On a busy machine a request can come just too late, and then the client connects anew.
    wait_for(outlives_a_session, "a connection that lasts")
    producer.finish()
    assert not producer.events("failed")


@pytest.mark.full
def test_kafkas_tools_log_in_and_make_a_user_who_can(broker, peer, keep, tmp_path):
    topic, listener, file = peer.create_topic(), broker.on["SASL_SSL"], tmp_path / "admin.properties"
    settings = login(broker, "java", "SASL_SSL", "SCRAM-SHA-256")
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    tools, admin = Tools("kafka", listener), f"--command-config {file}"
    tools.run(
        f"configs {admin} --alter --user bob --add-config SCRAM-SHA-512=[iterations=8192,password=bobs]"
    )
    tools.run(f"configs {admin} --alter --user bob --add-config producer_byte_rate=1048576")
    tools.run(f"acls {admin} --add --allow-principal User:bob --producer --topic {topic.name}")
    as_bob = login(broker, "librdkafka", "SASL_SSL", "SCRAM-SHA-512", "bob", "bobs")
    keep(Producer("librdkafka", listener, topic, as_bob)).deliver([record(b"from bob")])

    described = tools.run(f"configs {admin} --describe --user bob")
    assert "SCRAM-SHA-512=iterations=8192" in described
    assert "producer_byte_rate=1048576" in described
    tools.run(f"configs {admin} --alter --user bob --delete-config SCRAM-SHA-512")
    keep(Consumer("librdkafka", listener, topic, "any", settings=as_bob)).wait_for_log("invalid credentials")
