"""Restarts of the http_server example under keep-alive load, through a relay that adds latency."""

import contextlib
import os
import signal
import socket
import ssl
import tempfile
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from http.client import parse_headers

from programs import TIMEOUT, Server, get_example_path, wait_until
from support.certificates import make_loopback_pair

ONE_WAY_DELAY = 0.02
REQUEST = b"GET /plaintext HTTP/1.1\r\nHost: localhost\r\n\r\n"
# Pairs of the pipeline depth and the think time in seconds.
CLIENT_PROFILES = [(1, 0)] * 10 + [(8, 0)] * 4 + [(1, 0.05)] * 2


def forward_with_delay(source, destination):
    """Forwards the data and the EOF of `source`, each delayed by ONE_WAY_DELAY."""
    with source, destination, contextlib.suppress(OSError):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                time.sleep(ONE_WAY_DELAY)
                destination.sendall(data)
        time.sleep(ONE_WAY_DELAY)
        destination.shutdown(socket.SHUT_WR)


def connect_through_relay(address):
    client_socket, relay_socket = socket.socketpair()
    client_socket.settimeout(TIMEOUT)
    with relay_socket, socket.create_connection(address) as upstream:
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for source, destination in [(relay_socket, upstream), (upstream, relay_socket)]:
            threading.Thread(
                target=forward_with_delay, args=(source.dup(), destination.dup()), daemon=True
            ).start()
    return client_socket


class Client:
    """Closes a connection only after `Connection: close`, and never retries a request."""

    def __init__(self, server, tls, pipeline_depth, think_time):
        self.address = (server.host, server.port)
        self.tls, self.pipeline_depth, self.think_time = tls, pipeline_depth, think_time
        self.active_connection_index = -1

    def receive_batch(self, stream):
        """Returns whether the last response keeps the connection open."""
        for index in range(self.pipeline_depth):
            if not stream.readline().startswith(b"HTTP/1.1 200"):
                raise AssertionError(f"request {index} of {self.depth} got no response")
            headers = parse_headers(stream)
            stream.read(int(headers["Content-Length"]))
        return headers["Connection"] != "close"

    def run(self, connection_count):
        for index in range(connection_count):
            connection = connect_through_relay(self.address)
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_hostname="localhost")
            with connection, connection.makefile("rb") as stream:
                connection.sendall(REQUEST * self.pipeline_depth)
                while self.receive_batch(stream):
                    self.active_connection_index = index
                    time.sleep(self.think_time)
                    connection.sendall(REQUEST * self.pipeline_depth)


class RestartTest(unittest.TestCase):
    def setUp(self):
        self.flags = ["--port", "0", "--threads", "2", "--handover", f"unix:@http-{os.getpid()}"]
        self.tls = None

    def start_server(self):
        return Server(self, get_example_path("http_server"), *self.flags)

    def check_restarts(self, handover_count):
        """Each client must get every response, across the handovers and a final SIGTERM."""
        server = self.start_server()
        clients = [Client(server, self.tls, *profile) for profile in CLIENT_PROFILES]
        pool = ThreadPoolExecutor(len(clients))
        self.addCleanup(pool.shutdown, wait=False)
        futures = [pool.submit(client.run, handover_count + 1) for client in clients]
        for index in range(handover_count + 1):
            wait_until(lambda: all(
                client.active_connection_index == index or future.done()
                for client, future in zip(clients, futures)
            ))
            old_server = server
            if index < handover_count:
                server = self.start_server()
                old_server.expect_clean_exit()
            else:
                old_server.stop(signal.SIGTERM)
            self.assertEqual(old_server.log, "")
        self.assertEqual([future.exception() for future in futures], [None] * len(futures))

    def test_sigterm_loses_no_request(self):
        self.check_restarts(handover_count=0)

    def test_five_handovers_lose_no_request(self):
        self.check_restarts(handover_count=5)

    def test_a_handover_and_sigterm_lose_no_request_over_tls(self):
        with tempfile.TemporaryDirectory() as directory:
            authority, identity = make_loopback_pair(directory)
            self.flags += ["--cert", identity.certificate, "--key", identity.key]
            self.tls = ssl.create_default_context(cafile=authority.certificate)
            self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            self.check_restarts(handover_count=1)
