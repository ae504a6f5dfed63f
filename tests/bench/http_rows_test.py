"""The programs and response checks of the `http2` and `web` rows. Nothing is timed."""

import contextlib
import unittest

from bench_fixture import run_command
from runner import http2_frames, loads, paths, process, program, servers

ROUTES = paths.BENCH_BUILD / "gyre-bench-routes"
REPORT = """Application protocol: h2c
requests: 10 total, 12 started, 10 done, 10 succeeded, 0 failed, 0 errored, 0 timeout
status codes: 10 2xx, 0 3xx, 0 4xx, 0 5xx
traffic: 1KB (1024) total, 50B (50) headers (space savings 90.00%), 130B (130) data
"""


class H2loadReportTest(unittest.TestCase):
    def test_requests_in_flight_may_add_body_bytes(self):
        for report in (REPORT, REPORT.replace("(130)", "(156)")):
            self.assertEqual(loads.parse_h2load_report(report, "h2c", 13), 10)

    def test_a_failure_or_an_unexpected_status_size_or_protocol_is_an_error(self):
        for old, new in [
            ("0 failed", "1 failed"), ("0 errored", "1 errored"), ("0 3xx", "1 3xx"),
            ("0 5xx", "10 5xx"), ("(130)", "(129)"), ("(130)", "(157)"), ("h2c", "http/1.1"),
        ]:
            with self.subTest(new), self.assertRaises(process.BenchError):
                loads.parse_h2load_report(REPORT.replace(old, new), "h2c", 13)


@unittest.skipUnless(paths.GYRE_HTTP2_SERVER.exists(), "the build has no gyre::http2")
class Http2ServerTest(unittest.TestCase):
    def setUp(self):
        resources = contextlib.ExitStack()
        self.addCleanup(resources.close)
        server_program = program.Program([paths.GYRE_HTTP2_SERVER], 1)
        self.server = resources.enter_context(servers.run_server(server_program, ()))

    def test_idle_streams_above_the_limit_of_the_server_are_an_error(self):
        with self.server.connect() as client:
            http2_frames.complete_first_request(client)
            http2_frames.open_idle_streams(client, 100)
        with self.server.connect() as client:
            http2_frames.complete_first_request(client)
            with self.assertRaisesRegex(process.BenchError, "RST_STREAM|GOAWAY"):
                http2_frames.open_idle_streams(client, 200)

    def test_each_body_has_the_size_that_the_loads_expect(self):
        for path, expected_size in loads.BODY_SIZES.items():
            with self.subTest(path), self.server.connect() as client:
                request = f"GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
                client.sendall(request.encode())
                response = b"".join(iter(lambda: client.recv(65536), b""))
                self.assertEqual(len(response.partition(b"\r\n\r\n")[2]), expected_size)


@unittest.skipUnless(ROUTES.exists(), "the build has no gyre::web")
class RoutesTest(unittest.TestCase):
    def test_both_modes_print_the_number_of_path_segments(self):
        for mode in ("direct", "router"):
            result = run_command(ROUTES, mode)
            self.assertEqual((result.returncode, result.stdout), (0, "36000\n"), result.stderr)
