"""TLS with the stores that keytool and openssl make, and the Java client and librdkafka."""

from types import SimpleNamespace

import pytest

from harness.batches import record
from harness.clients import Consumer, Producer
from harness.paths import MILLRACE
from harness.process import run

pytestmark = pytest.mark.millrace_only

PASSWORD = "changeit"
TOPIC = SimpleNamespace(name="secrets")
SUBJECT = r"/DC=org/C=DE/O=Söhne, \+ Co/OU=a+UID=b/CN=alice/emailAddress=a@example.org"
# As Java's X500Principal writes it.
PRINCIPAL = (
    r"1.2.840.113549.1.9.1=#160d61406578616d706c652e6f7267,CN=alice,OU=a+UID=b,O=Söhne\, \+ Co,C=DE,DC=org"
)

# The recipe of Kafka's guides: no extensions, so that OpenSSL before 3.2 makes X.509 version 1.
RECIPE = f"""
openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.pem -subj /CN=authority
sign() {{ openssl x509 -req -CA ca.pem -CAkey ca.key -CAcreateserial -in "$1.csr" -out "$1.crt"; }}
keytool() {{ command keytool -J-XX:TieredStopAtLevel=1 -noprompt -storepass {PASSWORD} "$@"; }}

keytool -keystore trust.jks -importcert -alias ca -file ca.pem
cp trust.jks broker.jks
keytool -keystore broker.jks -genkeypair -alias broker -keyalg RSA -dname CN=localhost
keytool -keystore broker.jks -certreq -alias broker -file broker.csr
sign broker
keytool -keystore broker.jks -importcert -alias broker -file broker.crt

openssl req -newkey rsa:2048 -nodes -keyout alice.key -out alice.csr -utf8 -multivalue-rdn -subj '{SUBJECT}'
sign alice
bundle() {{ openssl pkcs12 -export -passout pass:{PASSWORD} "$@"; }}
bundle -in alice.crt -inkey alice.key -certfile ca.pem -out alice.p12
bundle -in alice.crt -inkey alice.key -legacy -out legacy.p12
bundle -in ca.pem -nokeys -out trust.p12
openssl x509 -in ca.pem -outform DER -out ca.der
convert() {{ openssl "${{@:2}}" -in alice.key -passout pass:{PASSWORD} | cat - alice.crt >"$1.pem"; }}
convert aes pkcs8 -topk8 -v2 aes256
convert des pkcs8 -topk8 -v2 des3
convert pbe pkcs8 -topk8 -v1 PBE-SHA1-3DES
convert pkcs1 rsa -traditional
convert ancient rsa -traditional -aes128
"""


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    run("env", "-C", folder, "bash", "-euo", "pipefail", "-c", RECIPE)
    return folder


def secured(stores, key_store, trust_store):
    return {
        "ssl.keystore.location": stores / key_store,
        "ssl.keystore.password": PASSWORD,
        "ssl.truststore.location": stores / trust_store,
        "ssl.truststore.password": PASSWORD,
    }


def start(own_broker, stores, key_store="broker.jks", trust_store="trust.jks", **more):
    settings = {"listeners": "SSL://localhost:0", "ssl.client.auth": "required"}
    broker = own_broker(settings | secured(stores, key_store, trust_store) | more)
    return SimpleNamespace(address=f"localhost:{broker.port}", process=broker.process)


def librdkafka_settings(stores):
    return {
        "security.protocol": "SSL",
        "ssl.ca.location": stores / "ca.pem",
        "ssl.certificate.location": stores / "alice.crt",
        "ssl.key.location": stores / "alice.key",
    }


@pytest.mark.xdist_group("tls")
@pytest.mark.parametrize(
    ("writer", "reader", "version"), [("java", "librdkafka", "TLSv1.3"), ("librdkafka", "java", "TLSv1.2")]
)
def test_a_certificates_subject_is_the_user_who_writes_and_reads(
    own_broker, stores, keep, writer, reader, version
):
    rules = {
        "ssl.enabled.protocols": version,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": f"User:{PRINCIPAL}",
    }
    broker = start(own_broker, stores, **rules)
    settings = {
        "java": {"security.protocol": "SSL"} | secured(stores, "alice.p12", "trust.jks"),
        "librdkafka": librdkafka_settings(stores),
    }
    values = [letter * size for letter, size in zip("abcd", [1, 20_000, 600_000, 7], strict=True)]
    keep(Producer(writer, broker, TOPIC, settings[writer])).deliver([record(it.encode()) for it in values])
    consumer = keep(Consumer(reader, broker, TOPIC, "readers", settings=settings[reader]))
    consumer.read(len(values))
    assert consumer.values() == values


@pytest.mark.xdist_group("tls")
@pytest.mark.parametrize(
    ("key_store", "trust_store"),
    [
        ("alice.p12", "trust.p12"),
        ("legacy.p12", "broker.jks"),
        ("aes.pem", "ca.der"),
        ("des.pem", "ca.pem"),
        ("pbe.pem", "ca.pem"),
        ("pkcs1.pem", "ca.pem"),
    ],
)
def test_each_kind_of_store_opens(own_broker, stores, keep, key_store, trust_store):
    broker = start(own_broker, stores, key_store, trust_store)
    settings = librdkafka_settings(stores) | {"ssl.endpoint.identification.algorithm": "none"}
    keep(Producer("librdkafka", broker, TOPIC, settings)).deliver([record(b"one")])


@pytest.mark.xdist_group("tls")
@pytest.mark.parametrize(
    ("key_store", "password", "reason"),
    [
        ("broker.jks", "hunter2", "ssl.keystore.password does not open it"),
        ("broker.jks", "", "it has a password; set ssl.keystore.password"),
        ("trust.jks", PASSWORD, "it has no private key"),
        ("aes.pem", "hunter2", "ssl.key.password does not open the key"),
        ("pbe.pem", "", "the key is encrypted"),
        ("ancient.pem", PASSWORD, "openssl pkcs8 -topk8"),
    ],
)
def test_a_store_that_does_not_open_is_refused_with_the_cure(stores, tmp_path, key_store, password, reason):
    settings = {
        "listeners": "SSL://127.0.0.1:0",
        "log.dirs": tmp_path,
        "http.listener": "",
        "ssl.keystore.location": stores / key_store,
        "ssl.keystore.password": password,
    }
    result = run(MILLRACE, "server", *(f"--override={key}={settings[key]}" for key in settings), check=False)
    assert result.returncode == 1
    assert reason in result.stderr
    assert "hunter2" not in result.stderr
