"""Request parsing, protocol errors and connection handling of the kv example."""

import signal
import socket

from kv_client import KvTestCase, encode_bulk, encode_request
from programs import make_test_data, receive_bytes, wait_until

PONG = b"+PONG\r\n"


class ProtocolTest(KvTestCase):
    def test_keys_and_values_may_hold_any_bytes(self):
        large_values = (make_test_data(257), make_test_data(3_000_000))
        for value in (b"", bytes(range(256)), b"\r\n\0", *large_values):
            self.assert_reply(encode_request(b"SET", value, value), b"+OK\r\n")
            self.assert_reply(encode_request(b"GET", value), encode_bulk(value))

    def test_inline_quoting(self):
        for line, argument in [
            (b"  echo \t a  \n", b"a"),
            (b'echo "a b"\r\n', b"a b"),
            (b'echo ""\r\n', b""),
            (b'echo "\\x41\\xfF\\xZ\\n\\t\\"\\\\"\r\n', b'A\xffxZ\n\t"\\'),
            (b"echo 'it\\'s \\n'\r\n", b"it's \\n"),
            (b'echo a"b c"\r\n', b"ab c"),
        ]:
            self.assert_reply(line, encode_bulk(argument))

    def test_empty_requests_get_no_reply(self):
        self.assert_reply(b"\r\n\n  \r\n*0\r\n*-1\r\nPING\r\n", PONG)

    def test_request_may_arrive_a_byte_at_a_time(self):
        self.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        other = self.server.connect()
        for byte in encode_request(b"ECHO", b"0123456789ab") + b"ECHO 'x y'\r\n":
            self.client.sendall(bytes([byte]))
            self.assert_reply(b"PING\r\n", PONG, other)  # Lets the server read the byte.
        self.assert_reply(b"", encode_bulk(b"0123456789ab") + encode_bulk(b"x y"))

    def test_bad_input_gets_an_error_and_closes_only_that_connection(self):
        for request, message in [
            (b"*x\r\n", b"invalid multibulk length"),
            (b"*1048577\r\n", b"invalid multibulk length"),
            (b"*" + b"1" * 100, b"invalid multibulk length"),
            (b"*1\r\n:1\r\n", b"expected '$', got ':'"),
            (b"*1\r\n$-1\r\n", b"invalid bulk length"),
            (b"*1\r\n$67108865\r\n", b"invalid bulk length"),
            (b"*1\r\n$1\r\nabc\r\n", b"expected CRLF after bulk"),
            (b'echo "a\r\n', b"unbalanced quotes in request"),
            (b"echo 'a'b\r\n", b"unbalanced quotes in request"),
            (b"x" * 70_000, b"too big inline request"),
            (b"x" * 70_000 + b"\n", b"too big inline request"),
        ]:
            with self.subTest(request[:30]), self.server.connect() as client:
                client.sendall(b"PING\r\n" + request)
                expected = PONG + b"-ERR Protocol error: %s\r\n" % message
                self.assertEqual(receive_bytes(client), expected)
        self.assert_reply(b"PING\r\n", PONG)

    def test_http_request_runs_no_command(self):
        with self.server.connect() as browser:
            browser.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET a 1\r\n")
            self.assertEqual(receive_bytes(browser), b"")
        self.assert_reply(b"DBSIZE\r\n", b":0\r\n")

    def test_client_may_write_a_long_pipeline_before_it_reads(self):
        value = make_test_data(100_000)
        self.assert_reply(encode_request(b"ECHO", value) * 400, encode_bulk(value) * 400)

    def test_half_close_gets_every_reply(self):
        self.client.sendall(b"PING\r\n" * 100_000 + b"*2\r\n$3\r\nGET")
        self.client.shutdown(socket.SHUT_WR)
        self.assertTrue(receive_bytes(self.client) == PONG * 100_000)

    def test_shutdown_sends_queued_replies(self):
        value = make_test_data(1_000_000)
        set_request = encode_request(b"SET", b"a", value)
        self.client.sendall(set_request + b"GET a\r\n" * 30 + b"SET done 1\r\n")
        slow_client, self.client = self.client, self.server.connect()
        wait_until(lambda: self.send_command("TTL done") == b":-1\r\n")
        self.client.close()
        self.server.process.send_signal(signal.SIGTERM)
        wait_until(self.server.is_refusing_connections)
        expected = b"+OK\r\n" + encode_bulk(value) * 30 + b"+OK\r\n"
        self.assertTrue(receive_bytes(slow_client) == expected)
        slow_client.close()
        self.server.expect_clean_exit()
