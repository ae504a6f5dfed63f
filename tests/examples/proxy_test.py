import signal
import socket
import ssl
import tempfile
import unittest

from programs import (
    Server, TIMEOUT, get_example_path, make_test_data, receive_bytes, reset_connection, run_program,
    send_until_blocked, wait_until,
)
from support.certificates import make_loopback_pair

PROXY = get_example_path("proxy")


@unittest.skipUnless(PROXY.exists(), "built without gyre::dns or gyre::tls")
class ProxyTest(unittest.TestCase):
    def setUp(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.addCleanup(self.listener.close)
        self.listener.settimeout(TIMEOUT)
        self.port = self.listener.getsockname()[1]

    def start_proxy(self, destination=None, *extra_flags):
        destination = destination or f"127.0.0.1:{self.port}"
        flags = ["--port", "0", "--threads", "2", "--to", destination, *extra_flags]
        return Server(self, PROXY, *flags)

    def start_with_tls(self):
        """Returns the proxy, and a function that makes a TLS connection to it."""
        with tempfile.TemporaryDirectory() as directory:
            authority, identity = make_loopback_pair(directory)
            tls_flags = ["--certificate", identity.certificate, "--key", identity.key]
            proxy = self.start_proxy(None, *tls_flags)
            context = ssl.create_default_context(cafile=authority.certificate)

        def connect():
            client = context.wrap_socket(proxy.connect(), server_hostname="localhost")
            self.addCleanup(client.close)
            return client

        return proxy, connect

    def accept_upstream(self):
        upstream, _ = self.listener.accept()
        self.addCleanup(upstream.close)
        upstream.settimeout(TIMEOUT)
        return upstream

    def connect_through(self, proxy):
        """Returns the client and upstream sockets, after checking that `proxy` forwards data."""
        client, upstream = proxy.connect(), self.accept_upstream()
        self.assert_forwards(upstream, client)
        return client, upstream

    def assert_forwards(self, sender, receiver):
        sender.sendall(b"hello")
        self.assertEqual(receive_bytes(receiver, 5), b"hello")

    def test_forwards_redis_cli_and_nc(self):
        kv = Server(self, get_example_path("kv"), "--port", "0")
        port = str(self.start_proxy(kv.address).port)
        self.assertEqual(run_program("redis-cli", "-p", port, "set", "a", "1").stdout, "OK\n")
        result = run_program("nc", "-N", "127.0.0.1", port, input="incr a\n")
        self.assertEqual(result.stdout, ":2\n")

    def test_resolves_a_name(self):
        self.assert_forwards(*self.connect_through(self.start_proxy(f"localhost:{self.port}")))

    def test_forwards_data_sent_before_the_upstream_connects(self):
        client = self.start_proxy().connect()
        client.sendall(b"early")
        client.shutdown(socket.SHUT_WR)
        self.assertEqual(receive_bytes(self.accept_upstream()), b"early")

    def test_back_pressure_and_half_close_work_in_both_directions(self):
        proxy = self.start_proxy()
        for direction in (1, -1):
            with self.subTest(direction):
                sender, receiver = self.connect_through(proxy)[::direction]
                sent_bytes = send_until_blocked(sender)
                sender.shutdown(socket.SHUT_WR)
                expected = make_test_data(sent_bytes)
                self.assertTrue(receive_bytes(receiver) == expected, "the bytes differ")
                self.assert_forwards(receiver, sender)
                receiver.close()
                self.assertEqual(receive_bytes(sender), b"")

    def test_reset_is_forwarded_only_to_the_linked_connection(self):
        proxy = self.start_proxy()
        other_connection = self.connect_through(proxy)
        for direction in (1, -1):
            reset_socket, peer_socket = self.connect_through(proxy)[::direction]
            reset_connection(reset_socket)
            self.assertRaises(ConnectionResetError, receive_bytes, peer_socket)
        self.assert_forwards(*other_connection)

    def test_refused_upstream_connection_resets_the_client_and_is_logged(self):
        with socket.socket() as bound_socket:
            bound_socket.bind(("127.0.0.1", 0))
            destination = f"127.0.0.1:{bound_socket.getsockname()[1]}"
            proxy = self.start_proxy(destination)
            with self.assertRaises(ConnectionResetError):
                receive_bytes(proxy.connect())
        proxy.stop()
        self.assertIn(f"cannot reach {destination}: Connection refused", proxy.log)

    def test_shutdown_lets_open_connections_finish(self):
        proxy = self.start_proxy()
        client, upstream = self.connect_through(proxy)
        proxy.process.send_signal(signal.SIGTERM)
        wait_until(proxy.is_refusing_connections)
        self.listener.close()  # Discards the connections that wait_until made.
        self.assert_forwards(client, upstream)
        self.assert_forwards(upstream, client)
        upstream.close()
        self.assertEqual(receive_bytes(client), b"")
        client.close()
        proxy.expect_clean_exit()

    def test_tls_forwards_a_half_close_during_shutdown(self):
        proxy, connect = self.start_with_tls()
        client = connect()
        client.sendall(b"early")
        upstream = self.accept_upstream()
        self.assertEqual(receive_bytes(upstream, 5), b"early")
        proxy.process.send_signal(signal.SIGTERM)
        wait_until(proxy.is_refusing_connections)
        upstream.sendall(make_test_data(50_000))
        upstream.shutdown(socket.SHUT_WR)
        self.assertTrue(receive_bytes(client) == make_test_data(50_000), "the bytes differ")
        self.assert_forwards(client, upstream)
        client.unwrap().close()
        self.assertEqual(receive_bytes(upstream), b"")
        proxy.expect_clean_exit()

    def test_tls_applies_back_pressure(self):
        client = self.start_with_tls()[1]()
        sent_bytes = send_until_blocked(self.accept_upstream())
        expected = make_test_data(sent_bytes)
        self.assertTrue(receive_bytes(client, sent_bytes) == expected, "the bytes differ")

    def test_a_failed_handshake_never_reaches_the_upstream(self):
        proxy, connect = self.start_with_tls()
        with proxy.connect() as plaintext_client:
            plaintext_client.sendall(b"GET / HTTP/1.1\r\n\r\n")
            receive_bytes(plaintext_client)
        client = connect()
        self.assert_forwards(client, self.accept_upstream())

    def test_bad_destination(self):
        for arguments, message in [([], "--to is required"), (["--to", "x"], "not an address")]:
            result = run_program(PROXY, *arguments)
            self.assertEqual(result.returncode, 2)
            self.assertRegex(result.stderr, rf"\Aproxy: .*{message}.*\n\Z")
