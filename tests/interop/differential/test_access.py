"""The APIs and tools that keep ACLs, SCRAM users and quotas, and what a quota does."""

import re
from urllib.request import urlopen

import pytest

from harness import acls, errors
from harness.batches import batch, record
from harness.clients import Consumer, Producer
from harness.compare import Pair, on_both
from harness.tools import Tools

pytestmark = pytest.mark.xdist_group("acls")

ANY, MATCH = 1, 2
EXACT, DEFAULT, SPECIFIED = range(3)


@pytest.fixture
def peer(guarded, connect):
    return Pair(*map(connect, guarded))


def acl_filter(principal, **fields):
    unset = dict.fromkeys(["resource_name_filter", "host_filter"])
    anything = dict.fromkeys(
        ["resource_type_filter", "pattern_type_filter", "operation", "permission_type"], ANY
    )
    return unset | anything | {"principal_filter": principal} | fields


@on_both
def test_acls_are_made_selected_and_removed(peer):
    user, name = f"User:{peer.prefix}", peer.new_name()
    plain = {"resource_type": acls.TOPIC, "resource_name": name, "resource_pattern_type": acls.LITERAL}
    plain |= {"principal": user, "host": "*", "operation": acls.READ, "permission_type": acls.ALLOW}
    variants = [
        {},
        {},
        {"host": "10.0.0.0/8", "permission_type": acls.DENY},
        {"host": "::1", "operation": acls.ALL},
        {"resource_name": name[:-1], "resource_pattern_type": acls.PREFIXED},
        {"resource_name": "*"},
        {"resource_type": acls.GROUP},
        {"resource_name": ""},
        {"resource_type": acls.CLUSTER},
        {"principal": "untyped"},
        {"host": ""},
        {"host": "10.0.0.0/33"},
    ]
    for variant in variants:
        peer.call("CreateAcls", creations=[plain | variant])
    peer.wait_for(lambda: len(peer.call("DescribeAcls", **acl_filter(user)).resources) == 4, "the ACLs")
    filters = [
        acl_filter(user, host_filter="10.0.0.0/8"),
        acl_filter(user, operation=acls.ALL),
        acl_filter(user, resource_name_filter=name, pattern_type_filter=acls.PREFIXED),
        acl_filter(
            user, resource_name_filter=name, resource_type_filter=acls.TOPIC, pattern_type_filter=MATCH
        ),
        acl_filter(user, resource_name_filter=name),
    ]
    for each in filters:
        peer.call("DescribeAcls", **each)
    removed = peer.call("DeleteAcls", filters=filters).filter_results
    assert [len(each.matching_acls) for each in removed] == [1, 1, 0, 5, 4]
    peer.wait_for(lambda: not peer.call("DescribeAcls", **acl_filter(user)).resources, "their removal")


@on_both
def test_scram_credentials_are_set_described_and_deleted(peer):
    name = peer.new_name()
    good = {"name": name, "mechanism": 1, "iterations": 8192, "salt": b"salt", "salted_password": bytes(32)}
    deletion = {"name": name, "mechanism": 1}

    def alter(**changes):
        return peer.call("AlterUserScramCredentials", **changes).results[0].error_code

    def describe(*names):
        return peer.call("DescribeUserScramCredentials", users=[{"name": each} for each in names]).results

    for flaw in [{"name": ""}, {"mechanism": 9}, {"iterations": 4095}, {"iterations": 16385}]:
        assert alter(upsertions=[good | flaw])
    assert alter(deletions=[deletion])
    assert alter(upsertions=[good, good])
    assert not alter(upsertions=[good])
    peer.wait_for(lambda: describe(name)[0].credential_infos, "the user")
    describe(name, "unknown")
    describe(name, name)
    assert alter(upsertions=[good], deletions=[deletion])
    assert not alter(deletions=[deletion])


def alter_quotas(peer, entity, values, **fields):
    parts = [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()]
    ops = [{"key": key, "value": float(value or 0), "remove": value is None} for key, value in values.items()]
    return (
        peer.call("AlterClientQuotas", entries=[{"entity": parts, "ops": ops}], **fields)
        .entries[0]
        .error_code
    )


def find_quotas(peer, *components, strict=False):
    parts = [{"entity_type": kind, "match_type": how, "match": name} for kind, how, name in components]
    return peer.call("DescribeClientQuotas", components=parts, strict=strict).entries


@on_both
def test_quotas_are_set_selected_and_removed(peer):
    name, rate = peer.new_name(), {"producer_byte_rate": 1024}
    for entity, values in [
        ({}, rate),
        ({"planet": name}, rate),
        ({"user": ""}, rate),
        ({"user": name, "ip": "10.0.0.1"}, rate),
        ({"ip": "10.0.0.1"}, rate),
        ({"user": name}, {"connection_creation_rate": 5}),
        ({"user": name}, {"speed": 5}),
        ({"user": name}, {"producer_byte_rate": 0}),
        ({"user": name}, {"producer_byte_rate": 1.5}),
    ]:
        assert alter_quotas(peer, entity, values) == errors.INVALID_REQUEST
    assert not alter_quotas(peer, {"user": name}, {"consumer_byte_rate": 1}, validate_only=True)
    assert not alter_quotas(peer, {"ip": "10.0.0.1"}, {"connection_creation_rate": 5})
    assert not alter_quotas(peer, {"user": name}, rate | {"request_percentage": 12.5})
    assert not alter_quotas(peer, {"user": name}, {"producer_byte_rate": None, "consumer_byte_rate": None})
    assert not alter_quotas(peer, {"user": name, "client-id": None}, rate)
    assert not alter_quotas(peer, {"user": name, "client-id": "c"}, rate)
    user = ("user", EXACT, name)
    peer.wait_for(lambda: len(find_quotas(peer, user)) == 3, "the quotas")
    assert len(find_quotas(peer, user, strict=True)) == 1
    for other in [
        ("client-id", EXACT, "c"),
        ("client-id", DEFAULT, None),
        ("client-id", SPECIFIED, None),
        ("client-id", EXACT, None),
        ("ip", DEFAULT, None),
        ("planet", DEFAULT, None),
        user,
    ]:
        find_quotas(peer, user, other)
    find_quotas(peer, ("ip", EXACT, "10.0.0.1"))


def test_both_brokers_ask_for_about_the_same_wait(guarded, connect):
    for broker in guarded:
        admin = connect(broker)
        topic = admin.create_topic()
        acls.grant(admin, "hasty", acls.WRITE, acls.TOPIC, topic.name)
        assert not alter_quotas(admin, {"user": "hasty"}, {"producer_byte_rate": 1000})
        hasty = acls.log_in(connect(broker.for_users), "hasty")

        def is_throttled(hasty=hasty, topic=topic):
            hasty.produce(topic, batch(bytes(200_000)))
            return hasty.answers[-1][2].throttle_time_ms

        # Kafka may take a moment to apply the quota.
        wait_ms = next(filter(None, (is_throttled() for _ in range(100))))
        assert 180_000 < wait_ms < 220_000


def throttled_requests(broker):
    url = "http://" + broker.process.wait_for_log("HTTP is at ").split("http://")[1]
    with urlopen(f"{url}/metrics") as page:
        counts = re.findall(r"^millrace_throttled_requests_total\S* (\d+)", page.read().decode(), re.M)
    return sum(map(int, counts))


@pytest.mark.millrace_only
@pytest.mark.parametrize("library", [pytest.param("java", marks=pytest.mark.full), "librdkafka"])
def test_a_throttled_client_loses_nothing(own_broker, connect, keep, library):
    broker = own_broker({"quota.window.num": 2, "http.listener": "127.0.0.1:0"})
    peer = connect(broker)
    topic = peer.create_topic()
    rates = dict.fromkeys(["producer_byte_rate", "consumer_byte_rate"], 20_000)
    assert not alter_quotas(peer, {"client-id": "slow"}, rates)
    values = [str(number).ljust(25_000) for number in range(3)]
    producer = keep(Producer(library, broker, topic, {"client.id": "slow", "batch.size": 30_000}))
    producer.deliver([record(value.encode()) for value in values])
    assert (while_producing := throttled_requests(broker))
    consumer = keep(Consumer(library, broker, topic, peer.new_group(), settings={"client.id": "slow"}))
    consumer.read(len(values))
    assert consumer.values() == values
    assert throttled_requests(broker) > while_producing


@pytest.mark.full
def test_our_tools_and_kafkas_work_on_each_others_broker(guarded):
    kafka, millrace = guarded
    ours, theirs = Tools("millrace", kafka), Tools("kafka", millrace)
    for tools in (ours, theirs):
        tools.run("acls --add --allow-principal User:tool --operation Read --topic tools")
        tools.run("configs --alter --user tool --add-config consumer_byte_rate=2048")
    ours.run("users --add tool --mechanism SCRAM-SHA-512", stdin=["secret"])
    theirs.run("configs --alter --user tool --add-config SCRAM-SHA-512=[password=secret]")
    for line in ["acls --list --topic tools", "configs --describe --user tool"]:
        expected = theirs.run(line)
        assert "tool" in expected
        assert ours.run(line) == expected
