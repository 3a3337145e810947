"""Single requests to one particular broker, with no JVM. A client library would ask whichever it likes."""

import socket

from kafka.protocol.consumer import (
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


def _coordinator(address, group, timeout_s):
    request = FindCoordinatorRequest(version=3, key=group, key_type=0)
    found = _accepted(_ask(address, request, FindCoordinatorResponse, timeout_s))
    return found.host, found.port


def commit(address, group, topic, index, offset, timeout_s):
    """Goes to the coordinator that the broker at `address` names."""
    topic_class = OffsetCommitRequest.OffsetCommitRequestTopic
    partition = topic_class.OffsetCommitRequestPartition(partition_index=index, committed_offset=offset)
    request = OffsetCommitRequest(
        version=8, group_id=group, topics=[topic_class(name=topic, partitions=[partition])]
    )
    answer = _ask(_coordinator(address, group, timeout_s), request, OffsetCommitResponse, timeout_s)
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
