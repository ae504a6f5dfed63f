"""The fixture for tests with third-party HTTP clients and servers."""

import tempfile
import unittest
from pathlib import Path

from examples.programs import Server, get_example_path
from support.certificates import make_loopback_pair


class HttpTestCase(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        directory = tempfile.TemporaryDirectory(prefix="gyre-web-")
        cls.addClassCleanup(directory.cleanup)
        cls.directory = Path(directory.name)
        cls.authority, cls.identity = make_loopback_pair(cls.directory)

    def start_server(self, scheme):
        """Starts http_server as `self.server`, and returns its URL."""
        tls = ["--cert", self.identity.certificate, "--key", self.identity.key]
        flags = ["--port", "0", "--threads", "2", *(tls if scheme in ("https", "wss") else [])]
        self.server = Server(self, get_example_path("http_server"), *flags)
        return f"{scheme}://{self.server.address}"
