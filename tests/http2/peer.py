"""The fixture that runs tests/interop/http2_peer.c."""

import atexit
import functools
import socket
import ssl
import tempfile
import unittest
from pathlib import Path

from examples.programs import (
    PATTERN, SOURCE, TIMEOUT, Server, compile_program, make_test_data, wait_until,
)
from http2.frames import DEFAULT_WINDOW, MAX_WINDOW, Connection, make_window_update
from support.certificates import make_loopback_pair

HELLO = b"hello"
FILE_SIZE = 4 * len(PATTERN)
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory(prefix="gyre-http2-")
DIRECTORY = Path(TEMPORARY_DIRECTORY.name)
DATA_FILE = DIRECTORY / "data"
atexit.register(TEMPORARY_DIRECTORY.cleanup)


@functools.cache
def build_peer():
    DATA_FILE.write_bytes(make_test_data(FILE_SIZE))
    compile_program(SOURCE / "tests/interop/http2_peer.c", DIRECTORY / "peer")
    return DIRECTORY / "peer"


@functools.cache
def get_certificates():
    return make_loopback_pair(DIRECTORY)


class PeerTestCase(unittest.TestCase):
    scheme = "http"
    timeout_ms = 0

    def setUp(self):
        command = [build_peer(), DATA_FILE, str(self.timeout_ms)]
        if self.scheme == "https":
            identity = get_certificates()[1]
            command += [identity.certificate, identity.key]
        self.server = Server(self, *command)
        self.url = f"{self.scheme}://{self.server.address}"

    def connect_socket(self, protocols=("h2",)):
        client = socket.create_connection((self.server.host, self.server.port), TIMEOUT)
        if self.scheme == "https":
            context = ssl.create_default_context(cafile=get_certificates()[0].certificate)
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            context.set_alpn_protocols(protocols)
            client = context.wrap_socket(client, server_hostname="localhost")
        self.addCleanup(client.close)
        return client

    def connect(self, **settings):
        return Connection(self.connect_socket()).start(**settings)

    def connect_with_open_windows(self):
        connection = self.connect(initial_window_size=MAX_WINDOW)
        connection.send(make_window_update(0, MAX_WINDOW - DEFAULT_WINDOW))
        return connection

    def assert_usable(self, connection):
        """Also proves that the server has processed every earlier frame of `connection`."""
        self.assertEqual(connection.fetch("/hello", method="HEAD").status, 200)

    def assert_connection_error(self, connection, error):
        connection.receive_until_closed()
        self.assertEqual([goaway.error for goaway in connection.goaways], [error])

    def assert_stream_error(self, connection, stream, error):
        """Accepts a connection error too, as section 5.4 of RFC 9113 does."""
        connection.receive_until(lambda: stream.reset_error is not None or connection.goaways)
        if stream.reset_error is None:
            self.assert_connection_error(connection, error)
        else:
            self.assertEqual(stream.reset_error, error)

    def wait_for_stalled_count(self, connection, count):
        wait_until(lambda: int(connection.fetch("/stalled").body) == count)
