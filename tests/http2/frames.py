"""An HTTP/2 client that sends exactly the frames that a test specifies, valid or not."""

import collections
import enum
import socket
import struct
from dataclasses import dataclass, field

from support.packages import import_debian_module

hpack = import_debian_module("hpack")

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DEFAULT_WINDOW, MAX_WINDOW, MAX_STREAM_ID = 65535, 2**31 - 1, 2**31 - 1
DEFAULT_FRAME_SIZE = 16384
END_STREAM, ACK, END_HEADERS, PADDED, HAS_PRIORITY = 0x1, 0x1, 0x4, 0x8, 0x20

Type = enum.IntEnum("Type", start=0, names="""DATA HEADERS PRIORITY RST_STREAM SETTINGS PUSH_PROMISE
    PING GOAWAY WINDOW_UPDATE CONTINUATION""")
Setting = enum.IntEnum("Setting", """HEADER_TABLE_SIZE ENABLE_PUSH MAX_CONCURRENT_STREAMS
    INITIAL_WINDOW_SIZE MAX_FRAME_SIZE MAX_HEADER_LIST_SIZE""")
Error = enum.IntEnum("Error", start=0, names="""NO_ERROR PROTOCOL_ERROR INTERNAL_ERROR
    FLOW_CONTROL_ERROR SETTINGS_TIMEOUT STREAM_CLOSED FRAME_SIZE_ERROR REFUSED_STREAM CANCEL
    COMPRESSION_ERROR CONNECT_ERROR ENHANCE_YOUR_CALM INADEQUATE_SECURITY HTTP_1_1_REQUIRED""")
Frame = collections.namedtuple("Frame", "type flags stream_id payload")
Goaway = collections.namedtuple("Goaway", "last_stream_id error debug_data")


def pack_integer(value):
    return struct.pack(">I", value)


def make_frame(frame_type, stream_id=0, payload=b"", flags=0):
    return len(payload).to_bytes(3, "big") + struct.pack(
        ">BBI", frame_type, flags, stream_id) + payload


def make_settings(**values):
    pairs = [struct.pack(">HI", Setting[name.upper()], value) for name, value in values.items()]
    return make_frame(Type.SETTINGS, 0, b"".join(pairs))


def make_reset(stream_id, error=Error.CANCEL):
    return make_frame(Type.RST_STREAM, stream_id, pack_integer(error))


def make_window_update(stream_id, increment):
    return make_frame(Type.WINDOW_UPDATE, stream_id, pack_integer(increment))


def make_fields(path, *extra_fields, method="GET"):
    return [(":method", method), (":scheme", "http"), (":authority", "localhost"), (":path", path),
            *extra_fields]


def encode_fields(fields):
    """Encodes literals that are not indexed, so that the result is valid on any connection."""
    block = bytearray()
    for name, value in fields:
        block.append(0)
        for text in (name, value):
            block += hpack.hpack.encode_integer(len(text), 7) + text.encode("latin-1")
    return bytes(block)


def make_header_frames(stream_id, block, end_stream=True, frame_size=DEFAULT_FRAME_SIZE):
    offsets = range(0, max(len(block), 1), frame_size)
    return b"".join(
        make_frame(
            Type.CONTINUATION if offset else Type.HEADERS, stream_id,
            block[offset:offset + frame_size],
            (END_STREAM if end_stream and not offset else 0)
            | (END_HEADERS if offset == offsets[-1] else 0))
        for offset in offsets)


def make_headers(stream_id, fields, end_stream=True):
    return make_header_frames(stream_id, encode_fields(fields), end_stream)


@dataclass
class Stream:
    """What the server has sent on one stream."""

    id: int
    interim_statuses: list = field(default_factory=list)
    status: int | None = None
    fields: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    trailers: dict = field(default_factory=dict)
    has_ended: bool = False
    reset_error: Error | None = None
    # The server's WINDOW_UPDATE increments, minus the bytes sent.
    window_change: int = 0


class Connection:
    """Acknowledges SETTINGS and, unless `answers_pings` is cleared, PING. It never opens a window
    unless told to. `streams[0]` has the connection's window."""

    def __init__(self, client_socket):
        self.socket = client_socket
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input_buffer = bytearray()
        self.decoder = hpack.Decoder(max_header_list_size=1 << 20)
        self.frames, self.goaways, self.pings, self.ping_replies = [], [], [], []
        self.streams = {0: Stream(0)}
        self.settings = {Setting.INITIAL_WINDOW_SIZE: DEFAULT_WINDOW}
        self.settings_ack_count = 0
        self.next_stream_id = 1
        self.answers_pings = True
        self.is_closed = False

    def start(self, **settings):
        self.send(PREFACE, make_settings(**settings))
        self.receive_until(lambda: self.settings_ack_count)
        return self

    def send(self, *frames):
        """Ignores a closed connection, which the next read reports."""
        try:
            self.socket.sendall(b"".join(frames))
        except ConnectionError:
            pass

    def get_stream(self, stream_id):
        return self.streams.setdefault(stream_id, Stream(stream_id))

    def allocate_stream(self):
        self.next_stream_id += 2
        return self.get_stream(self.next_stream_id - 2)

    def open_stream(self, fields, end_stream=True):
        stream = self.allocate_stream()
        self.send(make_headers(stream.id, fields, end_stream))
        return stream

    def get_send_window(self, stream):
        return min(DEFAULT_WINDOW + self.streams[0].window_change,
                   self.settings[Setting.INITIAL_WINDOW_SIZE] + stream.window_change)

    def send_data(self, stream, data, end_stream=False):
        """Waits for the server's windows."""
        remaining = memoryview(data)
        while remaining:
            self.receive_until(lambda: self.get_send_window(stream) > 0)
            size = min(len(remaining), DEFAULT_FRAME_SIZE, self.get_send_window(stream))
            self.send(make_frame(Type.DATA, stream.id, bytes(remaining[:size])))
            stream.window_change -= size
            self.streams[0].window_change -= size
            remaining = remaining[size:]
        if end_stream:
            self.send(make_frame(Type.DATA, stream.id, flags=END_STREAM))

    def receive_bytes(self, size):
        while len(self.input_buffer) < size:
            try:
                chunk = self.socket.recv(1 << 18)
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise EOFError
            self.input_buffer += chunk
        data = bytes(self.input_buffer[:size])
        del self.input_buffer[:size]
        return data

    def receive_frame(self):
        header = self.receive_bytes(9)
        payload = self.receive_bytes(int.from_bytes(header[:3], "big"))
        self.frames.append(Frame(*struct.unpack(">BBI", header[3:]), payload))
        return self.frames[-1]

    def process_headers(self, stream, frame):
        block = frame.payload
        while not frame.flags & END_HEADERS:
            frame = self.receive_frame()
            assert (frame.type, frame.stream_id) == (Type.CONTINUATION, stream.id), frame
            block += frame.payload
        fields = dict(self.decoder.decode(block))
        if stream.status:
            stream.trailers = fields
        elif (status := int(fields.pop(":status"))) < 200:
            stream.interim_statuses.append(status)
        else:
            stream.status, stream.fields = status, fields

    def process_frame(self, frame):
        stream = self.get_stream(frame.stream_id)
        value = int.from_bytes(frame.payload[:4], "big")
        match frame.type:
            case Type.DATA | Type.HEADERS:
                assert not stream.has_ended and stream.reset_error is None, frame
                if frame.type == Type.DATA:
                    stream.body += frame.payload
                else:
                    self.process_headers(stream, frame)
                stream.has_ended = bool(frame.flags & END_STREAM)
            case Type.RST_STREAM if stream.reset_error is None:
                stream.reset_error = Error(value)
            case Type.SETTINGS if frame.flags & ACK:
                self.settings_ack_count += 1
            case Type.SETTINGS:
                self.settings.update(struct.iter_unpack(">HI", frame.payload))
                self.send(make_frame(Type.SETTINGS, flags=ACK))
            case Type.PING if frame.flags & ACK:
                self.ping_replies.append(frame.payload)
            case Type.PING:
                self.pings.append(frame.payload)
                if self.answers_pings:
                    self.send(make_frame(Type.PING, 0, frame.payload, ACK))
            case Type.GOAWAY:
                error = Error(int.from_bytes(frame.payload[4:8], "big"))
                self.goaways.append(Goaway(value, error, frame.payload[8:]))
            case Type.WINDOW_UPDATE:
                stream.window_change += value

    def receive_until(self, condition):
        while not condition():
            assert not self.is_closed, f"the connection closed after {self.goaways}"
            try:
                self.process_frame(self.receive_frame())
            except EOFError:
                self.is_closed = True

    def receive_response(self, stream):
        self.receive_until(lambda: stream.has_ended or stream.reset_error is not None)
        return stream

    def receive_until_closed(self):
        self.receive_until(lambda: self.is_closed)

    def fetch(self, path, *extra_fields, method="GET"):
        fields = make_fields(path, *extra_fields, method=method)
        return self.receive_response(self.open_stream(fields))
