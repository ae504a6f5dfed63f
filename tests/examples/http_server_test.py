"""The routes of the http_server example, tested with plain sockets."""

import re
import signal
import socket
import subprocess
import unittest
from http.client import HTTPConnection, HTTPResponse

from programs import (
    SOURCE, TIMEOUT, Server, get_example_path, make_test_data, receive_bytes, reset_connection,
    run_program, send_until_blocked, wait_until,
)

HTTP_SERVER = get_example_path("http_server")
HELLO = b"Hello, World!"


def format_request(request_line, *fields):
    return "\r\n".join([f"{request_line} HTTP/1.1", "Host: localhost", *fields, "", ""]).encode()


def read_response(client):
    reply = HTTPResponse(client)
    reply.begin()
    return reply


class HttpServerTest(unittest.TestCase):
    def setUp(self):
        self.server = Server(self, HTTP_SERVER, "--port", "0", "--threads", "1")

    def test_one_connection_serves_every_kind_of_request(self):
        client = HTTPConnection(self.server.host, self.server.port, TIMEOUT)
        self.addCleanup(client.close)
        client.connect()
        first_socket = client.sock
        for method, target, body, status, expected_body in [
            ("GET", "/plaintext", None, 200, HELLO),
            ("HEAD", "/plaintext", None, 200, b""),
            ("GET", "/plaintext?a=b", None, 200, HELLO),
            ("GET", "http://localhost/plaintext", None, 200, HELLO),
            ("GET", "/plaintext", make_test_data(300_000), 200, HELLO),
            ("POST", "/echo", b"", 200, b""),
            ("POST", "/echo?a=b", b"whole", 200, b"whole"),
            ("POST", "/echo", iter([b"in ", b"parts"]), 200, b"in parts"),
            ("GET", "/sleep?a=b&ms=1", None, 200, b"Awake\n"),
            ("GET", "/", None, 404, b"Not Found\n"),
            ("GET", "/echo", None, 404, b"Not Found\n"),
            ("POST", "/plaintext", make_test_data(300_000), 404, b"Not Found\n"),
            ("OPTIONS", "*", None, 404, b"Not Found\n"),
            ("BREW", "/plaintext", None, 404, b"Not Found\n"),
        ]:
            with self.subTest(f"{method} {target}"):
                client.request(method, target, body)
                reply = client.getresponse()
                self.assertEqual((reply.status, reply.read()), (status, expected_body))
        self.assertIs(client.sock, first_socket)

    def test_bad_delays(self):
        for query in ["", "ms", "ms=", "ms=-1", "ms=+1", "ms=1x", "ms=%00", "ms=240001",
                      "ms=" + "9" * 15, "ms=" + "9" * 40]:
            with self.subTest(query):
                client = self.server.connect()
                client.sendall(format_request(f"GET /sleep?{query}"))
                self.assertEqual(read_response(client).status, 400)

    def test_pipelined_responses_keep_the_request_order(self):
        client = self.server.connect()
        client.sendall(format_request("GET /sleep?ms=50") + format_request("GET /plaintext"))
        client.shutdown(socket.SHUT_WR)
        self.assertRegex(receive_bytes(client), rb"(?s)Awake\n.*Hello, World!\Z")

    def test_echo_begins_before_the_body_ends(self):
        client = self.server.connect()
        client.sendall(format_request("POST /echo", "Content-Length: 10") + b"first")
        self.assertEqual(read_response(client).read(5), b"first")

    def test_echo_rejects_a_body_with_a_malformed_first_chunk(self):
        client = self.server.connect()
        client.sendall(format_request("POST /echo", "Transfer-Encoding: chunked") + b"+1\r\nx\r\n")
        self.assertEqual(read_response(client).status, 400)

    def test_echo_applies_back_pressure_to_a_client_that_does_not_read(self):
        client = self.server.connect()
        client.sendall(format_request("POST /echo", f"Content-Length: {1 << 40}"))
        sent_bytes = send_until_blocked(client)
        self.assertTrue(read_response(client).read(sent_bytes) == make_test_data(sent_bytes))

    def test_reset_connections_release_their_descriptors(self):
        def connect_and_request(next_request):
            client = self.server.connect()
            client.sendall(format_request("GET /plaintext") + next_request)
            self.assertEqual(read_response(client).read(), HELLO)
            return client

        connect_and_request(b"")
        initial_fds = self.server.list_open_fds()
        reset_connection(connect_and_request(format_request("GET /sleep?ms=200000")))
        reset_connection(connect_and_request(format_request("POST /echo", "Content-Length: 10")))
        wait_until(lambda: self.server.list_open_fds() == initial_fds)

    def test_sigterm_ends_event_streams_and_lets_requests_finish(self):
        events, uploading, sleeping = (self.server.connect() for _ in range(3))
        sleeping.sendall(format_request("GET /sleep?ms=700"))
        uploading.sendall(format_request("POST /echo", "Content-Length: 4", "Expect: 100-continue"))
        self.assertIn(b" 100 ", uploading.recv(1000))
        events.sendall(format_request("GET /events"))
        stream = read_response(events)
        self.assertEqual(stream.readline(), b"data: tick\n")

        self.server.process.send_signal(signal.SIGTERM)
        stream.read()  # Raises unless the last chunk arrives.
        uploading.sendall(b"late")
        reply = read_response(uploading)
        self.assertEqual(reply.read(), b"late")
        # The drain processes connections in time slices, so it may reach `uploading` later than
        # `events`. Until then, `uploading` stays open and gets a response to every request.
        while reply.headers["Connection"] != "close":
            uploading.sendall(format_request("GET /plaintext"))
            reply = read_response(uploading)
            self.assertEqual(reply.read(), HELLO)
        self.assertEqual(read_response(sleeping).read(), b"Awake\n")
        for client in (events, uploading, sleeping):
            client.close()
        self.server.expect_clean_exit()


class MetricsTest(unittest.TestCase):
    def setUp(self):
        self.server = Server(self, HTTP_SERVER, "--port", "0", "--threads", "2")

    def scrape_metrics(self):
        with self.server.connect() as client:
            client.sendall(format_request("GET /metrics"))
            reply = read_response(client)
            self.assertIn("version=0.0.4", reply.headers["Content-Type"])
            return reply.read().decode()

    def get_metric_values(self, name):
        series = re.findall(rf"^gyre_loop_{name}{{.*}} (.*)$", self.scrape_metrics(), re.MULTILINE)
        return [float(value) for value in series]

    def test_promtool_accepts_the_metrics(self):
        root = subprocess.check_output([SOURCE / "tools/unpack-package", "prometheus"], text=True)
        command = [f"{root.strip()}/usr/bin/promtool", "check", "metrics"]
        result = run_program(*command, input=self.scrape_metrics())
        self.assertEqual((result.returncode, result.stdout + result.stderr), (0, ""))

    def test_metrics_cover_every_loop_and_count_received_bytes(self):
        self.assertEqual(len(self.get_metric_values("turns_total")), 2)
        client = self.server.connect()
        head = format_request("GET /plaintext", "Content-Length: 900000")
        client.sendall(head + make_test_data(900_000))
        self.assertEqual(read_response(client).read(), HELLO)
        wait_until(lambda: sum(self.get_metric_values("received_bytes_total")) > 900_000)


class TlsFlagsTest(unittest.TestCase):
    def test_one_line_errors(self):
        for arguments, message in [
            (["--key", "key.pem"], "--key needs --cert"),
            (["--cert", "absent.pem"], "absent.pem"),
            (["--cert", __file__], "PEM"),
        ]:
            with self.subTest(arguments):
                result = run_program(HTTP_SERVER, "--port", "0", *arguments)
                self.assertNotEqual(result.returncode, 0)
                self.assertRegex(result.stderr, rf"\Ahttp_server: .*{message}.*\n\Z")
