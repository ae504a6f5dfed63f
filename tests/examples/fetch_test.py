"""Error cases of the fetch example. tests/interop/nginx_test.py covers successful requests."""

import socket
import subprocess
import unittest

from programs import TIMEOUT, get_example_path, run_program

FETCH = get_example_path("fetch")


class FetchTest(unittest.TestCase):
    def test_help_shows_the_operand(self):
        self.assertIn("usage: fetch [OPTION]... URL\n", run_program(FETCH, "--help").stdout)

    def test_errors_are_one_line_and_name_the_cause(self):
        with socket.socket() as bound_socket:
            bound_socket.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{bound_socket.getsockname()[1]}"
            for arguments, status, message in [
                ([], 2, "a URL is required"),
                ([address, address], 2, "only one URL"),
                ([f"ftp://{address}/"], 2, "not a URL"),
                (["http://b\u00fccher.test/"], 2, "not ASCII.*b\u00fccher.test"),
                (["--http", "3", address], 2, "expected 1.1 or 2"),
                ([address], 1, f"{address}: Connection refused"),
                (["--cacert", "absent.pem", f"https://{address}/"], 1, "absent.pem"),
            ]:
                with self.subTest(arguments):
                    result = run_program(FETCH, *arguments)
                    self.assertEqual((result.returncode, result.stdout), (status, ""))
                    self.assertRegex(result.stderr, rf"\Afetch: .*{message}.*\n\Z")

    def test_a_truncated_body_is_an_error(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(TIMEOUT)
            address = f"127.0.0.1:{listener.getsockname()[1]}"
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen([FETCH, address], **pipes) as fetch:
                with listener.accept()[0] as connection:
                    connection.recv(65536)
                    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
                output = fetch.communicate(timeout=TIMEOUT)
        self.assertEqual(output, ("half", f"fetch: {address}: Data ended too early\n"))
        self.assertEqual(fetch.returncode, 1)
