"""Offsets that are committed in transactions."""

import pytest

from harness import errors
from harness.compare import on_both
from harness.members import ClassicMember, ConsumerMember, stable_member
from harness.transactions import Transactor


class Committer(Transactor):
    """A transactional producer for one group and topic."""

    def __init__(self, peer, group, topic):
        super().__init__(peer)
        self.group, self.topic = group, topic

    def offer(self, offset, partition=0, version=5, each=None, **fields):
        commit = {"partition_index": partition, "committed_offset": offset} | (each or {})
        topics = [{"name": self.topic.name, "partitions": [commit]}]
        request = self.identity() | {"group_id": self.group, "topics": topics} | fields
        return self.peer.call("TxnOffsetCommit", version, **request).topics[0].partitions[0].error_code


def committer_for(peer, group=None):
    return Committer(peer, group or peer.new_group(), peer.create_topic(2))


def stable(committer, everything=False, version=9):
    """By partition, the offset or minus the error code."""
    topics = None if everything else [{"name": committer.topic.name, "partition_indexes": [0, 1]}]
    asked = {"group_id": committer.group, "topics": topics}
    fields = {"groups": [asked]} if version >= 8 else asked
    answer = committer.peer.call("OffsetFetch", version, require_stable=True, **fields)
    topics = (answer.groups[0] if version >= 8 else answer).topics
    return {p.partition_index: -p.error_code or p.committed_offset for t in topics for p in t.partitions}


UNSTABLE = -errors.UNSTABLE_OFFSET_COMMIT


@on_both
def test_every_version_is_pending_until_its_transaction_commits(peer):
    committer, before = committer_for(peer), {}
    for version in peer.versions["TxnOffsetCommit"]:
        if version < 5:
            committer.add_offsets(committer.group)
        each = {"committed_metadata": "note", "committed_leader_epoch": 0}
        assert committer.offer(version, version=version, each=each) == errors.NONE
        assert stable(committer) == stable(committer, version=7) == {0: UNSTABLE, 1: -1}
        assert stable(committer, everything=True) == dict.fromkeys(before, UNSTABLE)
        assert peer.committed(committer.group) == before
        committer.end(True, version)
        assert stable(committer) == {0: version, 1: -1}
        before = {0: version}


@on_both
def test_an_abort_or_a_new_producer_drops_pending_offsets(peer):
    committer = committer_for(peer)
    committer.offer(1)
    committer.end(False)
    assert stable(committer) == {0: -1, 1: -1}
    committer.offer(2)
    fenced = committer.identity()
    committer.init()
    assert stable(committer) == {0: -1, 1: -1}
    for version in (3, 5):
        assert committer.offer(3, version=version, **fenced) == errors.INVALID_PRODUCER_EPOCH
    assert peer.describe_group(committer.group).group_state == "Empty"


@on_both
def test_the_offset_sent_last_wins_whichever_transaction_ends_last(peer):
    first = committer_for(peer)
    second = Committer(peer, first.group, first.topic)
    for partition in (0, 1):
        first.offer(1, partition)
    second.offer(2)
    peer.commit(first.group, first.topic, 3, partition=1)
    second.end(True)
    assert stable(first) == {0: UNSTABLE, 1: UNSTABLE}
    first.end(True)
    assert stable(first) == {0: 2, 1: 3}


@on_both
def test_a_bad_commit_is_refused(peer):
    committer = committer_for(peer)
    assert committer.offer(1, version=3) == errors.INVALID_TXN_STATE
    assert committer.offer(1, version=4) == errors.TRANSACTION_ABORTABLE
    assert committer.offer(1, producer_id=committer.producer_id + 10**6) == errors.INVALID_PRODUCER_ID_MAPPING
    assert committer.offer(1, transactional_id=peer.new_name()) == errors.INVALID_PRODUCER_ID_MAPPING
    assert committer.offer(1, producer_epoch=committer.epoch + 1) == errors.INVALID_PRODUCER_EPOCH
    assert committer.offer(1, group_id="") == errors.INVALID_GROUP_ID
    assert committer.offer(1, partition=2) == errors.UNKNOWN_TOPIC_OR_PARTITION
    assert committer.offer(1, generation_id_or_member_epoch=1) == errors.ILLEGAL_GENERATION
    assert committer.offer(1, each={"committed_metadata": "x" * 4097}) == errors.OFFSET_METADATA_TOO_LARGE
    assert stable(committer) == {0: -1, 1: -1}


def offer_as(committer, member_id, epoch, instance=None):
    member = {"member_id": member_id, "generation_id_or_member_epoch": epoch, "group_instance_id": instance}
    return committer.offer(1, **member)


@on_both
def test_a_classic_group_fences_by_member_generation_and_instance(peer):
    member = stable_member(peer, instance="one")
    committer = committer_for(peer, member.group)
    assert offer_as(committer, member.id, member.generation, "one") == errors.NONE
    assert offer_as(committer, "", -1) == errors.NONE
    assert offer_as(committer, member.id, member.generation + 1) == errors.ILLEGAL_GENERATION
    assert offer_as(committer, member.id, -1) == errors.ILLEGAL_GENERATION
    assert offer_as(committer, "stranger", member.generation) == errors.UNKNOWN_MEMBER_ID
    assert offer_as(committer, "stranger", member.generation, "one") == errors.FENCED_INSTANCE_ID


@on_both
def test_unlike_a_plain_commit_it_need_not_wait_for_the_assignment(peer):
    member = ClassicMember(peer, peer.new_group())
    member.join()
    assert offer_as(committer_for(peer, member.group), member.id, member.generation) == errors.NONE


@on_both
def test_a_consumer_group_fences_by_member_and_epoch(peer):
    committer = committer_for(peer)
    member = ConsumerMember(peer, committer.group, committer.topic)
    with peer.unnoted():
        member.join()
    peer.wait_for(lambda: member.acknowledge() and member.partitions, "an assignment")
    assert offer_as(committer, member.id, member.epoch) == errors.NONE
    assert offer_as(committer, "", -1) == errors.NONE
    for epoch in (0, member.epoch + 1):
        assert offer_as(committer, member.id, epoch) == errors.ILLEGAL_GENERATION
    assert offer_as(committer, "stranger", member.epoch) == errors.UNKNOWN_MEMBER_ID


@pytest.mark.parametrize("deleted", ["offset", "group"])
@on_both
def test_a_commit_does_not_bring_back_what_was_deleted(peer, deleted):
    committer = committer_for(peer)
    committer.offer(1)
    if deleted == "group":
        peer.call("DeleteGroups", groups_names=[committer.group])
    else:
        topics = [{"name": committer.topic.name, "partitions": [{"partition_index": 0}]}]
        peer.call("OffsetDelete", group_id=committer.group, topics=topics)
    assert stable(committer) == {0: -1, 1: -1}
    committer.end(True)
    assert stable(committer) == {0: -1, 1: -1}
