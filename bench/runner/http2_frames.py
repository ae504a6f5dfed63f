"""Opens the idle HTTP/2 connections and streams of the memory rows."""

import enum
import socket
from collections.abc import Iterator

from .process import BenchError

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
FRAME_HEADER_SIZE = 9
END_STREAM = ACK = 0x1
END_HEADERS = 0x4

# HPACK: indexes into the static table, and literals that are not added to the dynamic table.
METHOD_GET, METHOD_POST, STATUS_200 = b"\x82", b"\x83", b"\x88"
SCHEME_PATH_AUTHORITY = b"\x86" b"\x04\x0a/plaintext" b"\x01\x09localhost"


class FrameType(enum.IntEnum):
    DATA = 0
    HEADERS = 1
    RST_STREAM = 3
    SETTINGS = 4
    PING = 6
    GOAWAY = 7


def encode_frame(frame_type: FrameType, flags: int, stream_id: int, payload: bytes = b"") -> bytes:
    size = len(payload).to_bytes(3, "big")
    return size + bytes([frame_type, flags]) + stream_id.to_bytes(4, "big") + payload


def receive_exactly(client: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (part := client.recv(size - len(data))):
            raise BenchError("the server closed a connection")
        data += part
    return data


def receive_frames(client: socket.socket) -> Iterator[tuple[int, int, bytes]]:
    """Yields the type, flags and payload of each frame, and acknowledges SETTINGS."""
    while True:
        header = receive_exactly(client, FRAME_HEADER_SIZE)
        frame_type, flags = header[3], header[4]
        payload = receive_exactly(client, int.from_bytes(header[:3], "big"))
        if frame_type in (FrameType.RST_STREAM, FrameType.GOAWAY):
            raise BenchError(f"the server sent {FrameType(frame_type).name} {payload!r}")
        if frame_type == FrameType.SETTINGS and not flags & ACK:
            client.sendall(encode_frame(FrameType.SETTINGS, ACK, 0))
        yield frame_type, flags, payload


def complete_first_request(client: socket.socket) -> None:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    fields = METHOD_GET + SCHEME_PATH_AUTHORITY
    request = encode_frame(FrameType.HEADERS, END_STREAM | END_HEADERS, 1, fields)
    client.sendall(PREFACE + encode_frame(FrameType.SETTINGS, 0, 0) + request)
    for frame_type, flags, payload in receive_frames(client):
        if frame_type == FrameType.HEADERS and not payload.startswith(STATUS_200):
            raise BenchError(f"the response's fields are {payload!r}; expected status 200")
        if frame_type in (FrameType.HEADERS, FrameType.DATA) and flags & END_STREAM:
            return


def open_idle_streams(client: socket.socket, stream_count: int) -> None:
    """Follows complete_first_request. Each stream is a POST whose body never arrives."""
    fields = METHOD_POST + SCHEME_PATH_AUTHORITY
    requests = b"".join(
        encode_frame(FrameType.HEADERS, END_HEADERS, 3 + 2 * index, fields)
        for index in range(stream_count)
    )
    # The response to the PING shows that the server has processed the requests.
    client.sendall(requests + encode_frame(FrameType.PING, 0, 0, bytes(8)))
    for frame_type, _, _ in receive_frames(client):
        if frame_type == FrameType.HEADERS:
            raise BenchError("the server responded before the request's body")
        if frame_type == FrameType.PING:
            return
