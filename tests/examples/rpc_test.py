import os
import signal
import socket
import struct
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor

from programs import (
    Server, TIMEOUT, get_example_path, receive_bytes, reset_connection, run_program, wait_until,
)

CLIENT = get_example_path("rpc_client")
FRAME = struct.Struct(">IIBQ")
PRIMES, SLEEP = range(2)
OK, NO_SUCH_METHOD, BAD_ARGUMENT = range(3)


def encode_frame(call_id, code, value):
    return FRAME.pack(FRAME.size - 4, call_id, code, value)


def receive_replies(client, count=None):
    data = receive_bytes(client, count and count * FRAME.size)
    return [fields[1:] for fields in FRAME.iter_unpack(data)]


def iterate_frames(client):
    """Yields each reply until EOF, and None for a GOAWAY notice."""
    while length := receive_bytes(client, 4):
        body = receive_bytes(client, FRAME.size - 4) if any(length) else None
        yield None if body is None else FRAME.unpack(length + body)[1:]


class ServerTest(unittest.TestCase):
    def setUp(self):
        self.server = Server(self, get_example_path("rpc_server"), "--port", "0", "--threads", "2")
        self.client = self.server.connect()

    def assert_serves(self):
        self.client.sendall(encode_frame(7, PRIMES, 1000))
        self.assertEqual(receive_replies(self.client, 1), [(7, OK, 168)])

    def start_sleep_calls(self, client):
        """The immediate error reply to call 3 proves that the server has read calls 1 and 2."""
        sleep_calls = encode_frame(1, SLEEP, 300) + encode_frame(2, SLEEP, 300)
        client.sendall(sleep_calls + encode_frame(3, 9, 0))
        self.assertEqual(receive_replies(client, 1), [(3, NO_SUCH_METHOD, 0)])

    def test_bad_argument_fails_only_its_call(self):
        self.client.sendall(encode_frame(1, PRIMES, 2**64 - 1))
        self.assertEqual(receive_replies(self.client, 1), [(1, BAD_ARGUMENT, 0)])
        self.assert_serves()

    def test_half_close_gets_every_reply_of_a_batch_above_the_pool_queue_limit(self):
        call_ids = range(70_000)
        self.client.sendall(b"".join(encode_frame(call_id, PRIMES, 10) for call_id in call_ids))
        self.client.shutdown(socket.SHUT_WR)
        expected = [(call_id, OK, 4) for call_id in call_ids]
        self.assertTrue(sorted(receive_replies(self.client)) == expected)

    def test_bad_frame_closes_only_that_connection(self):
        for data in (b"\xff\xff\xff\xff", b"\0\0\0\0", b"\0\0\0\2ab", b"GET / HTTP/1.1\r\n\r\n"):
            with self.subTest(data), self.server.connect() as client:
                client.sendall(data)
                self.assertEqual(receive_bytes(client), b"")
        self.assert_serves()

    def test_reset_with_calls_in_flight(self):
        client = self.server.connect()
        self.start_sleep_calls(client)
        reset_connection(client)
        self.assert_serves()

    def test_replies_survive_a_shutdown(self):
        self.start_sleep_calls(self.client)
        self.server.process.send_signal(signal.SIGTERM)
        wait_until(self.server.is_refusing_connections)
        self.client.shutdown(socket.SHUT_WR)
        replies = [fields for fields in iterate_frames(self.client) if fields]
        self.assertCountEqual(replies, [(1, OK, 300), (2, OK, 300)])
        self.server.expect_clean_exit()


class ReconnectingClient:
    """Keeps `window_size` calls in flight, and reconnects after a GOAWAY notice."""

    def __init__(self, server, window_size):
        self.address, self.window_size = (server.host, server.port), window_size
        self.sent_count, self.replies, self.connection_count, self.stopping = 0, [], 0, False

    def send_call(self, client):
        client.sendall(encode_frame(self.sent_count, SLEEP, self.sent_count % 8))
        self.sent_count += 1

    def run_connection(self, client):
        for _ in range(self.window_size):
            self.send_call(client)
        sending = True
        for fields in iterate_frames(client):
            if fields:
                self.replies.append(fields)
            if sending and (self.stopping or not fields):
                sending = False
                client.shutdown(socket.SHUT_WR)
            if sending:
                self.send_call(client)

    def run(self):
        while not self.stopping:
            with socket.create_connection(self.address, TIMEOUT) as client:
                self.run_connection(client)
            self.connection_count += 1


class RestartTest(unittest.TestCase):
    def start_server(self):
        handover_address = f"unix:@gyre-rpc-test-{os.getpid()}"
        flags = ("--port", "0", "--handover", handover_address)
        return Server(self, get_example_path("rpc_server"), *flags)

    def test_every_call_is_answered_once_across_restarts(self):
        server = self.start_server()
        clients = [ReconnectingClient(server, window_size) for window_size in (1, 1, 8, 100)]
        with ThreadPoolExecutor(len(clients)) as pool:
            futures = [pool.submit(client.run) for client in clients]
            try:
                min_connection_counts = [0] * len(clients)
                for _ in range(4):
                    target_counts = [
                        len(client.replies) + 2 * client.window_size for client in clients
                    ]
                    wait_until(lambda: any(future.done() for future in futures) or all(
                        client.connection_count >= min_count and len(client.replies) > target_count
                        for client, min_count, target_count
                        in zip(clients, min_connection_counts, target_counts)
                    ))
                    # A restart can move a client twice: a loop of the old server that stops late
                    # accepts the connection that follows another loop's GOAWAY notice.
                    min_connection_counts = [client.connection_count + 1 for client in clients]
                    old_server, server = server, self.start_server()
                    old_server.expect_clean_exit()
                    self.assertEqual(old_server.log, "")
            finally:
                for client in clients:
                    client.stopping = True
        for client, future in zip(clients, futures):
            future.result()
            expected = [(call_id, OK, call_id % 8) for call_id in range(client.sent_count)]
            self.assertTrue(sorted(client.replies) == expected, "a call was lost")


@unittest.skipUnless(CLIENT.exists(), "built without gyre::dns")
class ClientTest(unittest.TestCase):
    def run_client(self, *arguments):
        server = Server(self, get_example_path("rpc_server"), "--port", "0")
        return run_program(CLIENT, "--to", f"localhost:{server.port}", *arguments)

    def test_prints_each_reply(self):
        result = self.run_client("--argument", "100", "--calls", "200")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertCountEqual(result.stdout.splitlines(), [f"call {n}: 25" for n in range(200)])

    def test_reports_a_rejected_call(self):
        result = self.run_client("--method", "sleep", "--argument", "3001")
        self.assertEqual((result.returncode, result.stdout), (1, "call 0: bad argument\n"))

    def test_fails_on_a_missing_repeated_or_unknown_reply(self):
        for reply, message in [
            (encode_frame(0, OK, 1), "1 of 2 calls did not succeed"),
            (encode_frame(0, OK, 1) * 2, "cannot get the replies"),
            (encode_frame(2**32 - 1, OK, 1), "cannot get the replies"),
        ]:
            with self.subTest(reply), socket.create_server(("127.0.0.1", 0)) as listener:
                listener.settimeout(TIMEOUT)
                command = [CLIENT, "--calls", "2", "--to", "%s:%d" % listener.getsockname()]
                process = subprocess.Popen(
                    command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
                )
                with listener.accept()[0] as server:
                    receive_bytes(server, 2 * FRAME.size)
                    server.sendall(reply)
                self.assertIn(message, process.communicate(timeout=TIMEOUT)[1])
                self.assertEqual(process.returncode, 1)
