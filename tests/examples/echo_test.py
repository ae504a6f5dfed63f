import resource
import signal
import socket
import time
import unittest
from pathlib import Path

from programs import (
    Server, TIMEOUT, get_example_path, make_test_data, receive_bytes, reset_connection, run_program,
    send_until_blocked, wait_until,
)


def count_unread_bytes(client):
    """Counts the bytes that `client` sent and the server has not read. A drain discards them."""
    addresses = client.getsockname(), client.getpeername()
    local, remote = (f"0100007F:{port:04X}" for _, port in addresses)
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    queues = {(fields[1], fields[2]): fields[4].split(":") for fields in sockets}
    return int(queues[local, remote][0], 16) + int(queues[remote, local][1], 16)


class EchoTest(unittest.TestCase):
    program = get_example_path("echo")

    def setUp(self):
        self.server = Server(self, self.program, "--port", "0", "--threads", "2")

    def assert_echoes(self, client, message=b"ping"):
        client.sendall(message)
        self.assertEqual(receive_bytes(client, len(message)), message)

    def assert_pattern(self, data, size):
        self.assertEqual(len(data), size)
        self.assertTrue(data == make_test_data(size), "the bytes differ")

    def connect_and_echo(self):
        client = self.server.connect()
        self.assert_echoes(client)
        return client

    def test_serves_nc(self):
        address = (self.server.host, str(self.server.port))
        result = run_program("nc", "-N", *address, input="one\ntwo\n")
        self.assertEqual((result.returncode, result.stdout), (0, "one\ntwo\n"))

    def test_each_of_many_clients_receives_its_own_data(self):
        clients = [self.server.connect() for _ in range(300)]
        for index, client in enumerate(clients):
            client.sendall(b"client %03d" % index)
        for index, client in enumerate(clients):
            self.assertEqual(receive_bytes(client, 10), b"client %03d" % index)

    def test_slow_reader_gets_back_pressure_and_loses_no_data(self):
        client = self.server.connect()
        sent_bytes = send_until_blocked(client)
        self.assert_pattern(receive_bytes(client, sent_bytes), sent_bytes)
        self.assert_echoes(client)

    def test_slow_reader_does_not_block_other_clients(self):
        send_until_blocked(self.server.connect())
        for _ in range(2):  # One client on each loop.
            self.assert_echoes(self.server.connect())

    def test_half_close_receives_all_data_and_then_eof(self):
        client = self.server.connect()
        sent_bytes = send_until_blocked(client)
        client.shutdown(socket.SHUT_WR)
        self.assert_pattern(receive_bytes(client), sent_bytes)

    def test_reset_closes_only_that_connection(self):
        other_clients = [self.connect_and_echo() for _ in range(2)]
        initial_fds = self.server.list_open_fds()
        client = self.connect_and_echo()
        send_until_blocked(client)
        reset_connection(client)
        wait_until(lambda: self.server.list_open_fds() == initial_fds)
        for other_client in other_clients:
            self.assert_echoes(other_client)

    def test_accepts_again_after_running_out_of_descriptors(self):
        # Lower the limit before the server starts: io_uring reads it when an accept is submitted.
        fd_limit, original_limits = 32, resource.getrlimit(resource.RLIMIT_NOFILE)
        command = (self.program, "--port", "0", "--threads", "2")
        self.server = Server(self, "prlimit", f"--nofile={fd_limit}:", *command)
        first, second = self.connect_and_echo(), self.connect_and_echo()
        while len(self.server.list_open_fds()) < fd_limit:
            self.connect_and_echo()
        pid, open_fds = self.server.process.pid, self.server.list_open_fds()

        queued_client = self.server.connect()
        queued_client.sendall(b"waiting")
        for client in (first, second, first, second):
            self.assert_echoes(client)
        self.assertEqual(self.server.list_open_fds(), open_fds)
        # If the listener stayed registered, its loop would spin.
        wait_until(self.are_all_threads_sleeping)

        resource.prlimit(pid, resource.RLIMIT_NOFILE, original_limits)
        self.assertEqual(receive_bytes(queued_client, 7), b"waiting")

    def are_all_threads_sleeping(self):
        stats = [path.read_text() for path in self.server.get_proc_path("task").glob("*/stat")]
        return all(stat.rpartition(")")[2].split()[0] == "S" for stat in stats)

    def test_sigterm_closes_idle_connections(self):
        client = self.connect_and_echo()
        self.server.stop(signal.SIGTERM)
        self.assertEqual(receive_bytes(client), b"")

    def test_sigint_closes_idle_connections(self):
        client = self.connect_and_echo()
        self.server.stop(signal.SIGINT)
        self.assertEqual(receive_bytes(client), b"")

    def test_repeated_signals_still_end_in_a_clean_exit(self):
        # The race window just before exit is short, so repeat with many servers.
        for _ in range(50):
            server = Server(self, self.program, "--port", "0", "--threads", "1")
            deadline = time.monotonic() + TIMEOUT
            while server.process.poll() is None and time.monotonic() < deadline:
                server.process.send_signal(signal.SIGTERM)
                time.sleep(0.00001)
            server.expect_clean_exit()

    def test_shutdown_stops_accepting_and_sends_queued_output(self):
        client = self.connect_and_echo()
        min_echo_size = send_until_blocked(client) - count_unread_bytes(client)
        self.server.process.send_signal(signal.SIGTERM)
        wait_until(self.server.is_refusing_connections)
        self.server.process.send_signal(signal.SIGINT)  # A second signal changes nothing.
        echoed = receive_bytes(client)
        self.assert_pattern(echoed, max(min_echo_size, len(echoed)))
        client.close()
        self.server.expect_clean_exit()

    def test_shutdown_aborts_a_client_that_never_reads(self):
        send_until_blocked(self.connect_and_echo())
        self.server.stop()
        self.assertEqual(self.server.process.returncode, 0)


class FiberEchoTest(EchoTest):
    program = get_example_path("fiber_echo")
