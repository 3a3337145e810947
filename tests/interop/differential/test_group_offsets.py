"""Committed offsets, and listing, describing and deleting groups."""

from harness import errors
from harness.codec import Struct
from harness.compare import on_both
from harness.members import stable_member, subscription


def delete_group(peer, group, version=None):
    return peer.call("DeleteGroups", version, groups_names=[group]).results[0].error_code


def delete_offset(peer, group, topic):
    topics = [{"name": topic.name, "partitions": [{"partition_index": 0}]}]
    answer = peer.call("OffsetDelete", group_id=group, topics=topics)
    return answer.error_code or answer.topics[0].partitions[0].error_code


def listed(peer, group, version=None, **filters):
    with peer.unnoted():
        groups = peer.call("ListGroups", version, **filters).groups
    found = [each for each in groups if each.group_id == group]
    peer.note("ListGroups", version, found)
    return found


@on_both
def test_every_version_commits_and_fetches_with_metadata_and_epoch(peer):
    topic, group = peer.create_topic(2), peer.new_group()
    each = {"committed_metadata": "note", "committed_leader_epoch": 0}
    for version in peer.versions["OffsetCommit"]:
        assert peer.commit(group, topic, version, version=version, each=each) == errors.NONE
        [stored] = peer.offset_fetch(group, topic).topics[0].partitions
        assert (stored.committed_offset, stored.metadata) == (version, "note")
        assert stored.committed_leader_epoch == (0 if version >= 6 else -1)
    for version in peer.versions["OffsetFetch"]:
        assert len(peer.offset_fetch(group, topic, [0, 1], version).topics[0].partitions) == 2
        if version >= 2:
            assert len(peer.offset_fetch(group, version=version).topics[0].partitions) == 1


@on_both
def test_nothing_committed_is_offset_minus_one_without_an_error(peer):
    topic, group = peer.create_topic(), peer.new_group()
    for asked in (topic, Struct(topic, name=peer.new_name())):
        [answer] = peer.offset_fetch(group, asked, [3], version=9).topics[0].partitions
        assert (answer.committed_offset, answer.error_code) == (-1, errors.NONE)
    assert peer.committed(group) == {}


@on_both
def test_null_metadata_is_stored_as_empty(peer):
    topic, group = peer.create_topic(), peer.new_group()
    peer.commit(group, topic, 1, each={"committed_metadata": None})
    assert peer.offset_fetch(group, topic).topics[0].partitions[0].metadata == ""


@on_both
def test_a_bad_commit_is_refused(peer):
    topic, group = peer.create_topic(), peer.new_group()
    missing = peer.missing_topic()
    assert peer.commit(group, missing, 1, version=9) == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert peer.commit(group, missing, 1) != errors.NONE
    assert peer.commit(group, topic, 1, partition=1) == errors.UNKNOWN_TOPIC_OR_PARTITION
    long = {"committed_metadata": "x" * 4097}
    assert peer.commit(group, topic, 1, each=long) == errors.OFFSET_METADATA_TOO_LARGE
    assert peer.committed(group) == {}


@on_both
def test_a_commit_from_outside_works_only_on_an_empty_group(peer):
    topic, member = peer.create_topic(), stable_member(peer)
    assert peer.commit(member.group, topic, 1) == errors.UNKNOWN_MEMBER_ID
    member.leave()
    assert peer.commit(member.group, topic, 2) == errors.NONE
    assert peer.committed(member.group) == {0: 2}


@on_both
def test_deleting_a_topic_deletes_its_offsets(peer):
    topic, group = peer.create_topic(), peer.new_group()
    assert peer.commit(group, topic, 1) == errors.NONE
    peer.call("DeleteTopics", 5, topic_names=[topic.name], timeout_ms=30000)
    peer.wait_for(lambda: not peer.offset_fetch(group, version=9).topics, "the offsets to go")


@on_both
def test_every_version_describes_a_group(peer):
    member = stable_member(peer, instance="node-1")
    for version in peer.versions["DescribeGroups"]:
        [described] = peer.describe_group(member.group, version).members
        assert (described.member_id, described.member_assignment) == (member.id, b"share 0")
        unknown = peer.describe_group(peer.new_group(), version)
        assert unknown.group_state == "Dead"
        assert unknown.error_code == (errors.GROUP_ID_NOT_FOUND if version >= 6 else errors.NONE)
    answer = peer.call("DescribeGroups", groups=[member.group], include_authorized_operations=True)
    assert answer.groups[0].authorized_operations > 0


@on_both
def test_every_version_lists_groups_and_filters_apply(peer):
    group = stable_member(peer).group
    for version in peer.versions["ListGroups"]:
        assert listed(peer, group, version)
    assert listed(peer, group, states_filter=["stable"], types_filter=["Classic"])
    assert not listed(peer, group, states_filter=["Empty"])
    assert not listed(peer, group, types_filter=["consumer"])


@on_both
def test_a_group_with_only_offsets_is_listed_as_empty(peer):
    group = peer.new_group()
    peer.commit(group, peer.create_topic(), 1)
    assert [each.group_state for each in listed(peer, group)] == ["Empty"]
    assert peer.describe_group(group).protocol_type == ""


@on_both
def test_every_version_deletes_a_group_once_it_is_empty(peer):
    topic = peer.create_topic()
    for version in peer.versions["DeleteGroups"]:
        member = stable_member(peer)
        member.commit(topic, 1)
        assert delete_group(peer, member.group, version) == errors.NON_EMPTY_GROUP
        member.leave()
        assert delete_group(peer, member.group, version) == errors.NONE
        assert delete_group(peer, member.group, version) == errors.GROUP_ID_NOT_FOUND
        assert peer.committed(member.group) == {}


@on_both
def test_offsets_are_deleted_only_for_topics_that_no_member_reads(peer):
    read, other = peer.create_topic(), peer.create_topic()
    member = stable_member(peer, protocol_type="consumer", protocols={"range": subscription(read)})
    member.commit(read, 1)
    member.commit(other, 2)
    assert delete_offset(peer, member.group, read) == errors.GROUP_SUBSCRIBED_TO_TOPIC
    assert delete_offset(peer, member.group, other) == errors.NONE
    assert peer.committed(member.group) == {0: 1}
    missing = peer.missing_topic()
    assert delete_offset(peer, member.group, missing) == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert delete_offset(peer, peer.new_group(), read) == errors.GROUP_ID_NOT_FOUND
    assert delete_offset(peer, stable_member(peer).group, read) == errors.NON_EMPTY_GROUP
