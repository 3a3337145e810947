"""Version negotiation, and what a bad frame does to a connection."""

import struct

import pytest

from harness import errors
from harness.compare import on_both

SOFTWARE = {"client_software_name": "interop", "client_software_version": "1"}


def test_every_advertised_version_is_one_of_kafkas_from_its_lowest(kafka, broker, connect):
    theirs = connect(kafka).versions
    for api, ours in connect(broker).versions.items():
        assert ours[0] == theirs[api][0], api
        assert ours[-1] <= theirs[api][-1], api


@on_both
def test_the_versions_that_old_librdkafka_needs_are_advertised(peer):
    with peer.unnoted():
        apis = {peer.codec.api_names[api.api_key]: api for api in peer.call("ApiVersions", 0).api_keys}
    assert apis["Produce"].min_version == 0
    assert apis["Metadata"].min_version == 0
    assert apis["Fetch"].min_version <= 12 <= apis["Fetch"].max_version


@on_both
def test_api_versions_is_answered_with_a_plain_header_in_every_version(peer):
    with peer.unnoted():
        for version in peer.versions["ApiVersions"]:
            answer = peer.call("ApiVersions", version, **SOFTWARE)
            assert answer.error_code == errors.NONE
            assert answer.api_keys


@on_both
def test_a_too_new_api_versions_gets_the_range_and_may_try_again(peer):
    connection = peer.connect()
    frame = connection.encode("ApiVersions", 0)
    # Version 99 would have tagged fields in its header.
    connection.send_frame(frame[:2] + struct.pack(">h", 99) + frame[4:] + b"\0")
    with peer.unnoted():
        answer = connection.receive()
        assert answer.error_code == errors.UNSUPPORTED_VERSION
        [api] = [api for api in answer.api_keys if api.api_key == 18]
        assert connection.call("ApiVersions", api.max_version, **SOFTWARE).error_code == errors.NONE


@on_both
def test_a_malformed_software_name_is_refused(peer):
    answer = peer.call("ApiVersions", 3, **SOFTWARE | {"client_software_name": "not valid!"})
    assert answer.error_code == errors.INVALID_REQUEST


@on_both
def test_bytes_after_a_request_are_ignored(peer):
    topic = peer.create_topic()
    requests = {"Metadata": {"topics": []}, "Fetch": peer.fetch_request(topic, {0: 0})}
    for api, fields in requests.items():
        frame = peer.connection.encode(api, peer.version(api), **fields)
        peer.connection.send_frame(frame + b"\1\2\3")
        assert peer.connection.receive().error_code == errors.NONE


def header(api_key, version):
    return struct.pack(">hhih", api_key, version, 1, 1) + b"x"


EMPTY_PRODUCE = struct.pack(">hii", 1, 1000, 0)
BAD_FRAMES = {
    "unknown api": (header(999, 0), None),
    "too new a version": (header(3, 99) + b"\0\0\0\0", None),
    "too old a version": (header(1, 3) + bytes(20), None),
    "advertised produce v0": (header(0, 0) + EMPTY_PRODUCE, None),
    "advertised produce v2": (header(0, 2) + EMPTY_PRODUCE, None),
    "cut header": (header(3, 1)[:5], None),
    "cut body": (header(3, 1) + struct.pack(">ih", 1, 20) + b"short", None),
    "array longer than the frame": (header(19, 2) + struct.pack(">i", 2**31 - 1), None),
    "empty": (b"", None),
    "negative length": (b"", -1),
    "over socket.request.max.bytes": (b"", 100 * 2**20 + 1),
}


@pytest.mark.parametrize("case", BAD_FRAMES)
@on_both
def test_a_bad_frame_closes_only_its_own_connection(peer, case):
    victim = peer.connect()
    victim.send_frame(*BAD_FRAMES[case])
    assert victim.was_closed()
    assert len(peer.call("Metadata", topics=[]).brokers) == 1
