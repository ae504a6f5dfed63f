"""The command line that all example servers share."""

import socket
import unittest

from programs import Server, get_example_path, receive_bytes, run_program

ECHO = get_example_path("echo")


class FlagsTest(unittest.TestCase):
    def assert_one_line_error(self, arguments, status, message):
        result = run_program(ECHO, *arguments)
        self.assertEqual((result.returncode, result.stdout), (status, ""))
        self.assertRegex(result.stderr, r"\Aecho: [^\n]+\n\Z")
        self.assertIn(message, result.stderr)

    def test_help_lists_the_flags(self):
        result = run_program(ECHO, "--help")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        for flag in ("--host", "--port", "--threads", "--help"):
            self.assertIn(flag, result.stdout)

    def test_bad_flags(self):
        for arguments, message in [
            (["--colour"], "unknown option '--colour'"),
            (["--por", "0"], "unknown option '--por'"),
            (["8080"], "unknown option '8080'"),
            (["--port"], "--port needs a value"),
            (["--port="], "not ''"),
            (["--port", "0x"], "not '0x'"),
            (["--port", "-1"], "from 0 to 65535"),
            (["--port", "65536"], "from 0 to 65535"),
            (["--port", "99999999999999999999"], "from 0 to 65535"),
            (["--port", "0", "--threads", "0"], "from 1 to 4096"),
        ]:
            with self.subTest(arguments):
                self.assert_one_line_error(arguments, 2, message)

    def test_port_in_use(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            self.assert_one_line_error(["--port", str(port)], 1, f"{port}: Address already in use")

    def test_listens_on_loopback_by_default(self):
        self.assertEqual(Server(self, ECHO, "--port", "0").host, "127.0.0.1")

    def test_host(self):
        server = Server(self, ECHO, "--port=0", "--host=127.0.0.2")
        self.assertEqual(server.host, "127.0.0.2")

    def test_threads(self):
        def count_server_threads(loop_count):
            server = Server(self, ECHO, "--port", "0", "--threads", str(loop_count))
            for _ in range(loop_count):  # A loop's thread starts with its first connection.
                client = server.connect()
                client.sendall(b"x")
                self.assertEqual(receive_bytes(client, 1), b"x")
            return len(list(server.get_proc_path("task").iterdir()))

        self.assertEqual(count_server_threads(5) - count_server_threads(1), 4)
