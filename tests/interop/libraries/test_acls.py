"""Client libraries report each missing ACL, and work with those that kafka-acls grants."""

import pytest

from harness import acls, errors
from harness.batches import record
from harness.brokers import running
from harness.clients import Client, Consumer, Producer
from harness.tools import Tools

pytestmark = pytest.mark.xdist_group("acl-clients")


@pytest.fixture(scope="module")
def broker(request, tmp_path_factory):
    is_kafka = request.config.getoption("--broker") == "kafka"
    with running(acls.GuardedKafka if is_kafka else acls.GuardedMillrace, tmp_path_factory) as broker:
        yield broker


def assert_denied(client, resource):
    assert client.wait() != 0
    output = "".join(client.log).lower().replace("_", "").replace(" ", "")
    assert f"{resource}authorization" in output, client.report()


@pytest.mark.parametrize("library", [pytest.param("java", marks=pytest.mark.full), "librdkafka"])
def test_a_client_is_denied_until_it_has_its_acls(broker, peer, keep, library):
    topic, group, id_ = peer.create_topic(), peer.new_group(), peer.new_name()
    users, login = broker.for_users, acls.login_settings(library)
    transactional = login | {"transactional.id": id_}

    denied = keep(Producer(library, users, topic, login | {"enable.idempotence": "false"}))
    denied.send(record(b"denied"))
    denied.finish()
    assert "topicauthorization" in denied.outcomes(1)[0].error.lower().replace("_", "")
    acls.grant(peer, library, acls.DESCRIBE, acls.TOPIC, topic.name)
    assert_denied(keep(Consumer(library, users, topic, group, settings=login)), "group")
    assert_denied(keep(Client(library, "transact", users, topic, transactional)), "transactionalid")

    resources = f"--topic {topic.name} --group {group} --transactional-id {id_}"
    Tools("kafka", broker).run(
        f"acls --add --allow-principal User:{library} --producer --consumer {resources}"
    )
    keep(Producer(library, users, topic, login | {"enable.idempotence": "true"})).deliver([record(b"plain")])
    producer = keep(Client(library, "transact", users, topic, transactional))
    producer.write("abort aborted", "commit committed")
    producer.finish()
    consumer = keep(
        Consumer(library, users, topic, group, "consumer", login | {"isolation.level": "read_committed"})
    )
    consumer.read(2)
    consumer.finish()
    assert consumer.values() == ["plain", "committed"]
    assert peer.committed(group)[0] >= 4


@pytest.mark.full
def test_kafka_acls_lists_and_removes(broker, peer, connect):
    topic, tools = peer.create_topic(), Tools("kafka", broker)
    user = acls.log_in(connect(broker.for_users), "partial")
    acls.grant(peer, "partial", acls.READ, acls.TOPIC, topic.name)
    assert not user.fetch(topic).error_code
    listed = tools.run(f"acls --list --topic {topic.name}")
    assert "(principal=User:partial, host=*, operation=READ, permissionType=ALLOW)" in listed
    tools.run(f"acls --remove --force --topic {topic.name}")
    user.wait_for(lambda: user.fetch(topic).error_code == errors.TOPIC_AUTHORIZATION_FAILED, "the denial")
