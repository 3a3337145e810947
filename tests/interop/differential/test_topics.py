"""Creating, growing, describing and deleting topics."""

import pytest

from harness import errors
from harness.batches import batch
from harness.compare import on_both
from harness.peer import LATEST, MISSING_ID, named_values


def create(peer, name, version=None, validate_only=False, **fields):
    new = {"name": name, "num_partitions": -1, "replication_factor": -1} | fields
    return peer.call("CreateTopics", version, topics=[new], validate_only=validate_only).topics[0]


def grow(peer, name, count, assignments=None, version=None, **fields):
    topics = [{"name": name, "count": count, "assignments": assignments}]
    answer = peer.call("CreatePartitions", version, topics=topics, timeout_ms=30000, **fields)
    return answer.results[0].error_code


def delete(peer, *topics):
    answer = peer.call("DeleteTopics", 6, topics=list(topics), timeout_ms=30000)
    return [each.error_code for each in answer.responses]


def placed(*replicas, first=0):
    return [{"partition_index": i, "broker_ids": ids} for i, ids in enumerate(replicas, first)]


@on_both
def test_every_metadata_version_describes_a_topic_and_a_live_controller(peer):
    topic = peer.create_topic(2)
    for version in peer.versions["Metadata"]:
        answer = peer.call("Metadata", version, topics=[{"name": topic.name}])
        [broker] = answer.brokers
        assert (broker.host, broker.port) == ("127.0.0.1", peer.broker.port)
        assert answer.controller_id == (broker.node_id if version else -1)
        assert [each.leader_id for each in answer.topics[0].partitions] == [broker.node_id] * 2


@on_both
def test_a_null_topic_list_means_all_and_an_empty_one_none_except_in_v0(peer):
    topic = peer.create_topic()
    assert peer.call("Metadata", 1, topics=[]).topics == []
    with peer.unnoted():
        for version, topics in ((0, []), (1, None), (None, None)):
            listed = peer.call("Metadata", version, topics=topics).topics
            assert topic.name in [each.name for each in listed]


@on_both
def test_metadata_finds_topics_by_id(peer):
    topic = peer.create_topic()
    [found] = peer.call("Metadata", topics=[{"topic_id": topic.id, "name": None}]).topics
    assert found.name == topic.name
    [missing] = peer.call("Metadata", topics=[{"topic_id": MISSING_ID, "name": None}]).topics
    assert missing.error_code == errors.UNKNOWN_TOPIC_ID


@on_both
def test_everything_is_authorized(peer):
    topics = [{"name": peer.create_topic().name}]
    cluster = {"include_cluster_authorized_operations": True}
    answer = peer.call("Metadata", 10, topics=topics, include_topic_authorized_operations=True, **cluster)
    assert answer.topics[0].topic_authorized_operations > 0
    assert peer.call("DescribeCluster", **cluster).cluster_authorized_operations > 0


@on_both
def test_metadata_creates_a_topic_only_when_asked_to(peer):
    name = peer.new_name()
    assert peer.metadata(name).error_code == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert create(peer, name, 4, validate_only=True).error_code == errors.NONE
    with peer.unnoted():
        peer.metadata(name, create=True)
    peer.topic(name)
    assert len(peer.metadata(name).partitions) == 1


@pytest.mark.parametrize("allowed", [True, False])
@on_both
def test_metadata_refuses_a_bad_name(peer, allowed):
    assert peer.metadata("not valid", create=allowed).error_code == errors.INVALID_TOPIC


@on_both
def test_the_offsets_topic_is_internal_and_compacted(peer):
    peer.new_group()
    peer.topic("__consumer_offsets", 3)
    assert peer.metadata("__consumer_offsets").is_internal
    keys = ["cleanup.policy", "compression.type", "segment.bytes"]
    assert "compact" in [c.value for c in peer.describe_configs("__consumer_offsets", keys).configs]


@on_both
def test_every_version_describes_the_cluster(peer):
    cluster_id = peer.call("Metadata", topics=[]).cluster_id
    for version in peer.versions["DescribeCluster"]:
        assert peer.call("DescribeCluster", version).cluster_id == cluster_id
    assert peer.call("DescribeCluster", endpoint_type=2).error_code != errors.NONE


@on_both
def test_every_version_creates_a_topic_once(peer):
    for version in peer.versions["CreateTopics"]:
        name, configs = peer.new_name(), named_values({"retention.ms": "5000"})
        fields = {"num_partitions": 2, "replication_factor": 1, "configs": configs}
        assert create(peer, name, version, **fields).error_code == errors.NONE
        assert create(peer, name, version, **fields).error_code == errors.TOPIC_ALREADY_EXISTS


@on_both
def test_counts_of_minus_one_mean_the_defaults(peer):
    answer = create(peer, peer.new_name())
    assert (answer.num_partitions, answer.replication_factor) == (1, 1)


@on_both
def test_replicas_can_be_placed_by_hand(peer):
    assert create(peer, peer.new_name(), assignments=placed([1], [1])).num_partitions == 2


@on_both
def test_a_name_may_have_249_characters(peer):
    topic = peer.create_topic(name=peer.new_name().ljust(249, "Z"))
    assert peer.produce(topic, batch()).error_code == errors.NONE
    assert delete(peer, {"name": topic.name}) == [errors.NONE]


@pytest.mark.parametrize("name", ["", ".", "..", "a b", "a/b", "é", "x" * 250], ids=lambda n: n[:5])
@on_both
def test_a_bad_name_is_refused(peer, name):
    assert create(peer, name).error_code == errors.INVALID_TOPIC


@on_both
def test_names_that_differ_only_in_dots_and_underscores_collide(peer):
    name = peer.new_name()
    peer.create_topic(name=name + ".a")
    assert create(peer, name + "_a").error_code == errors.INVALID_TOPIC


BAD_TOPICS = {
    "no partitions": ({"num_partitions": 0}, errors.INVALID_PARTITIONS),
    "negative partitions": ({"num_partitions": -2}, errors.INVALID_PARTITIONS),
    "no replicas": ({"replication_factor": 0}, errors.INVALID_REPLICATION_FACTOR),
    "too many replicas": ({"replication_factor": 2}, errors.INVALID_REPLICATION_FACTOR),
    "unknown config": ({"configs": named_values({"no.such": "1"})}, errors.INVALID_CONFIG),
    "bad config": ({"configs": named_values({"retention.ms": "soon"})}, errors.INVALID_CONFIG),
    "null config": ({"configs": named_values({"retention.ms": None})}, errors.INVALID_CONFIG),
    "unknown broker": ({"assignments": placed([7])}, errors.INVALID_REPLICA_ASSIGNMENT),
    "broker twice": ({"assignments": placed([1, 1])}, errors.INVALID_REPLICA_ASSIGNMENT),
    "no partition 0": ({"assignments": placed([1], first=1)}, errors.INVALID_REPLICA_ASSIGNMENT),
    "count and places": ({"num_partitions": 1, "assignments": placed([1])}, errors.INVALID_REQUEST),
}


@pytest.mark.parametrize("case", BAD_TOPICS)
@on_both
def test_a_bad_topic_is_refused(peer, case):
    fields, code = BAD_TOPICS[case]
    name = peer.new_name()
    assert create(peer, name, **fields).error_code == code
    assert peer.metadata(name).error_code == errors.UNKNOWN_TOPIC_OR_PARTITION


@on_both
def test_a_topic_named_twice_in_one_request_is_refused(peer):
    new = {"name": peer.new_name(), "num_partitions": 1, "replication_factor": 1}
    answers = peer.call("CreateTopics", topics=[new, new]).topics
    assert {each.error_code for each in answers} == {errors.INVALID_REQUEST}


@on_both
def test_validate_only_changes_nothing(peer):
    name = peer.new_name()
    assert create(peer, name, validate_only=True).error_code == errors.NONE
    peer.create_topic(name=name)
    assert grow(peer, name, 2, validate_only=True) == errors.NONE
    assert grow(peer, name, 2) == errors.NONE


@on_both
def test_every_version_adds_partitions(peer):
    topic = peer.create_topic()
    for count, version in enumerate(peer.versions["CreatePartitions"], 2):
        assert grow(peer, topic.name, count, version=version) == errors.NONE
    peer.topic(topic.name, count)
    assert len(peer.metadata(topic.name).partitions) == count


@on_both
def test_a_topic_only_grows(peer):
    name = peer.create_topic(2).name
    assert grow(peer, name, 2) == errors.INVALID_PARTITIONS
    assert grow(peer, name, 1) == errors.INVALID_PARTITIONS
    assert grow(peer, peer.new_name(), 3) == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert grow(peer, name, 4, [{"broker_ids": [1]}]) == errors.INVALID_REPLICA_ASSIGNMENT
    assert grow(peer, name, 3, [{"broker_ids": [7]}]) == errors.INVALID_REPLICA_ASSIGNMENT
    assert grow(peer, name, 3, [{"broker_ids": [1]}]) == errors.NONE


@on_both
def test_every_version_deletes_a_topic_once(peer):
    for version in peer.versions["DeleteTopics"]:
        name = peer.create_topic().name
        request = {"topic_names": [name], "topics": [{"name": name}], "timeout_ms": 30000}
        for code in (errors.NONE, errors.UNKNOWN_TOPIC_OR_PARTITION):
            assert peer.call("DeleteTopics", version, **request).responses[0].error_code == code


@on_both
def test_a_topic_is_deleted_by_name_or_by_id_but_not_both(peer):
    topic = peer.create_topic()
    assert delete(peer, {"name": topic.name, "topic_id": topic.id}) == [errors.INVALID_REQUEST]
    assert delete(peer, {}) == [errors.INVALID_REQUEST]
    assert delete(peer, {"topic_id": topic.id}) == [errors.NONE]
    assert delete(peer, {"topic_id": topic.id}) == [errors.UNKNOWN_TOPIC_ID]


@on_both
def test_a_topic_created_again_is_empty_and_has_another_id(peer):
    old = peer.create_topic()
    peer.produce(old, batch())
    delete(peer, {"name": old.name})
    peer.wait_for(lambda: peer.metadata(old.name).error_code, "the deletion")
    new = peer.create_topic(name=old.name)
    assert new.id != old.id
    assert peer.list_offset(new, LATEST).offset == 0
    assert peer.fetch(old).error_code == errors.UNKNOWN_TOPIC_ID


@on_both
def test_partitions_are_described_a_page_at_a_time(peer):
    names = [peer.create_topic(3).name, peer.create_topic(2).name]
    seen, cursor = [], None
    for _ in range(3):
        answer = peer.call(
            "DescribeTopicPartitions",
            topics=[{"name": name} for name in names],
            response_partition_limit=2,
            cursor=cursor,
        )
        seen += [(t.name, p.partition_index) for t in answer.topics for p in t.partitions]
        cursor = answer.next_cursor
    assert cursor is None
    assert seen == [(names[0], 0), (names[0], 1), (names[0], 2), (names[1], 0), (names[1], 1)]


@on_both
def test_describing_partitions_names_unknown_and_bad_topics(peer):
    for name, code in (
        (peer.new_name(), errors.UNKNOWN_TOPIC_OR_PARTITION),
        ("not valid", errors.INVALID_TOPIC),
    ):
        [answer] = peer.call("DescribeTopicPartitions", topics=[{"name": name}]).topics
        assert answer.error_code == code


@on_both
def test_every_version_reports_the_size_of_a_partition(peer):
    topic = peer.create_topic(2)
    peer.produce(topic, batch())
    for version in peer.versions["DescribeLogDirs"]:
        topics = [{"topic": topic.name, "partitions": [0, 5]}]
        [folder] = peer.call("DescribeLogDirs", version, topics=topics).results
        assert folder.log_dir == str(peer.broker.folder)
        assert [each.partition_size for each in folder.topics[0].partitions] == [len(batch())]
