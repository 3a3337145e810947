"""What needs other broker settings, or a crash. Each test here costs a start of Kafka."""

import pytest

from harness import errors
from harness.brokers import Kafka
from harness.compare import Pair, on_both
from harness.members import ConsumerMember, stable_member
from harness.peer import LATEST
from harness.sender import Sender

SETTINGS = {"auto.create.topics.enable": "false", "delete.topic.enable": "false"}


@pytest.fixture
def peer(own_broker, connect):
    return Pair(connect(own_broker(SETTINGS, Kafka)), connect(own_broker(SETTINGS)))


@on_both
def test_the_broker_can_forbid_creating_topics_on_first_use_and_deleting_them(peer):
    name = peer.new_name()
    assert peer.metadata(name, create=True).error_code == errors.UNKNOWN_TOPIC_OR_PARTITION
    # Kafka creates in the background, but in order: this would find the topic there.
    peer.create_topic(name=name)
    [refused] = peer.call("DeleteTopics", 5, topic_names=[name], timeout_ms=30000).responses
    assert refused.error_code == errors.TOPIC_DELETION_DISABLED


@on_both
def test_sequences_offsets_and_stable_groups_survive_a_crash(peer):
    sender, classic = Sender(peer), stable_member(peer)
    for sequence in range(6):
        sender.send(sequence)
    classic.commit(sender.topic, 4)
    member = ConsumerMember(peer, peer.new_group(), sender.topic)
    member.join()
    member.acknowledge()

    peer.broker.crash_and_restart()
    peer.reconnect()
    classic.connection = peer.connect()
    for group in (classic.group, member.group):
        peer.wait_for(lambda g=group: not peer.offset_fetch(g).error_code, "the coordinator")
        # The first answer without an error must already be the whole truth.
        assert peer.committed(classic.group) == {0: 4}
    assert classic.heartbeat() == errors.NONE
    assert classic.sync().assignment == b"share 0"
    assert member.acknowledge().error_code == errors.NONE

    peer.topic(sender.topic.name, 2)
    # Kafka now remembers only the last batch.
    assert sender.send(5) == (errors.NONE, 5)
    with peer.unnoted():
        assert peer.list_offset(sender.topic, LATEST).offset == 6
        # Only Kafka's refusal names the current leader.
        stale = peer.fetch(sender.topic, each={"current_leader_epoch": 0})
    assert stale.error_code == errors.FENCED_LEADER_EPOCH
