"""Single requests to one particular broker, with no JVM. A client library would ask whichever it likes."""

import socket

from kafka.protocol.consumer import (
    ListOffsetsRequest,
    ListOffsetsResponse,
    OffsetCommitRequest,
    OffsetCommitResponse,
    OffsetFetchRequest,
    OffsetFetchResponse,
)
from kafka.protocol.metadata import (
    FindCoordinatorRequest,
    FindCoordinatorResponse,
    MetadataRequest,
    MetadataResponse,
)


class Refused(OSError):
    """The broker answered with an error code."""


def _ask(address, request, response_class, timeout_s):
    request.with_header()
    with socket.create_connection(address, timeout_s) as connection, connection.makefile("rb") as stream:
        connection.sendall(request.encode(header=True, framed=True))
        size = int.from_bytes(stream.read(4), "big")
        if not size or len(frame := stream.read(size)) < size:
            raise ConnectionResetError(f"{address} closed the connection")
    return response_class.decode(frame, request.version, header=True)


def _accepted(answer):
    if answer.error_code:
        raise Refused(f"error {answer.error_code}")
    return answer


def metadata_at(address, timeout_s):
    return _ask(address, MetadataRequest(version=9, topics=None), MetadataResponse, timeout_s)


def coordinator_of(address, key, key_type, timeout_s):
    request = FindCoordinatorRequest(version=3, key=key, key_type=key_type)
    return _accepted(_ask(address, request, FindCoordinatorResponse, timeout_s))


def _coordinator(address, group, timeout_s):
    found = coordinator_of(address, group, 0, timeout_s)
    return found.host, found.port


def commit(address, group, topic, index, offset, timeout_s):
    """Goes to the coordinator that the broker at `address` names."""
    commit_at(_coordinator(address, group, timeout_s), group, topic, index, offset, timeout_s)


def commit_at(coordinator, group, topic, index, offset, timeout_s):
    topic_class = OffsetCommitRequest.OffsetCommitRequestTopic
    partition = topic_class.OffsetCommitRequestPartition(partition_index=index, committed_offset=offset)
    request = OffsetCommitRequest(
        version=8, group_id=group, topics=[topic_class(name=topic, partitions=[partition])]
    )
    answer = _ask(coordinator, request, OffsetCommitResponse, timeout_s)
    _accepted(answer.topics[0].partitions[0])


def committed(address, group, timeout_s):
    """The group's offsets by topic and partition."""
    request = OffsetFetchRequest(version=7, group_id=group, topics=None)
    answer = _accepted(_ask(_coordinator(address, group, timeout_s), request, OffsetFetchResponse, timeout_s))
    return {
        (topic.name, it.partition_index): it.committed_offset
        for topic in answer.topics
        for it in topic.partitions
    }


def stable_offsets_at(coordinator, group, topic, indexes, timeout_s):
    """By partition, without those that an open transaction has an offset for."""
    topics = [OffsetFetchRequest.OffsetFetchRequestTopic(name=topic, partition_indexes=indexes)]
    request = OffsetFetchRequest(version=7, group_id=group, topics=topics, require_stable=True)
    [answer] = _accepted(_ask(coordinator, request, OffsetFetchResponse, timeout_s)).topics
    return {it.partition_index: it.committed_offset for it in answer.partitions if not it.error_code}


def ends_of(address, partitions, timeout_s):
    """For each (topic, index), its leader's last stable offset and high watermark."""
    metadata = metadata_at(address, timeout_s)
    brokers = {broker.node_id: (broker.host, broker.port) for broker in metadata.brokers}
    leaders = {(t.name, it.partition_index): it.leader_id for t in metadata.topics for it in t.partitions}
    topic_class = ListOffsetsRequest.ListOffsetsTopic

    def end(topic, index, isolation_level):
        if (leader := brokers.get(leaders.get((topic, index)))) is None:
            raise Refused(f"{topic}-{index} has no leader")
        wanted = [topic_class.ListOffsetsPartition(partition_index=index, timestamp=-1)]
        topics = [topic_class(name=topic, partitions=wanted)]
        request = ListOffsetsRequest(version=5, replica_id=-1, isolation_level=isolation_level, topics=topics)
        return _accepted(_ask(leader, request, ListOffsetsResponse, timeout_s).topics[0].partitions[0]).offset

    return {partition: (end(*partition, 1), end(*partition, 0)) for partition in partitions}
