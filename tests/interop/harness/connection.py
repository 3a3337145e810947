"""One socket to a broker, carrying raw requests."""

import socket
import struct
from collections import deque

from harness.process import DEADLINE_S


class Connection:
    def __init__(self, peer):
        self._peer = peer
        self._socket = socket.create_connection(("127.0.0.1", peer.broker.port), DEADLINE_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._awaited = deque()
        self._correlation_id = 0

    def encode(self, api, version, **fields):
        """A request's frame without its length. Its response is awaited from now on."""
        self._correlation_id += 1
        if fields.get("acks") != 0:
            self._awaited.append((api, version, self._correlation_id))
        return self._peer.codec.encode(api, version, self._correlation_id, fields)

    def send_frame(self, frame, length=None):
        self._socket.sendall(struct.pack(">i", len(frame) if length is None else length) + frame)

    def send(self, api, version=None, **fields):
        self.send_frame(self.encode(api, self._peer.version(api, version), **fields))

    def receive(self):
        api, version, expected_id = self._awaited.popleft()
        frame = self._read(struct.unpack(">i", self._read(4))[0])
        correlation_id, body = self._peer.codec.decode(api, version, frame)
        assert correlation_id == expected_id
        self._peer.note(api, version, body)
        return body

    def call(self, api, version=None, **fields):
        self.send(api, version, **fields)
        return self.receive()

    def _read(self, count):
        data = bytearray()
        while len(data) < count:
            chunk = self._socket.recv(count - len(data))
            assert chunk, "the broker closed the connection"
            data += chunk
        return bytes(data)

    def was_closed(self):
        """Waits for the broker to close the connection (true) or to send something (false)."""
        try:
            return self._socket.recv(1) == b""
        except ConnectionResetError:
            return True

    def close(self):
        self._socket.close()
