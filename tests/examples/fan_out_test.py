import socket
import subprocess
import unittest

from programs import Server, TIMEOUT, get_example_path, receive_bytes, run_program

FAN_OUT = get_example_path("fan_out")


class FanOutTest(unittest.TestCase):
    def create_socket(self, is_listening=True):
        """Returns a bound socket and its address. Until it listens, connections are refused."""
        listener = socket.socket()
        self.addCleanup(listener.close)
        listener.settimeout(TIMEOUT)
        listener.bind(("127.0.0.1", 0))
        if is_listening:
            listener.listen()
        return listener, f"127.0.0.1:{listener.getsockname()[1]}"

    def start_client(self, *addresses):
        client = subprocess.Popen(
            [FAN_OUT, "hi", *addresses], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.addCleanup(client.__exit__, None, None, None)
        self.addCleanup(client.kill)
        return client

    def accept_request(self, listener):
        connection, _ = listener.accept()
        self.addCleanup(connection.close)
        connection.settimeout(TIMEOUT)
        self.assertEqual(receive_bytes(connection, 3), b"hi\n")
        return connection

    def assert_result(self, client, *expected):
        output = client.communicate(timeout=TIMEOUT)
        self.assertEqual((client.returncode, *output), expected)

    def test_prints_the_replies_of_an_echo_server(self):
        address = Server(self, get_example_path("fiber_echo"), "--port", "0").address
        self.assert_result(self.start_client(*[address] * 3), 0, f"{address} hi\n" * 3, "")

    def test_retries_a_refused_connection_while_the_others_wait(self):
        late_listener, late_address = self.create_socket(is_listening=False)
        (first, first_address), (second, second_address) = (self.create_socket() for _ in range(2))
        client = self.start_client(late_address, first_address, second_address)
        # The fibers start in order, so the first attempt precedes these requests.
        connections = [self.accept_request(first), self.accept_request(second)]
        late_listener.listen()
        connections.append(self.accept_request(late_listener))
        for connection, reply in zip(connections, [b"b\r\n", b"c", b"a\n"]):
            connection.sendall(reply)
            connection.close()
        output = f"{late_address} a\n{first_address} b\n{second_address} c\n"
        self.assert_result(client, 0, output, "")

    def test_a_failure_cancels_the_other_requests(self):
        listener, address = self.create_socket()
        client = self.start_client(*[address] * 3)
        failing, *others = (self.accept_request(listener) for _ in range(3))
        failing.close()
        for connection in others:
            self.assertEqual(receive_bytes(connection), b"")
            connection.close()
        self.assert_result(client, 1, "", "fan_out: End of input\n")

    def test_the_timeout_closes_every_connection(self):
        listener, address = self.create_socket()
        client = self.start_client(*[address] * 3)
        for connection in [self.accept_request(listener) for _ in range(3)]:
            self.assertEqual(receive_bytes(connection), b"")
            connection.close()
        self.assert_result(client, 1, "", "fan_out: Connection timed out\n")

    def test_missing_arguments_print_the_usage(self):
        result = run_program(FAN_OUT)
        self.assertEqual((result.returncode, result.stdout), (2, ""))
        self.assertIn("usage:", result.stderr)
