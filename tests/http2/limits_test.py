"""The default limits, the timeouts and the drain, with raw frames."""

import signal

from examples.programs import make_test_data, wait_until
from http2.frames import (
    ACK, END_STREAM, MAX_STREAM_ID, PREFACE, Connection, Error, Setting, Type, encode_fields,
    make_fields, make_frame, make_header_frames, make_headers, make_reset, make_settings,
    make_window_update,
)
from http2.peer import HELLO, PeerTestCase

MAX_FIELD_BYTES, MAX_FIELD_COUNT = 64 << 10, 128
# Three times the default of max_resets and of max_control_frames.
FLOOD_SIZE = 3000
FLOOD_IDS = range(1, 2 * FLOOD_SIZE, 2)
PING = make_frame(Type.PING, 0, bytes(8))
UPLOAD = make_fields("/inspect", method="POST")
OPEN_STREAM = make_headers(1, UPLOAD, end_stream=False)


def make_reset_request(stream_id, path):
    return make_headers(stream_id, make_fields(path)) + make_reset(stream_id)


class StreamLimitTest(PeerTestCase):
    def test_a_stream_above_the_limit_is_refused(self):
        connection, other = self.connect(), self.connect()
        limit = connection.settings[Setting.MAX_CONCURRENT_STREAMS]
        for _ in range(limit):
            connection.open_stream(make_fields("/stall"))
        self.wait_for_stalled_count(other, limit)
        connection.send(make_reset(1))
        self.assert_usable(connection)
        connection.open_stream(make_fields("/stall"))
        stream = connection.open_stream(make_fields("/hello"))
        connection.receive_until(lambda: stream.reset_error is not None or connection.is_closed)
        if connection.is_closed:
            self.assert_connection_error(connection, Error.PROTOCOL_ERROR)
            self.assertLess(connection.goaways[0].last_stream_id, stream.id)
        else:
            self.assertEqual(stream.reset_error, Error.REFUSED_STREAM)
        self.assertIsNone(stream.status)

    def test_streams_that_precede_the_settings_are_refused_individually(self):
        connection = Connection(self.connect_socket())
        streams = [connection.allocate_stream() for _ in range(200)]
        heads = [make_headers(stream.id, UPLOAD, end_stream=False) for stream in streams]
        connection.send(PREFACE, make_settings(), *heads)
        connection.receive_response(streams[-1])
        limit = connection.settings[Setting.MAX_CONCURRENT_STREAMS]
        self.assertEqual([stream.reset_error for stream in streams],
                         [None] * limit + [Error.REFUSED_STREAM] * (200 - limit))
        connection.send_data(streams[0], b"", end_stream=True)
        self.assertEqual(connection.receive_response(streams[0]).status, 200)

    def test_work_that_outlives_a_reset_counts_against_the_limit(self):
        connection, other = self.connect(), self.connect()
        limit = connection.settings[Setting.MAX_CONCURRENT_STREAMS]
        for _ in range(5 * limit):
            stream = connection.open_stream(make_fields("/retain"))
            connection.ping_replies.clear()
            connection.send(PING)
            connection.receive_until(lambda: connection.ping_replies)
            connection.send(make_reset(stream.id))
        self.assertEqual(connection.fetch("/hello").reset_error, Error.REFUSED_STREAM)
        self.assertEqual(int(other.fetch("/release").body), 4 * limit)
        wait_until(lambda: connection.fetch("/hello").body == HELLO)


class HeaderLimitTest(PeerTestCase):
    def assert_rejected(self, connection, stream):
        connection.receive_until(
            lambda: stream.has_ended or stream.reset_error is not None or connection.is_closed)
        if connection.is_closed:
            self.assertNotIn(connection.goaways[-1].error, (Error.NO_ERROR, Error.INTERNAL_ERROR))
        else:
            self.assertEqual(stream.status, 431)
        self.assert_usable(self.connect())

    def test_a_head_within_the_limits(self):
        connection = self.connect()
        self.assertGreaterEqual(connection.settings[Setting.MAX_HEADER_LIST_SIZE], MAX_FIELD_BYTES)
        value = "x" * (MAX_FIELD_BYTES - 200)
        self.assertEqual(connection.fetch("/hello", ("a", value)).status, 200)
        fields = [("a", "x")] * (MAX_FIELD_COUNT - 5)
        self.assertEqual(connection.fetch("/hello", *fields).status, 200)

    def test_a_head_or_trailers_above_the_limits(self):
        for name, fields in [
            ("bytes", [("a", "x" * 1000)] * 70), ("one value", [("a", "x" * 70_000)]),
            ("count", [("a", "")] * (MAX_FIELD_COUNT + 10)),
        ]:
            with self.subTest(name):
                connection = self.connect()
                stream = connection.open_stream(make_fields("/hello", *fields))
                self.assert_rejected(connection, stream)
                connection = self.connect()
                connection.send(OPEN_STREAM, make_headers(1, fields))
                self.assert_rejected(connection, connection.get_stream(1))

    def test_the_limit_applies_to_the_decoded_size(self):
        connection = self.connect()
        indexed_field = b"\x40" + encode_fields([("cookie", "x" * 4000)])[1:]
        block = encode_fields(make_fields("/hello")) + indexed_field + b"\xbe" * 10_000
        connection.send(make_header_frames(1, block))
        self.assert_rejected(connection, connection.get_stream(1))

    def test_a_long_path_gets_414(self):
        self.assertEqual(self.connect().fetch("/hello?" + "x" * 9000).status, 414)

    def test_a_large_declared_body_gets_413(self):
        connection = self.connect()
        stream = connection.open_stream([*UPLOAD, ("content-length", "20000000")], end_stream=False)
        self.assertEqual(connection.receive_response(stream).status, 413)


class FloodTest(PeerTestCase):
    def test_a_flood_closes_only_its_connection(self):
        partial_head = make_frame(Type.HEADERS, 1, encode_fields(UPLOAD))
        field = encode_fields([("a", "x" * 1000)])
        other = self.connect()
        floods = {
            "PING": PING * FLOOD_SIZE,
            "PING acknowledgements": make_frame(Type.PING, 0, bytes(8), ACK) * FLOOD_SIZE,
            "SETTINGS": make_settings() * FLOOD_SIZE,
            "PRIORITY": b"".join(make_frame(Type.PRIORITY, n, bytes(5)) for n in FLOOD_IDS),
            "WINDOW_UPDATE": make_window_update(0, 1) * 10 * FLOOD_SIZE,
            "unknown frames": make_frame(0xF0) * FLOOD_SIZE,
            "empty DATA": OPEN_STREAM + make_frame(Type.DATA, 1) * FLOOD_SIZE,
            "empty CONTINUATION": partial_head + make_frame(Type.CONTINUATION, 1) * FLOOD_SIZE,
            "CONTINUATION": partial_head + make_frame(Type.CONTINUATION, 1, field) * FLOOD_SIZE,
            "resets": b"".join(make_reset_request(n, "/stall") for n in FLOOD_IDS),
            "resets of one stream": OPEN_STREAM + make_reset(1) * FLOOD_SIZE,
            "stream errors": b"".join(
                make_headers(n, make_fields("/stall", ("content-length", "0")), end_stream=False)
                + make_frame(Type.DATA, n, b"x", END_STREAM) for n in FLOOD_IDS),
            "malformed requests": b"".join(make_headers(n, [("A", "")]) for n in FLOOD_IDS),
        }
        for name, frames in floods.items():
            with self.subTest(name):
                connection = self.connect()
                connection.next_stream_id = 2 * FLOOD_SIZE + 1
                connection.send(frames)
                stream = connection.open_stream(make_fields("/hello"))
                connection.receive_until(lambda: connection.is_closed or stream.status)
                self.assertIsNone(stream.status)
                self.assertEqual(len(connection.goaways), 1)
                self.assertNotEqual(connection.goaways[0].error, Error.NO_ERROR)
        self.wait_for_stalled_count(other, 0)
        other.socket.close()

    def test_a_flood_is_named_to_the_client_and_in_the_log(self):
        connection = self.connect()
        connection.send(make_frame(Type.PRIORITY, 1, bytes(5)) * FLOOD_SIZE)
        self.assert_connection_error(connection, Error.ENHANCE_YOUR_CALM)
        connection.socket.close()
        self.server.stop()
        self.assertIn("Too many resets or control frames", self.server.log)

    def test_cancellations_and_pings_among_requests_are_no_flood(self):
        connection = self.connect()
        for _ in range(FLOOD_SIZE // 50):
            frames = []
            for _ in range(50):
                frames += [PING, make_reset_request(connection.allocate_stream().id, "/stall")]
                stream = connection.allocate_stream()
                frames.append(make_headers(stream.id, make_fields("/hello", method="HEAD")))
            connection.send(*frames)
            self.assertEqual(connection.receive_response(stream).status, 200)

    def test_window_updates_for_a_download_are_no_flood(self):
        connection = self.connect(initial_window_size=0)
        stream = connection.open_stream(make_fields("/bytes?size=2000000"))
        for size in range(1000, 2_000_001, 1000):
            connection.send(make_window_update(0, 1000), make_window_update(stream.id, 1000))
            connection.receive_until(lambda: len(stream.body) == size)
        self.assertTrue(stream.body == make_test_data(2_000_000))


class TimeoutTest(PeerTestCase):
    timeout_ms = 300

    def test_a_silent_client_is_disconnected(self):
        start = PREFACE + make_settings()
        clients = {
            "a partial preface": PREFACE[:10], "no settings": PREFACE, "idle": start,
            "a partial frame": start + PING[:12],
            "a partial head": start + make_frame(Type.HEADERS, 1, encode_fields(UPLOAD)),
            "a partial body": start + OPEN_STREAM,
            "a closed window": PREFACE + make_settings(initial_window_size=0)
            + make_headers(1, make_fields("/bytes?size=1000000")),
            "a closed window for a complete response": PREFACE
            + make_settings(initial_window_size=0) + make_headers(1, make_fields("/hello")),
            "a closed connection window": PREFACE + make_settings(initial_window_size=1 << 30)
            + make_headers(1, make_fields("/file?size=1000000")),
        }
        sockets = {name: self.connect_socket() for name in clients}
        for name, frames in clients.items():
            sockets[name].sendall(frames)
        for name, client in sockets.items():
            with self.subTest(name):
                connection = Connection(client)
                connection.receive_until_closed()
                stream = connection.get_stream(1)
                self.assertFalse(stream.status == 200 and stream.has_ended)

    def test_pings_do_not_keep_a_closed_window_alive(self):
        connection = Connection(self.connect_socket())
        connection.send(PREFACE, make_settings(initial_window_size=0))
        stream = connection.open_stream(make_fields("/bytes?size=1000000"))

        def is_stream_aborted():
            connection.ping_replies.clear()
            connection.send(PING)
            connection.receive_until(lambda: connection.ping_replies or connection.is_closed)
            return stream.reset_error is not None or connection.is_closed

        wait_until(is_stream_aborted)
        connection.socket.close()
        self.server.stop()
        self.assertNotIn("control frames", self.server.log)


class DrainTest(PeerTestCase):
    def start_drain(self, connection):
        """Returns after the first GOAWAY and its PING, with the acknowledgement still to send."""
        connection.answers_pings = False
        self.server.process.send_signal(signal.SIGTERM)
        connection.receive_until(lambda: connection.goaways)
        connection.pings.clear()
        connection.receive_until(lambda: connection.pings)
        self.assertEqual([goaway[:2] for goaway in connection.goaways],
                         [(MAX_STREAM_ID, Error.NO_ERROR)])
        return make_frame(Type.PING, 0, connection.pings[0], ACK)

    def assert_clean_exit(self, connection):
        connection.receive_until_closed()
        connection.socket.close()
        self.server.expect_clean_exit()
        self.assertEqual(self.server.log, "")

    def test_a_request_in_flight_is_served_and_a_later_one_is_not(self):
        connection = self.connect()
        upload = connection.open_stream(make_fields("/echo", method="POST"), end_stream=False)
        self.assert_usable(connection)
        acknowledgement = self.start_drain(connection)
        in_flight = connection.open_stream(make_fields("/hello"))
        connection.send(acknowledgement)
        connection.receive_until(lambda: len(connection.goaways) == 2)
        self.assertEqual(connection.goaways[1][:2], (in_flight.id, Error.NO_ERROR))
        late = connection.open_stream(make_fields("/hello"))
        connection.send_data(upload, b"body", end_stream=True)
        self.assert_clean_exit(connection)
        self.assertEqual((upload.body, upload.has_ended), (b"body", True))
        self.assertEqual((in_flight.body, late.status), (HELLO, None))

    def test_an_idle_connection_closes_after_the_second_goaway(self):
        connection = self.connect()
        connection.send(self.start_drain(connection))
        self.assert_clean_exit(connection)
        self.assertEqual(connection.goaways[1][:2], (0, Error.NO_ERROR))

    def test_a_response_that_waits_for_its_window_is_completed(self):
        connection = self.connect(initial_window_size=0)
        stream = connection.open_stream(make_fields("/file?size=3000000"))
        connection.receive_until(lambda: stream.status)
        connection.send(self.start_drain(connection))
        connection.receive_until(lambda: len(connection.goaways) == 2)
        connection.send(make_window_update(0, 3_000_000), make_window_update(1, 3_000_000))
        self.assert_clean_exit(connection)
        self.assertTrue(stream.has_ended and stream.body == make_test_data(3_000_000))


class TlsDrainTest(DrainTest):
    scheme = "https"
