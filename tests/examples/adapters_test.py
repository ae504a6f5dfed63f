"""The adapters for libcurl, hiredis and libpq, against servers on loopback."""

import http.server
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import unittest
from pathlib import Path

from examples.programs import TIMEOUT, get_example_path, make_test_data, run_program, wait_until
from support.packages import unpack_package

# Without the caller's proxy and PostgreSQL settings.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.lower().endswith("_proxy") and not name.startswith("PG")
}


def reserve_port(add_cleanup):
    """Returns a port that refuses connections until a server with SO_REUSEADDR listens on it."""
    reservation = socket.socket()
    add_cleanup(reservation.close)
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation.getsockname()[1]


class AdapterTestCase(unittest.TestCase):
    example = ""

    @classmethod
    def create_directory(cls):
        directory = tempfile.TemporaryDirectory(prefix="gyre-adapter-")
        cls.addClassCleanup(directory.cleanup)
        return Path(directory.name)

    @classmethod
    def start_server(cls, command, stop_signal, is_ready, **options):
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, **options)
        cls.addClassCleanup(process.wait, TIMEOUT)
        cls.addClassCleanup(process.send_signal, stop_signal)
        wait_until(lambda: process.poll() is not None or is_ready())
        if process.poll() is not None:
            raise AssertionError(f"{command[0]} exited with status {process.returncode}")

    @classmethod
    def run_example(cls, *arguments):
        path = get_example_path(cls.example)
        if not path.exists():
            raise AssertionError(f"{path} is not built; run tools/install-packages test")
        return run_program(path, *arguments, env=ENVIRONMENT)

    def assert_output(self, result, expected):
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertEqual(result.stdout, expected)

    def assert_failure(self, result, expected):
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertRegex(result.stderr, expected)
        self.assertNotIn("Sanitizer", result.stderr)


class RequestHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    barrier = threading.Barrier(8)

    def do_GET(self):
        _, action, size = self.path.split("/")
        if action == "concurrent":
            self.barrier.wait(TIMEOUT)
        self.send_response(302 if action == "redirect" else 200)
        self.send_header("Location", f"/close/{size}")
        self.send_header("Content-Length", str(int(size) + (action == "truncate")))
        if action != "keep":
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(make_test_data(int(size)))

    def log_message(self, *arguments):
        pass


class Libcurl(AdapterTestCase):
    example = "libcurl_fetch"

    @classmethod
    def setUpClass(cls):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)
        server.socket.listen(128)
        cls.addClassCleanup(server.server_close)
        cls.addClassCleanup(server.shutdown)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        cls.port = server.server_port

    def assert_fetched(self, action, sizes):
        urls = [f"http://127.0.0.1:{self.port}/{action}/{size}" for size in sizes]
        result = self.run_example(*urls)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        expected = [f"{url}: 200, {size} bytes" for url, size in zip(urls, sizes)]
        self.assertCountEqual(result.stdout.splitlines(), expected)

    def test_transfers_run_concurrently(self):
        self.assert_fetched("concurrent", range(1_000_000, 1_000_008))

    def test_connections_are_reused(self):
        self.assert_fetched("keep", range(64))

    def test_a_redirect_replaces_the_socket(self):
        self.assert_fetched("redirect", range(64))

    def test_a_failed_transfer_does_not_affect_the_others(self):
        refused = f"http://127.0.0.1:{reserve_port(self.addCleanup)}/"
        origin = f"http://127.0.0.1:{self.port}"
        result = self.run_example(refused, f"{origin}/truncate/5", f"{origin}/keep/5")
        self.assert_failure(result, f"{refused}: Could.* connect")
        self.assertIn("/truncate/5: Transferred a partial file", result.stderr)
        self.assertEqual(result.stdout, f"{origin}/keep/5: 200, 5 bytes\n")


class Hiredis(AdapterTestCase):
    example = "hiredis_client"

    @classmethod
    def setUpClass(cls):
        # The package redis-server has only a service and this link to a program of redis-tools.
        directory = cls.create_directory()
        program = directory / "redis-server"
        program.symlink_to(shutil.which("redis-check-rdb"))
        port = reserve_port(cls.addClassCleanup)
        cls.address = f"127.0.0.1:{port}"
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        cls.start_server(command, signal.SIGKILL, cls.is_ready, cwd=directory)

    @classmethod
    def is_ready(cls):
        return cls.run_example(cls.address, "PING").stdout == "PONG\n"

    def test_pipelined_replies_keep_their_order(self):
        commands = ["GET count", *["INCR count"] * 1000, "RPUSH list a b", "LRANGE list 0 -1"]
        counts = "".join(f"{count}\n" for count in range(1, 1001))
        self.assert_output(self.run_example(self.address, *commands), f"(nil)\n{counts}2\na\nb\n")

    def test_commands_and_replies_may_span_many_reads_and_writes(self):
        value = "x" * 100_000
        result = self.run_example(self.address, *[f"ECHO {value}"] * 10)
        self.assert_output(result, f"{value}\n" * 10)

    def test_a_late_reply_is_awaited(self):
        self.assert_output(self.run_example(self.address, "BLPOP empty 0.01"), "(nil)\n")

    def test_a_close_by_the_server_fails_the_pending_commands(self):
        result = self.run_example(self.address, "QUIT", "PING")
        self.assert_failure(result, "^no reply: .+\n$")
        self.assertEqual(result.stdout, "OK\n")

    def test_a_refused_connection_is_reported(self):
        result = self.run_example(f"127.0.0.1:{reserve_port(self.addCleanup)}", "PING")
        self.assert_failure(result, "Connection refused")


def unpack_postgresql(directory):
    """Copies the server to `directory`, since the build directory may be readable only by root.
    Returns the directory of its programs."""
    version = run_program("pkg-config", "--modversion", "libpq").stdout.split(".")[0]
    root = unpack_package(f"postgresql-{version}")
    unused = shutil.ignore_patterns("bitcode", "man", "pg_*[a-z]", "*_and_*")
    shutil.copytree(root / "usr/lib/postgresql", directory / "lib/postgresql", ignore=unused)
    shutil.copytree(root / "usr/share/postgresql", directory / "share/postgresql")
    return directory / "lib/postgresql" / version / "bin"


class Libpq(AdapterTestCase):
    example = "libpq_query"

    @classmethod
    def setUpClass(cls):
        directory = cls.create_directory()
        programs = unpack_postgresql(directory)
        options = {"cwd": directory, "env": {"TZ": "UTC"}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            account = pwd.getpwnam("nobody")
            os.chown(directory, account.pw_uid, account.pw_gid)
            options.update(user=account.pw_uid, group=account.pw_gid, extra_groups=[])
        command = [programs / "initdb", "-D", "data", "-U", "test", "-A", "trust", "--no-sync"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True, timeout=TIMEOUT, **options)
        cls.port = reserve_port(cls.addClassCleanup)
        command = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-k", ""]
        command += ["-p", str(cls.port), "--jit=off", "--log_min_messages=panic"]
        cls.start_server(command, signal.SIGQUIT, cls.is_ready, **options)

    @classmethod
    def is_ready(cls):
        return cls.run_queries("SELECT 1").stdout == "1\n"

    @classmethod
    def run_queries(cls, *queries, ports=None):
        ports = ports or [cls.port]
        hosts = ",".join("127.0.0.1" for _ in ports)
        parameters = f"host={hosts} port={','.join(map(str, ports))} user=test dbname=postgres"
        return cls.run_example(f"{parameters} gssencmode=disable", *queries)

    def test_each_result_of_each_query_is_printed(self):
        result = self.run_queries("SELECT 1, 'a'; SELECT 2", "", "SELECT 3 FROM pg_sleep(0.01)")
        self.assert_output(result, "1\ta\n2\n3\n")

    def test_the_connect_continues_on_a_new_socket_with_the_same_number(self):
        closed_port = reserve_port(self.addCleanup)
        result = self.run_queries("SELECT 1", ports=[closed_port, closed_port, self.port])
        self.assert_output(result, "1\n")

    def test_a_query_and_its_result_may_span_many_reads_and_writes(self):
        value = "x" * 100_000
        result = self.run_queries(f"SELECT '{value}' FROM generate_series(1, 50)")
        self.assert_output(result, f"{value}\n" * 50)

    def test_the_connection_survives_a_failed_query(self):
        result = self.run_queries("SELECT 1/0", "SELECT 2")
        self.assert_failure(result, "division by zero")
        self.assertEqual(result.stdout, "2\n")

    def test_a_close_by_the_server_is_reported(self):
        result = self.run_queries("SELECT pg_terminate_backend(pg_backend_pid())", "SELECT 2")
        self.assert_failure(result, "terminating connection|closed the connection")
        self.assertNotIn("2", result.stdout)

    def test_copy_is_rejected(self):
        self.assert_failure(self.run_queries("COPY (SELECT 1) TO STDOUT"), "not support COPY")

    def test_a_failed_connect_is_reported(self):
        result = self.run_queries("SELECT 1", ports=[reserve_port(self.addCleanup)])
        self.assert_failure(result, "Connection refused")
        self.assert_failure(self.run_example("unknown=1", "SELECT 1"), "invalid connection option")
