"""Python's websockets package against http_server and chat."""

import asyncio
import signal
import ssl
import unittest

import web
from examples.programs import TIMEOUT, Server, get_example_path, make_test_data
from support.packages import import_debian_module

websockets = import_debian_module("websockets")

MAX_MESSAGE_SIZE = 16 << 20


class WebSocketTestCase(unittest.IsolatedAsyncioTestCase):
    async def connect(self, url, **options):
        peer = await websockets.connect(f"{url}/ws", max_size=None, open_timeout=TIMEOUT, **options)
        self.addAsyncCleanup(peer.close)
        return peer

    async def assert_receives(self, peer, message):
        self.assertTrue(await asyncio.wait_for(peer.recv(), TIMEOUT) == message)

    async def assert_closed(self, peer, code):
        await asyncio.wait_for(peer.wait_closed(), TIMEOUT)
        self.assertEqual(peer.close_code, code)


class EchoTest(web.HttpTestCase, WebSocketTestCase):
    async def test_messages_of_each_length_encoding(self):
        tls_context = ssl.create_default_context(cafile=self.authority.certificate)
        for scheme, tls in [("ws", None), ("wss", tls_context)]:
            url = self.start_server(scheme)
            for compression in (None, "deflate"):
                with self.subTest(scheme=scheme, compression=compression):
                    peer = await self.connect(url, ssl=tls, compression=compression)
                    self.assertEqual(bool(peer.extensions), bool(compression))
                    for size in (0, 1, 125, 126, 65535, 65536, 300_000):
                        for message in (make_test_data(size), "x" * size, "é€𝄞" * (size // 9)):
                            await peer.send(message)
                            await self.assert_receives(peer, message)
                    await peer.close(4000, "done")
                    await self.assert_closed(peer, 4000)

    async def test_the_largest_message_and_one_byte_more(self):
        url = self.start_server("ws")
        for compression in (None, "deflate"):
            with self.subTest(compression=compression):
                peer = await self.connect(url, compression=compression)
                await peer.send(bytes(MAX_MESSAGE_SIZE))
                await self.assert_receives(peer, bytes(MAX_MESSAGE_SIZE))
                with self.assertRaises(websockets.ConnectionClosed):
                    await peer.send(bytes(MAX_MESSAGE_SIZE + 1))
                    await asyncio.wait_for(peer.recv(), TIMEOUT)
                await self.assert_closed(peer, 1009)

    async def test_fragments_with_a_ping_between_them(self):
        peer = await self.connect(self.start_server("ws"))

        async def generate_fragments():
            yield "one "
            await asyncio.wait_for(await peer.ping(b"still there?"), TIMEOUT)
            yield "two"

        await peer.send(generate_fragments())
        await self.assert_receives(peer, "one two")

    async def test_only_the_same_origin_is_accepted(self):
        url = self.start_server("ws")
        await self.connect(url, origin=f"http://{self.server.address}")
        with self.assertRaisesRegex(websockets.InvalidHandshake, "403"):
            await self.connect(url, origin="http://other.example")

    async def test_sigterm_closes_with_1001_going_away(self):
        peer = await self.connect(self.start_server("ws"))
        self.server.process.send_signal(signal.SIGTERM)
        await self.assert_closed(peer, 1001)
        self.server.expect_clean_exit()


class ChatTest(WebSocketTestCase):
    def setUp(self):
        server = Server(self, get_example_path("chat"), "--port", "0", "--threads", "2")
        self.url = "ws://" + server.address

    async def test_a_line_reaches_members_on_every_loop(self):
        members = [await self.connect(self.url) for _ in range(4)]
        for member in members:  # The pong shows that the member has joined.
            await asyncio.wait_for(await member.ping(), TIMEOUT)
        await members.pop().close()
        await members[0].send("hello")
        for member in members:
            await self.assert_receives(member, "hello")

    async def test_binary_and_long_messages_are_rejected(self):
        for message, code in [(b"binary", 1003), ("x" * 4097, 1009)]:
            member = await self.connect(self.url)
            await member.send(message)
            await self.assert_closed(member, code)
