"""The C++ example, which the build omits so that gyre needs no C++ compiler."""

import os
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from programs import SOURCE, Server, get_example_path, run_program

WARNINGS = "-pedantic -Wall -Wextra -Wconversion -Wshadow -Werror".split()
# GCC warns of each field that a designated initializer leaves at zero.
WARNINGS.append("-Wno-missing-field-initializers")


class EmbeddedClientTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        directory = tempfile.TemporaryDirectory()
        cls.addClassCleanup(directory.cleanup)
        cls.program = Path(directory.name, "client")
        # Use the C compiler's driver, so that the sanitizer runtime matches the library's.
        subprocess.run(check=True, args=[
            os.environ["GYRE_CC"], *os.environ["GYRE_SANITIZE_FLAGS"].split(), "-std=c++23",
            "-fno-sanitize=vptr",
            *WARNINGS, f"-I{SOURCE}/include", SOURCE / "examples/embedded_client.cpp",
            *os.environ["GYRE_ARCHIVES"].split(":"), "-lstdc++", "-pthread", "-o", cls.program,
        ])

    def assert_fails(self, peer, timeout, message):
        result = run_program(self.program, "%s:%d" % peer.getsockname(), timeout, input="hello\n")
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, rf"\Aembedded_client: .*{message}.*\n\Z")

    def test_every_line_is_echoed(self):
        lines = "".join(f"line {number}\n" for number in range(100_000))
        server = Server(self, get_example_path("echo"), "--port=0")
        result = run_program(self.program, server.address, input=lines)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertTrue(result.stdout == lines, "the lines differ")

    def test_connect_future_reports_a_refused_connection(self):
        with socket.socket() as bound_socket:
            bound_socket.bind(("127.0.0.1", 0))
            self.assert_fails(bound_socket, "30", "refused")

    def test_read_timeout_closes_the_connection(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.assert_fails(listener, "0.02", "(?:time|Time)")
