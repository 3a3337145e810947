"""Describing and changing the settings of topics and brokers."""

import pytest

from harness import errors
from harness.batches import batch
from harness.compare import on_both
from harness.peer import APPEND, BROKER_RESOURCE, DELETE, SET, SUBTRACT, TOPIC_RESOURCE, named_values

FROM_TOPIC, FROM_BROKER, FROM_ALL_BROKERS, FROM_FILE, FROM_DEFAULT = range(1, 6)


def await_value(peer, name, key, value, source):
    """Kafka's broker learns of a change after its controller has answered."""

    def shown():
        [config] = peer.describe_configs(name, [key]).configs
        return (config.value, config.config_source) == (value, source)

    peer.wait_for(shown, f"{key}={value}")
    peer.describe_configs(name, [key], include_synonyms=True)


def replace(peer, name, configs, version=None):
    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": name}
    resources = [resource | {"configs": named_values(configs)}]
    return peer.call("AlterConfigs", version, resources=resources).responses[0].error_code


@on_both
def test_a_topic_lists_every_setting_with_its_source(peer):
    topic = peer.create_topic(configs={"retention.bytes": 5000})
    configs = peer.describe_configs(topic.name, include_synonyms=True).configs
    found = {each.name: (each.value, each.config_source) for each in configs}
    assert found["retention.bytes"] == ("5000", FROM_TOPIC)
    assert found["retention.ms"] == ("604800000", FROM_DEFAULT)


@on_both
def test_every_version_describes_the_keys_asked_for(peer):
    topic = peer.create_topic()
    for version in peer.versions["DescribeConfigs"]:
        answer = peer.describe_configs(topic.name, ["segment.ms", "no.such"], version=version)
        assert [each.name for each in answer.configs] == ["segment.ms"]


@on_both
def test_a_broker_lists_its_settings_with_their_sources(peer):
    keys = ["log.retention.check.interval.ms", "num.partitions", "message.max.bytes", "log.retention.hours"]
    configs = peer.describe_configs("1", keys, BROKER_RESOURCE, include_synonyms=True).configs
    sources = {each.name: each.config_source for each in configs}
    assert sources == dict.fromkeys(keys, FROM_DEFAULT) | {keys[0]: FROM_FILE}


@on_both
def test_describing_what_is_not_there_is_refused(peer):
    assert peer.describe_configs(peer.new_name()).error_code == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert peer.describe_configs("not valid").error_code == errors.INVALID_TOPIC
    for name in ("7", "one"):
        assert peer.describe_configs(name, kind=BROKER_RESOURCE).error_code == errors.INVALID_REQUEST


@on_both
def test_every_version_sets_and_deletes_a_setting(peer):
    name = peer.create_topic().name
    for version in peer.versions["IncrementalAlterConfigs"]:
        peer.alter_configs(name, ("retention.ms", SET, "9000"), version=version)
        await_value(peer, name, "retention.ms", "9000", FROM_TOPIC)
        peer.alter_configs(name, ("retention.ms", DELETE, None), version=version)
        await_value(peer, name, "retention.ms", "604800000", FROM_DEFAULT)


@on_both
def test_lists_are_appended_to_and_subtracted_from(peer):
    name = peer.create_topic().name
    peer.alter_configs(name, ("cleanup.policy", APPEND, "compact"))
    await_value(peer, name, "cleanup.policy", "delete,compact", FROM_TOPIC)
    peer.alter_configs(name, ("cleanup.policy", SUBTRACT, "delete"))
    await_value(peer, name, "cleanup.policy", "compact", FROM_TOPIC)


@on_both
def test_alter_configs_replaces_every_setting(peer):
    for version in peer.versions["AlterConfigs"]:
        name = peer.create_topic(configs={"retention.bytes": 5000}).name
        assert replace(peer, name, {"segment.ms": "9000"}, version) == errors.NONE
        await_value(peer, name, "segment.ms", "9000", FROM_TOPIC)
        await_value(peer, name, "retention.bytes", "-1", FROM_DEFAULT)
        assert replace(peer, name, {"segment.ms": "0"}, version) == errors.INVALID_CONFIG


@on_both
def test_a_change_applies_without_a_restart(peer):
    topic = peer.create_topic()
    peer.alter_configs(topic.name, ("max.message.bytes", SET, "100"))
    peer.wait_for(
        lambda: peer.produce(topic, batch(bytes(100))).error_code == errors.MESSAGE_TOO_LARGE,
        "the new limit",
    )
    assert peer.describe_configs(topic.name, ["max.message.bytes"]).configs[0].value == "100"


@on_both
def test_a_topic_inherits_from_its_broker_then_from_all_brokers(peer):
    name, key = peer.create_topic().name, "log.index.interval.bytes"
    try:
        for broker, value, source in (("", "5000", FROM_ALL_BROKERS), ("1", "6000", FROM_BROKER)):
            answer = peer.alter_configs(broker, (key, SET, value), kind=BROKER_RESOURCE)
            assert answer.error_code == errors.NONE
            await_value(peer, name, "index.interval.bytes", value, source)
            peer.describe_configs(broker, [key], BROKER_RESOURCE, include_synonyms=True)
    finally:
        for broker in ("", "1"):
            peer.alter_configs(broker, (key, DELETE, None), kind=BROKER_RESOURCE)
        await_value(peer, name, "index.interval.bytes", "4096", FROM_DEFAULT)


BAD_EDITS = {
    "unknown key": ([("no.such", SET, "1")], errors.INVALID_CONFIG),
    "not a number": ([("retention.ms", SET, "soon")], errors.INVALID_CONFIG),
    "too small": ([("segment.bytes", SET, "100")], errors.INVALID_CONFIG),
    "not a choice": ([("compression.type", SET, "brotli")], errors.INVALID_CONFIG),
    "not a list": ([("retention.ms", APPEND, "1")], errors.INVALID_CONFIG),
    "lags crossed": (
        [("min.compaction.lag.ms", SET, "9"), ("max.compaction.lag.ms", SET, "5")],
        errors.INVALID_CONFIG,
    ),
    "key twice": ([("retention.ms", SET, "1")] * 2, errors.INVALID_REQUEST),
    "null value": ([("retention.ms", SET, None)], errors.INVALID_REQUEST),
}


@pytest.mark.parametrize("case", BAD_EDITS)
@on_both
def test_a_bad_change_is_refused(peer, case):
    edits, code = BAD_EDITS[case]
    assert peer.alter_configs(peer.create_topic().name, *edits).error_code == code


@on_both
def test_changing_an_unknown_topic_or_a_fixed_broker_setting_is_refused(peer):
    answer = peer.alter_configs(peer.new_name(), ("retention.ms", SET, "1"))
    assert answer.error_code == errors.UNKNOWN_TOPIC_OR_PARTITION
    answer = peer.alter_configs("1", ("log.dirs", SET, "elsewhere"), kind=BROKER_RESOURCE)
    assert answer.error_code == errors.INVALID_REQUEST


@on_both
def test_validate_only_changes_nothing(peer):
    name = peer.create_topic().name
    answer = peer.alter_configs(name, ("retention.ms", SET, "1"), validate_only=True)
    assert answer.error_code == errors.NONE
    peer.alter_configs(name, ("segment.ms", SET, "9000"))
    await_value(peer, name, "segment.ms", "9000", FROM_TOPIC)
    await_value(peer, name, "retention.ms", "604800000", FROM_DEFAULT)


def test_every_topic_setting_of_kafka_can_be_set_and_deleted_as_mirrormaker_does(peer):
    theirs = peer.kafka.describe_configs(peer.kafka.create_topic().name).configs
    name = peer.millrace.create_topic().name
    for edits in (
        [(each.name, SET, each.value) for each in theirs if each.value is not None],
        [(each.name, DELETE, None) for each in theirs],
    ):
        answer = peer.millrace.alter_configs(name, *edits)
        assert answer.error_code == errors.NONE, answer


@on_both
def test_describe_acls_says_that_authorization_is_off_as_mirrormaker_needs(peer):
    anything = {"resource_type_filter": 1, "pattern_type_filter": 1, "operation": 1, "permission_type": 1}
    for version in peer.versions["DescribeAcls"]:
        assert peer.call("DescribeAcls", version, **anything).error_code == errors.SECURITY_DISABLED
