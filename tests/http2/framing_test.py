"""Frames, streams, settings and flow control. The numbers are sections of RFC 9113."""

import struct

from examples.programs import make_test_data
from http2.frames import (
    ACK, DEFAULT_FRAME_SIZE, DEFAULT_WINDOW, END_HEADERS, END_STREAM, HAS_PRIORITY, MAX_STREAM_ID,
    MAX_WINDOW, PADDED, PREFACE, Connection, Error, Setting, Type, encode_fields, hpack,
    make_fields, make_frame, make_header_frames, make_headers, make_reset, make_settings,
    make_window_update, pack_integer,
)
from http2.peer import HELLO, PeerTestCase

BLOCK = encode_fields(make_fields("/hello"))
OPEN_STREAM = make_headers(1, make_fields("/stall", method="POST"), end_stream=False)
HALF_CLOSED_STREAM = make_headers(1, make_fields("/stall"))
PARTIAL_HEADERS = make_frame(Type.HEADERS, 1, BLOCK[:5], END_STREAM)
PING = make_frame(Type.PING, 0, b"12345678")
UNKNOWN_TYPE = 0xF0

CONNECTION_ERRORS = {
    Error.PROTOCOL_ERROR: {
        "4.3 PING inside a header block": PARTIAL_HEADERS + PING,
        "4.3 HEADERS inside a header block": PARTIAL_HEADERS + make_header_frames(3, BLOCK),
        "5.1 DATA on an idle stream": make_frame(Type.DATA, 1, b"x"),
        "5.1 RST_STREAM on an idle stream": make_reset(1),
        "5.1 WINDOW_UPDATE on an idle stream": make_window_update(1, 1),
        "5.1.1 an even stream ID": make_header_frames(2, BLOCK),
        "5.5 an unknown frame inside a header block": PARTIAL_HEADERS + make_frame(UNKNOWN_TYPE),
        "6.1 DATA on stream 0": make_frame(Type.DATA, 0, b"x"),
        "6.1 too much padding": OPEN_STREAM + make_frame(Type.DATA, 1, b"\2x", PADDED),
        "6.2 HEADERS on stream 0": make_header_frames(0, BLOCK),
        "6.2 too much padding": make_frame(Type.HEADERS, 1, b"\xff" + BLOCK, PADDED | END_HEADERS),
        "6.3 PRIORITY on stream 0": make_frame(Type.PRIORITY, 0, b"\0\0\0\1\0"),
        "6.4 RST_STREAM on stream 0": make_reset(0),
        "6.5 SETTINGS on a stream": make_frame(Type.SETTINGS, 1),
        "6.5.2 ENABLE_PUSH of 2": make_settings(enable_push=2),
        "6.5.2 a small MAX_FRAME_SIZE": make_settings(max_frame_size=DEFAULT_FRAME_SIZE - 1),
        "6.5.2 a large MAX_FRAME_SIZE": make_settings(max_frame_size=1 << 24),
        "6.7 PING on a stream": make_frame(Type.PING, 1, bytes(8)),
        "6.8 GOAWAY on a stream": make_frame(Type.GOAWAY, 1, bytes(8)),
        "6.9 an increment of 0": make_window_update(0, 0),
        "6.10 CONTINUATION without HEADERS": make_frame(Type.CONTINUATION, 1, BLOCK, END_HEADERS),
        "6.10 CONTINUATION after END_HEADERS": OPEN_STREAM + make_frame(Type.CONTINUATION, 1),
        "6.10 CONTINUATION on another stream": PARTIAL_HEADERS + make_frame(Type.CONTINUATION, 3),
        "8.4 PUSH_PROMISE": OPEN_STREAM + make_frame(
            Type.PUSH_PROMISE, 1, pack_integer(2) + BLOCK, END_HEADERS),
    },
    Error.FRAME_SIZE_ERROR: {
        "4.2 a large HEADERS": make_frame(Type.HEADERS, 1, bytes(DEFAULT_FRAME_SIZE + 1)),
        "6.4 a short RST_STREAM": OPEN_STREAM + make_frame(Type.RST_STREAM, 1, bytes(3)),
        "6.5 an acknowledgement with a payload": make_frame(Type.SETTINGS, 0, bytes(6), ACK),
        "6.5 a partial setting": make_frame(Type.SETTINGS, 0, bytes(5)),
        "6.7 a short PING": make_frame(Type.PING, 0, bytes(7)),
        "6.9 a short WINDOW_UPDATE": make_frame(Type.WINDOW_UPDATE, 0, bytes(3)),
    },
    Error.FLOW_CONTROL_ERROR: {
        "6.5.2 a large INITIAL_WINDOW_SIZE": make_settings(initial_window_size=MAX_WINDOW + 1),
        "6.9.1 the window overflows": make_window_update(0, MAX_WINDOW),
    },
    Error.COMPRESSION_ERROR: {
        "4.3 a truncated field": make_header_frames(1, BLOCK[:-1]),
        "4.3 index 0": make_header_frames(1, BLOCK + b"\x80"),
        "4.3 an index outside the table": make_header_frames(1, BLOCK + b"\xfe"),
        "4.3 invalid Huffman padding": make_header_frames(1, BLOCK + b"\0\1a\x81\0"),
        "4.3.1 a table above the limit": make_header_frames(1, b"\x3f\xff\xff\xff\x7f" + BLOCK),
        "4.3.1 a table size after a field": make_header_frames(1, BLOCK + b"\x20"),
    },
}

# Section 5.4 allows a connection error in place of any stream error.
STREAM_ERRORS = {
    Error.PROTOCOL_ERROR: {"6.9 an increment of 0": OPEN_STREAM + make_window_update(1, 0)},
    Error.FRAME_SIZE_ERROR: {
        "4.2 a large DATA": OPEN_STREAM + make_frame(Type.DATA, 1, bytes(DEFAULT_FRAME_SIZE + 1)),
        "6.3 a short PRIORITY": OPEN_STREAM + make_frame(Type.PRIORITY, 1, bytes(4)),
    },
    Error.FLOW_CONTROL_ERROR: {
        "6.9.1 the window overflows": OPEN_STREAM + make_window_update(1, MAX_WINDOW),
    },
    Error.STREAM_CLOSED: {
        "5.1 DATA after END_STREAM": HALF_CLOSED_STREAM + make_frame(Type.DATA, 1, b"x"),
        "5.1 HEADERS after END_STREAM": HALF_CLOSED_STREAM + make_headers(1, [("a", "b")]),
    },
}


def list_cases(table):
    return [(name, frames, error) for error in table for name, frames in table[error].items()]


class PrefaceTest(PeerTestCase):
    def test_the_server_starts_with_settings(self):
        connection = self.connect()
        self.assertEqual(connection.frames[0][:3], (Type.SETTINGS, 0, 0))
        self.assertGreaterEqual(connection.settings[Setting.MAX_CONCURRENT_STREAMS], 100)
        self.assertEqual(connection.settings.get(Setting.ENABLE_PUSH, 0), 0)

    def test_a_preface_that_arrives_byte_by_byte(self):
        connection, other = Connection(self.server.connect()), self.connect()
        for byte in PREFACE + make_settings():
            connection.send(bytes([byte]))
            self.assert_usable(other)  # The loop has read the byte by then.
        self.assert_usable(connection)

    def test_a_request_in_the_same_segment_as_the_preface(self):
        connection = Connection(self.server.connect())
        connection.send(PREFACE, make_settings(), make_header_frames(1, BLOCK))
        self.assertEqual(connection.receive_response(connection.get_stream(1)).body, HELLO)

    def test_the_preface_must_end_with_settings(self):
        connection = Connection(self.server.connect())
        connection.send(PREFACE, PING)
        self.assert_connection_error(connection, Error.PROTOCOL_ERROR)

    def test_http_1_is_served_on_the_same_port(self):
        for method in (b"GET", b"PR", b"PRIME"):
            client = self.server.connect()
            client.sendall(method + b" /hello HTTP/1.1\r\nHost: a\r\n\r\n")
            self.assertRegex(client.recv(4096), rb"\AHTTP/1.1 200")

    def test_a_corrupt_preface_closes_the_connection(self):
        connection = Connection(self.server.connect())
        preface = PREFACE.replace(b"SM", b"XX")
        connection.send(preface, make_settings(), make_header_frames(1, BLOCK))
        connection.receive_until_closed()
        self.assertIsNone(connection.get_stream(1).status)


class ErrorTest(PeerTestCase):
    def test_connection_errors(self):
        other = self.connect()
        for name, frames, error in list_cases(CONNECTION_ERRORS):
            with self.subTest(name):
                connection = self.connect()
                connection.send(frames)
                self.assert_connection_error(connection, error)
        self.wait_for_stalled_count(other, 0)

    def test_stream_errors(self):
        for name, frames, error in list_cases(STREAM_ERRORS):
            with self.subTest(name):
                connection = self.connect()
                stream = connection.allocate_stream()
                connection.send(frames)
                self.assert_stream_error(connection, stream, error)
        self.wait_for_stalled_count(self.connect(), 0)

    def test_a_lower_stream_id_is_not_served(self):
        connection = self.connect()
        connection.next_stream_id = 5
        self.assert_usable(connection)
        connection.send(make_header_frames(3, BLOCK))
        later = connection.open_stream(make_fields("/hello"))
        connection.receive_until(lambda: later.has_ended or connection.is_closed)
        self.assertIsNone(connection.get_stream(3).status)


class ValidFramesTest(PeerTestCase):
    def test_unknown_and_unused_parts_are_ignored(self):
        connection = self.connect()
        connection.send(
            make_frame(UNKNOWN_TYPE, 0, b"abc", 0xFF), make_frame(UNKNOWN_TYPE, 7),
            make_frame(Type.SETTINGS, 0, struct.pack(">HI", 0xF0F0, 1)),
            make_frame(Type.PRIORITY, 101, b"\0\0\0\0\xff"),
            make_frame(Type.PING, 0, b"response", ACK),
            make_frame(Type.PING, 1 << 31, b"reserved", 0xFE))
        self.assert_usable(connection)
        self.assertEqual((connection.ping_replies, connection.settings_ack_count),
                         ([b"reserved"], 2))

    def test_padding_and_priority_are_not_data(self):
        connection = self.connect()
        block = encode_fields(make_fields("/echo", ("content-length", "2"), method="POST"))
        connection.send(
            make_frame(Type.HEADERS, 1, b"\3" + bytes(5) + block + bytes(3),
                       PADDED | HAS_PRIORITY | END_HEADERS),
            make_frame(Type.DATA, 1, b"\xffa" + bytes(255), PADDED),
            make_frame(Type.DATA, 1, b"\1\0", PADDED), make_frame(Type.DATA, 1),
            make_frame(Type.DATA, 1, b"\0b", PADDED | END_STREAM))
        self.assertEqual(connection.receive_response(connection.get_stream(1)).body, b"ab")

    def test_a_field_may_span_continuation_frames(self):
        connection = self.connect()
        connection.send(make_header_frames(1, BLOCK, frame_size=len(BLOCK) // 4))
        self.assertEqual(connection.receive_response(connection.get_stream(1)).body, HELLO)

    def test_a_large_head_in_each_direction(self):
        value = make_test_data(20_000).hex()
        self.assertEqual(self.connect().fetch("/echo", ("x-echo", value)).fields["x-echo"], value)

    def test_the_dynamic_table_survives_a_rejected_request(self):
        connection, encoder = self.connect(), hpack.Encoder()
        for name, expected in [("Upper", None), ("lower", "a")]:
            stream = connection.allocate_stream()
            block = encoder.encode(make_fields("/echo", (name, "1"), ("x-echo", "a")))
            connection.send(make_header_frames(stream.id, block))
            self.assertEqual(connection.receive_response(stream).fields.get("x-echo"), expected)

    def test_a_client_without_a_dynamic_table(self):
        connection = self.connect(header_table_size=0)
        connection.decoder.max_allowed_table_size = 0
        for _ in range(3):
            self.assertEqual(connection.fetch("/echo", ("x-echo", "a")).fields["x-echo"], "a")

    def test_the_highest_stream_id(self):
        connection = self.connect()
        connection.next_stream_id = MAX_STREAM_ID
        self.assertEqual(connection.fetch("/hello").body, HELLO)

    def test_frames_on_a_stream_that_the_server_has_closed_are_ignored(self):
        connection = self.connect()
        stream = connection.fetch("/hello")
        connection.send(make_window_update(stream.id, 1), make_reset(stream.id, 0xFFFF),
                        make_frame(Type.PRIORITY, stream.id, bytes(5)))
        self.assert_usable(connection)

    def test_a_reset_cancels_the_exchange_and_gets_no_reset(self):
        connection = self.connect()
        stream = connection.open_stream(make_fields("/stall"))
        self.wait_for_stalled_count(connection, 1)
        connection.send(make_reset(stream.id))
        self.wait_for_stalled_count(connection, 0)
        self.assertEqual((stream.status, stream.reset_error), (None, None))

    def test_a_client_goaway_lets_its_streams_finish(self):
        connection = self.connect()
        stream = connection.open_stream(make_fields("/echo", method="POST"), end_stream=False)
        connection.send(make_frame(Type.GOAWAY, 0, bytes(8)))
        connection.send_data(stream, b"late", end_stream=True)
        self.assertEqual(connection.receive_response(stream).body, b"late")


class FlowControlTest(PeerTestCase):
    def assert_body_stops_at(self, connection, stream, size):
        connection.receive_until(lambda: stream.status and len(stream.body) >= size)
        for _ in range(2):
            self.assert_usable(connection)
        self.assertEqual(len(stream.body), size)

    def test_the_stream_window_follows_updates_and_settings(self):
        for path in ("/bytes?size=100", "/file?size=100"):
            with self.subTest(path):
                connection = self.connect(initial_window_size=0)
                stream = connection.open_stream(make_fields(path))
                for frames, size in [
                    (b"", 0), (make_window_update(1, 1), 1),
                    (make_settings(initial_window_size=10), 11),
                    # The window becomes negative.
                    (make_settings(initial_window_size=0) + make_window_update(1, 10), 11),
                    (make_window_update(1, 89), 100),
                ]:
                    connection.send(frames)
                    self.assert_body_stops_at(connection, stream, size)
                self.assertTrue(stream.has_ended)

    def test_the_connection_window_and_the_frame_size(self):
        for path in ("/bytes?size=300000", "/file?size=300000"):
            with self.subTest(path):
                connection = self.connect(initial_window_size=MAX_WINDOW)
                stream = connection.open_stream(make_fields(path))
                self.assert_body_stops_at(connection, stream, DEFAULT_WINDOW)
                connection.send(make_window_update(0, 300_000))
                self.assertTrue(connection.receive_response(stream).body == make_test_data(300_000))
                sizes = [len(frame.payload) for frame in connection.frames]
                self.assertLessEqual(max(sizes), DEFAULT_FRAME_SIZE)

    def test_the_end_of_a_response_needs_no_window(self):
        for trailers in ({}, {"x-sum": "1"}):
            connection = self.connect(initial_window_size=4)
            stream = connection.open_stream(make_fields("/echo", method="POST"), end_stream=False)
            connection.send_data(stream, b"body")
            connection.receive_until(lambda: stream.body == b"body")
            connection.send(make_headers(stream.id, trailers.items()))
            connection.receive_response(stream)
            self.assertEqual((stream.has_ended, stream.trailers), (True, trailers))

    def test_a_stalled_response_delays_no_other(self):
        connection = self.connect(initial_window_size=1000)
        connection.send(make_window_update(0, MAX_WINDOW - DEFAULT_WINDOW))
        stalled = [connection.open_stream(make_fields(f"/{source}?size=1000000"))
                   for source in ("bytes", "file") * 20]
        stream = connection.open_stream(make_fields("/bytes?size=1000000"))
        connection.send(make_window_update(stream.id, 1_000_000))
        self.assertTrue(connection.receive_response(stream).body == make_test_data(1_000_000))
        self.assertEqual({len(other.body) for other in stalled}, {1000})

    def test_a_small_response_does_not_wait_for_a_large_one(self):
        connection = self.connect_with_open_windows()
        large = connection.open_stream(make_fields("/bytes?size=2000000000"))
        connection.receive_until(lambda: large.body)
        small = connection.open_stream(make_fields("/hello"))
        connection.receive_until(lambda: small.has_ended or len(large.body) > 100 << 20)
        self.assertEqual(small.body, HELLO)

    def fill_window(self, connection, path):
        """Returns a stream whose window the server no longer opens."""
        stream = connection.open_stream(make_fields(path, method="POST"), end_stream=False)
        sent_bytes = 0
        while size := connection.get_send_window(stream):
            connection.send_data(stream, bytes(size))
            sent_bytes += size
            self.assertLess(sent_bytes, 32 << 20)
            self.assert_usable(connection)
        return stream

    def test_paused_requests_delay_no_other(self):
        connection = self.connect_with_open_windows()
        for _ in range(20):
            self.fill_window(connection, "/stall")
        stream = connection.open_stream(make_fields("/echo", method="POST"), end_stream=False)
        connection.send_data(stream, make_test_data(2_000_000), end_stream=True)
        self.assertTrue(connection.receive_response(stream).body == make_test_data(2_000_000))

    def test_an_unread_response_stops_the_request(self):
        connection = self.connect(initial_window_size=0)
        stream = self.fill_window(connection, "/echo")
        connection.send(make_window_update(0, 1 << 30), make_window_update(stream.id, 1 << 30))
        connection.send_data(stream, b"last", end_stream=True)
        self.assertEqual(connection.receive_response(stream).body.lstrip(b"\0"), b"last")

    def test_data_beyond_the_window_is_an_error(self):
        connection = self.connect()
        stream = self.fill_window(connection, "/stall")
        connection.send(make_frame(Type.DATA, stream.id, b"x"))
        self.assert_stream_error(connection, stream, Error.FLOW_CONTROL_ERROR)

    def test_discarded_data_is_returned_to_the_connection_window(self):
        connection = self.connect()
        self.assert_usable(connection)
        initial_window = DEFAULT_WINDOW + connection.streams[0].window_change
        while sum(-min(stream.window_change, 0) for stream in connection.streams.values()
                  if stream.id) < min(2 * initial_window, 40 << 20):
            stream = self.fill_window(connection, "/stall")
            self.assertLess(stream.window_change, 0)
            connection.send(make_reset(stream.id))
            self.assert_usable(connection)
