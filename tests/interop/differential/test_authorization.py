"""Users with few rights send every request, about names that they have all, some or no right to."""

import pytest

from harness import acls, errors
from harness.batches import batch
from harness.codec import Struct
from harness.compare import Pair, on_both
from harness.peer import BROKER_RESOURCE, LATEST, MISSING_ID, SET, TOPIC_RESOURCE
from harness.transactions import Transactor

pytestmark = pytest.mark.xdist_group("acls")

RIGHTS = ("open", "seen", "hidden")
KINDS = (acls.TOPIC, acls.GROUP, acls.TRANSACTIONAL_ID)
DENIALS = (
    errors.TOPIC_AUTHORIZATION_FAILED,
    errors.GROUP_AUTHORIZATION_FAILED,
    errors.CLUSTER_AUTHORIZATION_FAILED,
)
GROUP_RESOURCE, LOGGER_RESOURCE = 32, 8


@pytest.fixture
def peer(guarded, connect):
    return Pair(*map(connect, guarded))


class Scene:
    """Each name is that of a topic, of a group with offsets in all topics, and of an open transaction."""

    def __init__(self, admin, user):
        self.admin, self.user, self.prefix = admin, user, admin.prefix
        self.names = [f"{admin.prefix}-{right}" for right in RIGHTS]
        self.topics = [admin.create_topic(name=name) for name in self.names]
        self.missing = [Struct(name=f"{name}-missing", id=MISSING_ID) for name in self.names]
        admin.new_group()
        self.transactors = []
        for name in self.names:
            admin.wait_for(lambda name=name: not admin.offset_fetch(name).error_code, "the coordinator")
            self.transactors.append(Transactor(admin, "older", name=name))
            for topic in self.topics:
                assert admin.commit(name, topic, 1) == errors.NONE
                assert self.transactors[-1].add(topic, 0) == [errors.NONE]

    def grant(self, user):
        open_, seen, hidden = self.names
        for kind in KINDS:
            if user == "partial":
                acls.grant(self.admin, user, acls.ALL, kind, open_, acls.PREFIXED)
                acls.grant(self.admin, user, acls.DESCRIBE, kind, seen, acls.PREFIXED)
            elif user == "fenced-off":
                for operation in (acls.READ, acls.WRITE, acls.CREATE):
                    acls.grant(self.admin, user, operation, kind, self.prefix, acls.PREFIXED)
                acls.grant(self.admin, user, acls.DELETE, kind, hidden, acls.PREFIXED)
                acls.grant(self.admin, user, acls.WRITE, kind, seen, acls.PREFIXED, acls.DENY)
                acls.grant(self.admin, user, acls.DESCRIBE, kind, hidden, acls.PREFIXED, acls.DENY)
        if user == "operator":
            acls.grant(self.admin, user, acls.ALL, acls.CLUSTER, "kafka-cluster")

    def ask(self, api, versions=None, **fields):
        """At the oldest and the newest version, unless others are given."""
        served = self.user.versions[api]
        return [self.user.call(api, each, **fields) for each in versions or {served[0], served[-1]}][-1]

    def ask_verdict(self, api, code, **fields):
        """For an answer that, once allowed, is particular to the broker."""
        with self.user.unnoted():
            answer = self.ask(api, [None], **fields)
        is_denied = code(answer) in DENIALS
        self.user.note(api, None, answer if is_denied else "allowed")

    def ask_list(self, api, field, key):
        """Leaves out what earlier tests have left, whose state changes with time."""
        for version in {self.user.versions[api][0], self.user.versions[api][-1]}:
            with self.user.unnoted():
                answer = self.user.call(api, version)
            own = [each for each in answer[field] if each[key].startswith(self.prefix)]
            self.user.note(api, version, answer | {field: own})

    def each_topic(self, key="name", **fields):
        return [{key: topic.name} | fields for topic in self.topics + self.missing]


def describe_topics(scene):
    operations = {"include_topic_authorized_operations": True, "allow_auto_topic_creation": False}
    scene.ask("Metadata", [13], topics=scene.each_topic(), **operations)
    scene.ask("Metadata", [10], topics=None, include_cluster_authorized_operations=True, **operations)
    by_id = [{"name": None, "topic_id": topic.id} for topic in scene.topics + scene.missing[:1]]
    scene.ask("Metadata", [12], topics=by_id, **operations)
    scene.ask("Metadata", [0], topics=[])
    scene.ask("DescribeTopicPartitions", topics=scene.each_topic())
    scene.ask("DescribeTopicPartitions", topics=[])
    scene.ask("DescribeCluster", include_cluster_authorized_operations=True)
    resources = scene.each_topic("resource_name", resource_type=TOPIC_RESOURCE)
    keys = {"configuration_keys": ["retention.ms"]}
    scene.ask("DescribeConfigs", [None], resources=[each | keys for each in resources])
    for api, edit in (("AlterConfigs", {}), ("IncrementalAlterConfigs", {"config_operation": SET})):
        configs = {"configs": [{"name": "retention.ms", "value": "-1"} | edit]}
        scene.ask(api, resources=[each | configs for each in resources], validate_only=True)


def use_records(scene):
    user = scene.user
    for topic in scene.topics + scene.missing:
        for version in (3, 13):
            user.produce(topic, batch(b"value"), version=version)
        for version in (4, 12, 18):
            user.fetch(topic, version=version)
    partitions = [{"partition_index": 0, "timestamp": LATEST}]
    scene.ask("ListOffsets", replica_id=-1, topics=scene.each_topic(partitions=partitions))
    partitions = [{"partition": 0, "leader_epoch": 0}]
    scene.ask("OffsetForLeaderEpoch", topics=scene.each_topic("topic", partitions=partitions))
    scene.ask(
        "DescribeProducers",
        topics=[*scene.each_topic(partition_indexes=[0]), {"name": "no good", "partition_indexes": [0]}],
    )
    partitions = [{"partition_index": 0, "offset": 0}]
    scene.ask("DeleteRecords", topics=scene.each_topic(partitions=partitions), timeout_ms=30000)
    scene.ask("InitProducerId", transactional_id=None)


def use_groups(scene):
    user, names = scene.user, scene.names
    scene.ask("FindCoordinator", [6], coordinator_keys=names)
    scene.ask_list("ListGroups", "groups", "group_id")
    scene.ask("DescribeGroups", [5, 6], groups=names, include_authorized_operations=True)
    commits = scene.each_topic(partitions=[{"partition_index": 0, "committed_offset": 2}])
    wanted = scene.each_topic(partition_indexes=[0])
    for topics in (wanted, None):
        scene.ask("OffsetFetch", [9], groups=[{"group_id": name, "topics": topics} for name in names])
    for name in names:
        scene.ask("FindCoordinator", [0, 3], key=name)
        scene.ask("OffsetFetch", [1, 7], group_id=name, topics=wanted)
        scene.ask("OffsetCommit", group_id=name, topics=commits)
        scene.ask("OffsetDelete", group_id=name, topics=scene.each_topic(partitions=[{"partition_index": 0}]))
        stranger = {"group_id": name, "member_id": "stranger"}
        protocols = {"protocol_type": "workers", "protocols": [{"name": "default", "metadata": b""}]}
        scene.ask("JoinGroup", session_timeout_ms=30000, **stranger, **protocols)
        scene.ask("SyncGroup", [0], **stranger)
        scene.ask("Heartbeat", **stranger)
        scene.ask("LeaveGroup", [0], **stranger)
    subscriptions = {f"{group}-{topic[-4:]}": topic for group in names for topic in names}
    for group, topic in subscriptions.items():
        first = {"group_id": group, "rebalance_timeout_ms": 300_000, "topic_partitions": []}
        scene.admin.call("ConsumerGroupHeartbeat", member_id="a", subscribed_topic_names=[topic], **first)
        user.call("ConsumerGroupHeartbeat", member_id="b", subscribed_topic_names=[topic], **first)
        scene.ask("ConsumerGroupDescribe", [1], group_ids=[group], include_authorized_operations=True)
    scene.ask("DeleteGroups", [2], groups_names=names + [each.name for each in scene.missing])


def use_transactions(scene):
    scene.ask("FindCoordinator", [6], key_type=1, coordinator_keys=scene.names)
    scene.ask_list("ListTransactions", "transaction_states", "transactional_id")
    scene.ask("DescribeTransactions", transactional_ids=scene.names)
    commits = scene.each_topic(partitions=[{"partition_index": 0, "committed_offset": 3}])
    for transactor in scene.transactors:
        transactor.peer, identity = scene.user, transactor.identity()
        older = {f"v3_and_below_{name}": value for name, value in identity.items()}
        scene.ask("AddPartitionsToTxn", [3], v3_and_below_topics=scene.each_topic(partitions=[0]), **older)
        scene.ask(
            "AddPartitionsToTxn",
            [0],
            v3_and_below_topics=[{"name": "__consumer_offsets", "partitions": [0]}],
            **older,
        )
        transactor.add(scene.topics[0], 0)
        for topic in scene.topics:
            transactor.produce(topic)
        for group in scene.names:
            transactor.add_offsets(group)
            scene.ask("TxnOffsetCommit", [4], group_id=group, topics=commits, **identity)
        scene.ask("EndTxn", [5], committed=False, **identity)
        scene.ask("InitProducerId", transactional_id=f"{transactor.id}-new", transaction_timeout_ms=60000)


def run_the_cluster(scene):
    name = scene.names[0]
    scene.ask("ElectLeaders", topic_partitions=[{"topic": name, "partitions": [0]}])
    moves = [{"name": name, "partitions": [{"partition_index": 0, "replicas": None}]}]
    scene.ask("AlterPartitionReassignments", topics=moves)
    scene.ask("ListPartitionReassignments", topics=[{"name": name, "partition_indexes": [0]}])
    scene.ask("UnregisterBroker", broker_id=9)
    marker = {"producer_id": 999, "topics": [{"name": name, "partition_indexes": [0]}]}
    scene.ask("WriteTxnMarkers", [1], markers=[marker])
    transactions = [scene.transactors[0].identity() | {"topics": [], "verify_only": True}]
    quorum = [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]
    for api, fields in {
        "AddPartitionsToTxn": {"transactions": transactions},
        "DescribeLogDirs": {"topics": None},
        "DescribeQuorum": {"topics": quorum},
        "RemoveRaftVoter": {"cluster_id": None, "voter_id": 9, "voter_directory_id": MISSING_ID},
    }.items():
        scene.ask_verdict(api, lambda answer: answer.error_code, **fields)
    for kind, resource in ((BROKER_RESOURCE, ""), (LOGGER_RESOURCE, "1"), (GROUP_RESOURCE, scene.names[1])):
        resources = [{"resource_type": kind, "resource_name": resource, "configuration_keys": None}]
        scene.ask_verdict("DescribeConfigs", lambda answer: answer.results[0].error_code, resources=resources)
    resources = [{"resource_type": BROKER_RESOURCE, "resource_name": "", "configs": []}]
    scene.ask("IncrementalAlterConfigs", resources=resources, validate_only=True)
    as_follower = scene.user.fetch_request(scene.topics[0], {0: 0}, replica_state={"replica_id": 2})
    scene.ask_verdict("Fetch", lambda answer: answer.responses[0].partitions[0].error_code, **as_follower)


def change_topics(scene):
    patient = {"timeout_ms": 30000}
    scene.ask(
        "CreatePartitions", topics=scene.each_topic(count=2, assignments=None), validate_only=True, **patient
    )
    new = scene.each_topic(num_partitions=1, replication_factor=1)
    scene.ask("CreateTopics", [4], topics=new, validate_only=True, **patient)
    with scene.user.unnoted():
        created = scene.ask("CreateTopics", [7], topics=new[3:4], validate_only=True, **patient).topics[0]
    # Kafka makes up an id even for a topic that it only validates.
    scene.user.note("CreateTopics", 7, created | {"configs": bool(created.configs), "topic_id": None})
    by_id = [{"name": None, "topic_id": topic.id} for topic in scene.topics[1:] + scene.missing[:1]]
    scene.ask("DeleteTopics", [6], topics=by_id, **patient)
    scene.ask("DeleteTopics", [6], topics=scene.each_topic(), **patient)
    for name in scene.names:
        # Kafka creates in the background, so only a denial is the same.
        topics = [{"name": f"{name}-first-use"}]
        scene.ask_verdict("Metadata", lambda answer: answer.topics[0].error_code, topics=topics)


@pytest.mark.parametrize("user", ["nobody", "partial", "fenced-off", "operator"])
@on_both
def test_each_request_gets_what_the_acls_allow(peer, connect, user):
    asker = acls.log_in(connect(peer.broker.for_users), user)
    asker.versions, asker.answers = peer.versions, peer.answers
    with peer.unnoted():
        scene = Scene(peer, asker)
        scene.grant(user)
        for requests in (
            describe_topics,
            use_records,
            use_groups,
            use_transactions,
            run_the_cluster,
            change_topics,
        ):
            requests(scene)
    hidden = asker.metadata(scene.names[2], create=True)
    assert hidden.error_code == errors.TOPIC_AUTHORIZATION_FAILED
