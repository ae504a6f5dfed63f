"""Requests and responses, from section 8 of RFC 9113."""

from http2.frames import END_STREAM, Error, Type, make_fields, make_frame, make_headers
from http2.peer import HELLO, PeerTestCase

METHOD, SCHEME, AUTHORITY, PATH = make_fields("/inspect")


def add_fields(*fields):
    return make_fields("/inspect", *fields)


def replace_field(name, value):
    return list({**dict(add_fields()), name: value}.items())


MALFORMED_HEADS = [
    [],
    # 8.2.1: names and values.
    *[add_fields((name, "1")) for name in (
        "", "Upper", "a b", "a:b", "a\r\nb", "a\0", "a\x7f", "a\x80", "a(", " a", "a" * 40 + "B")],
    *[add_fields(("a", value)) for value in (
        "b\rc", "b\nc", "b\0c", "b\r\nc: d", " b", "b ", "\tb", "b\t", "b" * 70 + "\n" + "b" * 70)],
    add_fields(("cookie", "a=b"), ("cookie", "c=d\r\ne: f")),
    # 8.2.2: connection-specific fields.
    *[add_fields(field) for field in (
        ("connection", "keep-alive"), ("keep-alive", "timeout=5"), ("proxy-connection", "close"),
        ("transfer-encoding", "chunked"), ("upgrade", "websocket"), ("te", "gzip"),
        ("te", "trailers, gzip"))],
    # 8.3: pseudo-header fields.
    [SCHEME, AUTHORITY, PATH], [METHOD, AUTHORITY, PATH], [METHOD, SCHEME, AUTHORITY],
    [METHOD, SCHEME, PATH],
    *[add_fields(field) for field in (
        METHOD, SCHEME, AUTHORITY, PATH, (":status", "200"), (":unknown", "1"), (":", "1"),
        (":protocol", "websocket"))],
    [METHOD, SCHEME, AUTHORITY, ("a", "b"), PATH],
    *[replace_field(":method", value) for value in ("", "GET /a", "GET\r\n", "G\0T")],
    *[replace_field(":scheme", value) for value in ("", "http://a/#", "ht tp", "http\r\n")],
    *[replace_field(":path", value) for value in (
        "", "inspect", "*", "http://other/inspect", "/inspect HTTP/1.1", "/inspect?a\r\nb: c",
        "/inspect?\0", "/inspect?a\tb")],
    *[replace_field(":authority", value) for value in (
        "", "user@localhost", "a b", "a/b", "a\r\nb: c", "a:b")],
    add_fields(("host", "other")),
    add_fields(("host", "localhost"), ("host", "other")),
    [METHOD, SCHEME, PATH, ("host", "a"), ("host", "b")],
    # 8.5: CONNECT.
    [(":method", "CONNECT")],
    [(":method", "CONNECT"), SCHEME, (":authority", "localhost:1"), PATH],
    # 8.1.1: the length.
    *[add_fields(("content-length", value)) for value in (
        "1", "", "-0", "+0", "0x0", "0 0", str(2**64))],
    add_fields(("content-length", "0"), ("content-length", "1")),
]
MALFORMED_TRAILERS = [
    PATH, (":status", "200"), ("Upper", "1"), ("a", "b\r\nc: d"), ("a", "b\0"),
    ("connection", "close"), ("transfer-encoding", "chunked"),
]


class MalformedTest(PeerTestCase):
    def assert_malformed(self, connection, stream):
        """The stream gets PROTOCOL_ERROR or status 400, and the connection stays usable."""
        connection.receive_response(stream)
        self.assert_usable(connection)
        if stream.status != 400:
            self.assertEqual((stream.status, stream.reset_error), (None, Error.PROTOCOL_ERROR))

    def test_malformed_heads(self):
        for fields in MALFORMED_HEADS:
            with self.subTest(fields):
                connection = self.connect()
                self.assert_malformed(connection, connection.open_stream(fields))

    def open_upload(self, path, *fields):
        connection = self.connect()
        fields = make_fields(path, *fields, method="POST")
        return connection, connection.open_stream(fields, end_stream=False)

    def test_malformed_trailers(self):
        for field in MALFORMED_TRAILERS:
            with self.subTest(field):
                connection, stream = self.open_upload("/inspect")
                connection.send(make_frame(Type.DATA, 1, b"x"), make_headers(1, [field]))
                self.assert_malformed(connection, stream)

    def test_trailers_must_end_the_stream(self):
        connection, stream = self.open_upload("/inspect")
        connection.send(make_headers(1, [("a", "b")], end_stream=False))
        self.assert_malformed(connection, stream)

    def test_a_body_that_differs_from_its_length(self):
        end = make_frame(Type.DATA, 1, flags=END_STREAM)
        for size, last_frame in [(0, end), (2, end), (4, end), (4, b""),
                                 (2, make_headers(1, [("a", "b")]))]:
            with self.subTest(size=size, last_frame=last_frame):
                connection, stream = self.open_upload("/inspect", ("content-length", "3"))
                connection.send(make_frame(Type.DATA, 1, bytes(size)), last_frame)
                self.assert_malformed(connection, stream)

    def test_a_streaming_handler_gets_no_excess_byte_and_no_false_end(self):
        for rest in (b"", b"bcGET /hello HTTP/1.1\r\n\r\n"):
            with self.subTest(rest):
                connection, stream = self.open_upload("/echo", ("content-length", "3"))
                connection.send_data(stream, b"a")
                connection.receive_until(lambda: stream.body)
                connection.send_data(stream, rest, end_stream=True)
                connection.receive_response(stream)
                self.assertEqual(stream.reset_error, Error.PROTOCOL_ERROR)
                self.assertFalse(stream.has_ended)
                self.assertLessEqual(len(stream.body), 3)


class ValidTest(PeerTestCase):
    def inspect_request(self, fields):
        connection = self.connect()
        stream = connection.receive_response(connection.open_stream(fields))
        self.assertEqual(stream.status, 200)
        return stream.body.decode("latin-1").split("\n")[:-1]

    def test_pseudo_header_fields_in_any_order(self):
        fields = [(":path", "/inspect?a=%20"), AUTHORITY, SCHEME, (":method", "PATCH")]
        self.assertEqual(self.inspect_request(fields),
                         ["HTTP/2 PATCH localhost /inspect a=%20", "host: localhost"])

    def test_host_may_replace_or_repeat_the_authority(self):
        for fields in ([METHOD, SCHEME, PATH], add_fields()):
            self.assertEqual(self.inspect_request([*fields, ("host", "localhost")]),
                             ["HTTP/2 GET localhost /inspect ", "host: localhost"])

    def test_fields_keep_their_order_and_bytes(self):
        fields = [("b", "1"), ("a", ""), ("b", "x \t\xe9"), ("te", "trailers"), ("!#$%_~", '"')]
        lines = self.inspect_request(add_fields(*fields))
        lines.remove("host: localhost")
        self.assertEqual(lines[1:], [f"{name}: {value}" for name, value in fields])

    def test_cookies_are_joined(self):
        fields = add_fields(("cookie", "a=1"), ("x", "y"), ("cookie", "b=2; c=3"), ("cookie", "d="))
        self.assertCountEqual(self.inspect_request(fields)[1:],
                              ["host: localhost", "x: y", "cookie: a=1; b=2; c=3; d="])

    def test_options_may_target_the_server(self):
        self.assertEqual(self.connect().fetch("*", method="OPTIONS").status, 404)

    def test_trailers_in_each_direction(self):
        for body in (b"", b"body"):
            connection = self.connect()
            stream = connection.open_stream(make_fields("/echo", method="POST"), end_stream=False)
            connection.send_data(stream, body)
            connection.send(make_headers(stream.id, [("x-sum", "1")]))
            connection.receive_response(stream)
            self.assertEqual((stream.body, stream.trailers), (body, {"x-sum": "1"}))

    def test_a_response_has_lower_case_names_and_no_connection_fields(self):
        for method, body in [("GET", HELLO), ("HEAD", b"")]:
            stream = self.connect().fetch("/hello", method=method)
            self.assertCountEqual(stream.fields, ["content-length", "content-type", "date"])
            self.assertEqual((stream.fields["content-length"], stream.body), ("5", body))

    def test_100_continue_precedes_the_body(self):
        connection = self.connect()
        fields = make_fields("/inspect", ("expect", "100-continue"), method="POST")
        stream = connection.open_stream(fields, end_stream=False)
        connection.receive_until(lambda: stream.interim_statuses)
        connection.send_data(stream, b"body", end_stream=True)
        connection.receive_response(stream)
        self.assertEqual((stream.interim_statuses, stream.status), ([100], 200))

    def test_an_early_response_is_complete_before_its_reset(self):
        connection = self.connect(initial_window_size=2)
        stream = connection.open_stream(make_fields("/hello", method="POST"), end_stream=False)
        connection.receive_until(lambda: stream.body)
        connection.send(make_frame(Type.WINDOW_UPDATE, stream.id, b"\0\0\0\3"))
        connection.receive_response(stream)
        self.assertEqual((stream.body, stream.has_ended), (HELLO, True))
        connection.send(make_frame(Type.DATA, stream.id, b"late"))
        self.assert_usable(connection)
        self.assertIn(stream.reset_error, (None, Error.NO_ERROR))

    def test_a_failed_response_is_reset_and_not_ended(self):
        connection = self.connect()
        stream = connection.fetch("/fail")
        self.assertEqual((stream.has_ended, stream.reset_error), (False, Error.INTERNAL_ERROR))
        self.assert_usable(connection)
