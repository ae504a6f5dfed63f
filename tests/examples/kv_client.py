"""A fixture with a kv server and a Redis protocol client."""

import unittest

from programs import Server, get_example_path, receive_bytes


def encode_bulk(value):
    return b"$%d\r\n%s\r\n" % (len(value), value)


def encode_request(*arguments):
    return b"*%d\r\n" % len(arguments) + b"".join(map(encode_bulk, arguments))


class KvTestCase(unittest.TestCase):
    def setUp(self):
        self.server = Server(self, get_example_path("kv"), "--port", "0", "--threads", "3")
        self.client = self.server.connect()

    def assert_reply(self, request, reply, client=None):
        client = client or self.client
        client.sendall(request)
        received = receive_bytes(client, len(reply))
        self.assertTrue(received == reply, f"{request[:60]} got {received[:200]}")

    def send_command(self, command):
        """Sends an inline `command` and returns the first line of the reply."""
        self.client.sendall(command.encode() + b"\r\n")
        with self.client.makefile("rb") as lines:
            return lines.readline()
