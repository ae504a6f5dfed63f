"""The gateway example between third-party clients and servers, and raw frames and bytes."""

import json
import os
import re
import select
import socket
import subprocess
from pathlib import Path

from examples.programs import (
    TIMEOUT, Server, get_example_path, make_test_data, receive_bytes, reset_connection,
    run_program, send_until_blocked)
from http2.frames import END_STREAM, Connection, Type, make_fields, make_frame, make_headers
from interop.web import HttpTestCase
from support.nginx import Nginx

DIRECTORY = Path(__file__).parent
GATEWAY = get_example_path("gateway")
IS_SANITIZED = bool(os.environ["GYRE_SANITIZE_FLAGS"])
SMUGGLED = "GET /admin HTTP/1.1\r\nHost: a\r\n\r\n"


def receive_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        byte = connection.recv(1)
        assert byte, head
        head += byte
    return head


class GatewayTestCase(HttpTestCase):
    def start_gateway(self, *upstreams, flags=()):
        arguments = [argument for url in upstreams for argument in ("--to", url)]
        self.gateway = Server(self, GATEWAY, "--port=0", "--threads=2", *arguments, *flags)

    def start_verifying_gateway(self, upstream, *flags):
        self.start_gateway(upstream, flags=["--cacert", self.authority.certificate, *flags])

    def run_curl(self, path, *flags, scheme="http", expected_status=0):
        command = ["curl", "-sS", "--noproxy", "*", "--cacert", self.authority.certificate, *flags,
                   f"{scheme}://{self.gateway.address}{path}"]
        result = subprocess.run(command, capture_output=True, timeout=TIMEOUT)
        self.assertEqual(result.returncode, expected_status, result.stderr)
        return result.stdout

    def connect_http2(self):
        return Connection(self.gateway.connect()).start()


class NodeUpstreamTest(GatewayTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        node = subprocess.Popen(
            ["node", DIRECTORY / "gateway_upstream.mjs", cls.directory, cls.identity.certificate,
             cls.identity.key], stdout=subprocess.PIPE)
        cls.addClassCleanup(node.communicate)
        cls.addClassCleanup(node.kill)
        cls.urls = json.loads(node.stdout.readline())

    def test_every_kind_of_upstream_serves_both_versions(self):
        tls = ["--cert", self.identity.certificate, "--key", self.identity.key]
        for kind, url in self.urls.items():
            self.start_verifying_gateway(url, *tls)
            for version in ("--http1.1", "--http2"):
                with self.subTest(f"{kind} {version}"):
                    seen = json.loads(
                        self.run_curl("/", version, "-H", "X-Forwarded-For: a", scheme="https"))
                    fields = seen["fields"]
                    host = url.removeprefix("https://") if kind == "https" else self.gateway.address
                    self.assertEqual(seen["version"], "1.1" if kind in ("http", "unix") else "2.0")
                    self.assertEqual(fields.get(":authority", fields.get("host")), host)
                    self.assertEqual(fields["x-forwarded-for"], "127.0.0.1")
                    self.assertEqual(fields["x-forwarded-proto"], "https")

    def test_an_untrusted_upstream_gives_502(self):
        self.start_gateway(self.urls["https"])
        self.assertEqual(self.run_curl("/"), b"Bad Gateway\n")

    def test_streams_are_full_duplex_with_trailers(self):
        for kind in ("http", "h2c"):
            with self.subTest(kind):
                self.start_gateway(self.urls[kind])
                client = self.connect_http2()
                fields = make_fields("/echo", ("te", "trailers"), method="POST")
                stream = client.open_stream(fields, end_stream=False)
                for size in (1, 2, 3):
                    client.send_data(stream, b"a")
                    client.receive_until(lambda: len(stream.body) == size)
                client.send(make_headers(stream.id, [("checksum", "b")]))
                client.receive_response(stream)
                self.assertEqual((stream.interim_statuses, stream.status), ([103], 200))
                self.assertEqual(stream.trailers, {"grpc-status": "0", "checksum": "b"})

    def test_a_trailers_only_response_stays_one_frame(self):
        self.start_gateway(self.urls["h2c"])
        client = self.connect_http2()
        stream = client.fetch("/trailers-only", method="POST")
        self.assertEqual(stream.fields["grpc-status"], "5")
        types = [frame.type for frame in client.frames if frame.stream_id == stream.id]
        self.assertEqual(types, [Type.HEADERS])

    def test_a_truncated_response_fails_in_every_version(self):
        for kind in ("http", "h2c"):
            with self.subTest(kind):
                self.start_gateway(self.urls[kind])
                self.run_curl("/truncated", expected_status=18)  # CURLE_PARTIAL_FILE
                self.run_curl("/truncated", "--http1.0", expected_status=56)  # CURLE_RECV_ERROR
                client = self.connect_http2()
                self.assertFalse(client.fetch("/truncated").has_ended)
                self.assertEqual(client.fetch("/").status, 200)

    def test_long_responses_do_not_delay_a_short_one(self):
        self.start_gateway(self.urls["http"])
        client = self.connect_http2()
        streams = [client.open_stream(make_fields("/endless")) for _ in range(40)]
        client.receive_until(lambda: all(stream.body for stream in streams))
        self.assertEqual(client.fetch("/").status, 200)
        reset_connection(client.socket)

    def test_a_slow_reader_pauses_the_upload_and_loses_nothing(self):
        for kind in ("http", "h2c"):
            with self.subTest(kind):
                self.start_gateway(self.urls[kind])
                client = self.gateway.connect()
                client.sendall(b"PUT /echo HTTP/1.0\r\nContent-Length: 999999999\r\n\r\n")
                size = send_until_blocked(client)
                receive_head(client)
                self.assertTrue(receive_bytes(client, size) == make_test_data(size))
                reset_connection(client)

    def test_large_bodies_use_little_memory(self):
        path = self.directory / "zeroes"
        path.touch()
        for kind, version, megabyte_count in (
            ("http", "--http2-prior-knowledge", 200), ("h2c", "--http1.1", 50)
        ):
            with self.subTest(kind):
                megabyte_count //= 10 if IS_SANITIZED else 1
                os.truncate(path, megabyte_count * 1_000_000)
                self.start_gateway(self.urls[kind])
                size = self.run_curl("/upload", version, "-T", path)
                self.assertEqual(int(size), megabyte_count * 1_000_000)
                size = self.run_curl(f"/download?{megabyte_count}", version, "-o", os.devnull,
                                     "-w", "%{size_download}")
                self.assertEqual(int(size), megabyte_count * 1_000_000)
                status = self.gateway.get_proc_path("status").read_text()
                if not IS_SANITIZED:
                    self.assertLess(int(re.search(r"VmHWM:\s*(\d+)", status)[1]), 32 << 10)


class OtherUpstreamTest(GatewayTestCase):
    def test_nginx_serves_bodies_across_goaway_and_a_dead_upstream(self):
        body = make_test_data(300_000)
        (self.directory / "body").write_bytes(body)
        nginx = Nginx(self.addCleanup, self.directory, """server {
            listen 127.0.0.1:@http; listen 127.0.0.1:@h2c http2; listen 127.0.0.1:@https ssl;
            keepalive_requests 2;
            location / { root .; }
        }""", self.identity)
        urls = [f"{scheme}://127.0.0.1:{port}" for scheme, port in nginx.ports.items()]
        self.start_gateway(f"unix:{self.directory}/absent", *urls,
                           flags=["--cacert", self.authority.certificate])
        self.assertTrue(self.run_curl("/body?[1-15]") == body * 15)

    def test_a_websocket_is_relayed_and_closes_cleanly_in_a_drain(self):
        self.start_gateway(self.start_server("http"))
        command = ["node", DIRECTORY / "gateway_client.mjs", f"ws://{self.gateway.address}/ws"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
            self.assertEqual(client.stdout.readline(), "100000\n")
            self.gateway.stop()
            self.assertEqual(client.stdout.readline(), "1001 true\n")

    def test_invalid_flags(self):
        for arguments, message in (([], "--to is required"), (["--to=ftp://a"], "is invalid")):
            result = run_program(GATEWAY, *arguments)
            self.assertNotEqual(result.returncode, 0)
            self.assertRegex(result.stderr, rf"\Agateway: [^\n]*{message}[^\n]*\n\Z")


class SmugglingTest(GatewayTestCase):
    """Raw HTTP/2 frames go in, and the raw HTTP/1.1 bytes that come out are checked."""

    def setUp(self):
        self.listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        self.listener.settimeout(TIMEOUT)
        self.start_gateway(f"127.0.0.1:{self.listener.getsockname()[1]}")

    def accept_request(self):
        """Returns the upstream's connection, and the head in lower case."""
        upstream = self.enterContext(self.listener.accept()[0])
        upstream.settimeout(TIMEOUT)
        return upstream, receive_head(upstream).lower()

    def test_malformed_heads_never_reach_the_upstream(self):
        valid = dict(make_fields("/", method="POST"))
        for name, value in [
            ("transfer-encoding", "chunked"), ("connection", "close"), ("upgrade", "h2c"),
            ("te", "chunked"), ("content-length", "1"), ("content-length", "+0"), ("host", "b"),
            ("a", "b\r\n\r\n" + SMUGGLED), ("a", "b\nc: d"), ("a", "b\0"), ("a\r\nb", "c"),
            ("a: b", "c"), ("transfer-encoding ", "chunked"), ("Transfer-Encoding", "chunked"),
            (":path", "/ HTTP/1.1\r\n\r\n" + SMUGGLED), (":path", "/a b"), (":path", "http://b/"),
            (":method", "GET /admin"), (":authority", "a\r\nb: c"), (":authority", "a/b"),
        ]:
            with self.subTest(f"{name!r}: {value!r}"):
                client = self.connect_http2()
                stream = client.receive_response(client.open_stream({**valid, name: value}.items()))
                self.assertIn(stream.status, (None, 400))
                client.socket.close()
        self.assertFalse(select.select([self.listener], [], [], 0)[0])

    def test_a_body_without_a_length_is_chunked(self):
        client = self.connect_http2()
        stream = client.open_stream(make_fields("/", ("content_length", "0")), end_stream=False)
        body = b"0\r\n\r\n" + SMUGGLED.encode()
        client.send_data(stream, body, end_stream=True)
        upstream, head = self.accept_request()
        self.assertIn(b"\r\ntransfer-encoding: chunked\r\n", head)
        self.assertNotIn(b"length", head)
        expected = b"%X\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        self.assertEqual(receive_bytes(upstream, len(expected)), expected)
        upstream.sendall(b"HTTP/1.1 204 A\r\nConnection: a\r\nA: b\r\nKeep-Alive: c\r\n\r\n")
        self.assertEqual(list(client.receive_response(stream).fields), ["date"])

    def test_a_body_at_odds_with_its_length_closes_the_upstream_connection(self):
        client = self.connect_http2()
        for last_frame in (
            lambda stream_id: make_frame(Type.DATA, stream_id, b"bc" + SMUGGLED.encode()),
            lambda stream_id: make_frame(Type.DATA, stream_id, flags=END_STREAM),
            lambda stream_id: make_headers(stream_id, [("a", "b\r\n\r\n" + SMUGGLED)]),
        ):
            fields = make_fields("/", ("content-length", "3"), method="POST")
            stream = client.open_stream(fields, end_stream=False)
            client.send_data(stream, b"a")
            upstream, head = self.accept_request()
            self.assertIn(b"\r\ncontent-length: 3\r\n", head)
            self.assertEqual(receive_bytes(upstream, 1), b"a")
            client.send(last_frame(stream.id))
            self.assertIn(client.receive_response(stream).status, (None, 400))
            with self.assertRaises(ConnectionResetError):
                upstream.recv(1)
