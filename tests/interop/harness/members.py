"""Group members that make one raw request at a time, in both protocols."""

import struct

from harness import errors


def subscription(topic):
    """The classic consumer protocol's metadata, version 0."""
    return struct.pack(">hih", 0, 1, len(topic.name)) + topic.name.encode() + struct.pack(">i", -1)


def _assigned_partitions(assignment):
    """The partitions in the classic consumer protocol's assignment of at most one topic."""
    if not assignment or struct.unpack_from(">i", assignment, 2) == (0,):
        return []
    count_at = 8 + struct.unpack_from(">h", assignment, 6)[0]
    [count] = struct.unpack_from(">i", assignment, count_at)
    return sorted(struct.unpack_from(f">{count}i", assignment, count_at + 4))


def await_shares(peer, group, sizes):
    """Waits for a stable classic group with shares of these sizes. Returns them by client id."""

    def settled():
        described = peer.describe_group(group)
        shares = {m.client_id: _assigned_partitions(m.member_assignment) for m in described.members}
        is_even = sorted(map(len, shares.values())) == sorted(sizes)
        return described.group_state == "Stable" and is_even and shares

    return peer.wait_for(settled, f"shares of {sizes} partitions")


class ClassicMember:
    """`version` caps every API's version. Other fields go into each JoinGroup."""

    def __init__(self, peer, group, version=99, instance=None, protocols=None, **fields):
        self.peer, self.group, self.version, self.instance = peer, group, version, instance
        self.protocols = {"default": b"metadata"} if protocols is None else protocols
        timeouts = {"session_timeout_ms": 300_000, "rebalance_timeout_ms": 300_000}
        self.fields = timeouts | {"protocol_type": "workers"} | fields
        self.connection = peer.connect()
        self.id, self.generation, self.protocol = "", -1, None

    def _version(self, api):
        return min(self.version, self.peer.version(api))

    def _identity(self):
        return {"member_id": self.id, "group_instance_id": self.instance}

    def _send(self, api, **fields):
        request = {"group_id": self.group} | self._identity() | fields
        self.connection.send(api, self._version(api), **request)

    def send_join(self):
        protocols = [{"name": name, "metadata": data} for name, data in self.protocols.items()]
        self._send("JoinGroup", protocols=protocols, **self.fields)

    def begin_join(self):
        """Gets a member id if one is needed, and sends the join that may wait for others."""
        if not self.id and not self.instance and self.version >= 4:
            self.send_join()
            self.id = self.connection.receive().member_id
        self.send_join()

    def end_join(self):
        answer = self.connection.receive()
        if answer.error_code == errors.NONE:
            self.id, self.generation = answer.member_id, answer.generation_id
            self.protocol = answer.protocol_name
        return answer

    def join(self):
        self.begin_join()
        return self.end_join()

    def send_sync(self, shares=None, **fields):
        shares = [{"member_id": m.id, "assignment": share} for m, share in (shares or {}).items()]
        protocol = {"protocol_type": self.fields["protocol_type"], "protocol_name": self.protocol}
        if self.protocol is None:
            protocol["protocol_name"] = "default"
        self._send("SyncGroup", generation_id=self.generation, assignments=shares, **protocol | fields)

    def sync(self, shares=None, **fields):
        self.send_sync(shares, **fields)
        return self.connection.receive()

    def heartbeat(self):
        self._send("Heartbeat", generation_id=self.generation)
        return self.connection.receive().error_code

    def commit(self, topic, offset):
        member = self._identity() | {"generation_id_or_member_epoch": self.generation}
        return self.peer.commit(self.group, topic, offset, **member)

    def leave(self):
        request = {"group_id": self.group, "member_id": self.id, "members": [self._identity()]}
        answer = self.connection.call("LeaveGroup", self._version("LeaveGroup"), **request)
        return answer.members[0].error_code if answer.members else answer.error_code


def await_state(peer, group, state):
    peer.wait_for(lambda: peer.describe_group(group).group_state == state, state)


def stable_member(peer, share=b"share 0", **fields):
    """The only member of a new group."""
    member = ClassicMember(peer, peer.new_group(), **fields)
    assert member.join().error_code == errors.NONE
    assert member.sync({member: share}).error_code == errors.NONE
    return member


def rebalance(joiner, leader):
    """`joiner` starts a rebalance of a group of two, which ends stable."""
    joiner.begin_join()
    await_state(leader.peer, leader.group, "PreparingRebalance")
    assert leader.join().leader == joiner.end_join().leader == leader.id
    leader.sync({leader: b"share 0", joiner: b"share 1"})
    assert joiner.sync().assignment == b"share 1"


class ConsumerMember:
    """A member in the consumer protocol (KIP-848), for one topic."""

    def __init__(self, peer, group, topic, member_id="member-a", version=None):
        self.peer, self.group, self.topic, self.version = peer, group, topic, version
        self.id, self.epoch, self.partitions = member_id, 0, []

    def heartbeat(self, **fields):
        request = {"group_id": self.group, "member_id": self.id, "member_epoch": self.epoch}
        answer = self.peer.call("ConsumerGroupHeartbeat", self.version, **request | fields)
        if answer.error_code == errors.NONE:
            self.id, self.epoch = answer.member_id or self.id, answer.member_epoch
            if answer.assignment is not None:
                topics = answer.assignment.topic_partitions
                self.partitions = sorted(index for each in topics for index in each.partitions)
        return answer

    def join(self, **fields):
        first = {
            "member_epoch": 0,
            "rebalance_timeout_ms": 300_000,
            "subscribed_topic_names": [self.topic.name],
            "topic_partitions": [],
        }
        return self.heartbeat(**first | fields)

    def acknowledge(self):
        """Reports that it owns just what it was last told to."""
        owned = [{"topic_id": self.topic.id, "partitions": self.partitions}]
        return self.heartbeat(topic_partitions=owned if self.partitions else [])

    def commit(self, offset, epoch=None, version=None):
        epoch = self.epoch if epoch is None else epoch
        member = {"member_id": self.id, "generation_id_or_member_epoch": epoch}
        return self.peer.commit(self.group, self.topic, offset, version=version, **member)
