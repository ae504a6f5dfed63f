"""The grpc_server example, against Python's gRPC client and against raw frames."""

import queue
import signal
import struct
import tempfile
import unittest
from pathlib import Path

from examples.programs import SOURCE, TIMEOUT, Server, get_example_path, make_test_data, run_program
from http2.frames import (
    END_STREAM, Connection, Type, make_fields, make_frame, make_headers, make_reset,
)
from support.packages import import_debian_module

grpc = import_debian_module("grpc")
descriptor_pb2 = import_debian_module("google.protobuf.descriptor_pb2")
message_factory = import_debian_module("google.protobuf.message_factory")

MAX_MESSAGE_SIZE = 4 << 20
ONE_HOUR_MS = 3_600_000
# Literal encodings, so that a wrong number in health.proto fails the test.
SERVING, NOT_SERVING, SERVICE_UNKNOWN = b"\x08\x01", b"\x08\x02", b"\x08\x03"
KNOWN_SERVICE, UNKNOWN_SERVICE = b"\x0a\x0cexample.Echo", b"\x0a\x06absent"


def load_message_types():
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "descriptors")
        result = run_program("protoc-c", f"-I{SOURCE}/examples/grpc", f"-o{output}", "echo.proto")
        assert result.returncode == 0, result.stderr
        files = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    types = message_factory.GetMessages(files)
    return [types[f"example.{name}"] for name in ("Request", "Reply", "Totals")]


Request, Reply, Totals = load_message_types()


def frame_message(message, is_compressed=False):
    return struct.pack(">BI", is_compressed, len(message)) + message


class GrpcTestCase(unittest.TestCase):
    def setUp(self):
        self.server = Server(self, get_example_path("grpc_server"), "--port=0", "--threads=1")

    def tearDown(self):
        # A call that is still running makes the drain time out, which is logged.
        self.server.stop()
        self.assertEqual(self.server.log, "")


class ClientTest(GrpcTestCase):
    def setUp(self):
        super().setUp()
        channel = grpc.insecure_channel(f"ipv4:{self.server.address}", [
            ("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)])
        self.channel = channel
        codec = (Request.SerializeToString, Reply.FromString)
        self.once = channel.unary_unary("/example.Echo/Once", *codec)
        self.repeat = channel.unary_stream("/example.Echo/Repeat", *codec)
        self.count = channel.stream_unary("/example.Echo/Count", codec[0], Totals.FromString)
        self.each = channel.stream_stream("/example.Echo/Each", *codec)
        self.check = channel.unary_unary("/grpc.health.v1.Health/Check")
        self.watch = channel.unary_stream("/grpc.health.v1.Health/Watch")

    def tearDown(self):
        self.channel.close()
        super().tearDown()

    def assert_fails(self, call, status, details):
        self.assertEqual(call.code(), status)
        self.assertRegex(call.details(), details)

    def start_each(self):
        """Returns the call, and the queue of its requests, which None ends."""
        requests = queue.Queue()
        self.addCleanup(requests.put, None)
        return self.each(iter(requests.get, None), timeout=TIMEOUT), requests

    def test_concurrent_unary_calls(self):
        bodies = [make_test_data(size * size) for size in range(300)]
        calls = [self.once.future(Request(data=data), timeout=TIMEOUT) for data in bodies]
        self.assertTrue([call.result().data for call in calls] == bodies)

    def test_server_streaming(self):
        for count in (0, 1, 500):
            request = Request(data=make_test_data(3000), repeat_count=count)
            replies = [reply.data for reply in self.repeat(request, timeout=TIMEOUT)]
            self.assertTrue(replies == [request.data] * count)

    def test_client_streaming(self):
        for count in (0, 300):
            requests = (Request(data=bytes(50 * index)) for index in range(count))
            expected = Totals(request_count=count, byte_count=50 * sum(range(count)))
            self.assertEqual(self.count(requests, timeout=TIMEOUT), expected)

    def test_each_reply_arrives_before_the_next_request(self):
        call, requests = self.start_each()
        for size in (1, 0, 1_000_000, 5):
            requests.put(Request(data=make_test_data(size)))
            self.assertTrue(next(call).data == make_test_data(size))
        requests.put(None)
        self.assertEqual((list(call), call.code()), ([], grpc.StatusCode.OK))

    def test_the_largest_message_and_one_byte_more(self):
        request = Request(data=make_test_data(MAX_MESSAGE_SIZE - 5))
        self.assertEqual(request.ByteSize(), MAX_MESSAGE_SIZE)
        self.assertTrue(self.once(request, timeout=TIMEOUT).data == request.data)
        request.data += b"x"
        self.assert_fails(self.once.future(request, timeout=TIMEOUT),
                          grpc.StatusCode.RESOURCE_EXHAUSTED, "4194305 bytes; expected at most")

    def test_an_unknown_method(self):
        call = self.channel.unary_unary("/example.Echo/Absent").future(b"", timeout=TIMEOUT)
        self.assert_fails(call, grpc.StatusCode.UNIMPLEMENTED, "unknown method")

    def test_a_client_that_does_not_read_delays_no_other_call(self):
        call = self.repeat(Request(data=bytes(100_000), repeat_count=2**32 - 1), timeout=TIMEOUT)
        next(call)
        for _ in range(20):
            self.assertEqual(self.once(Request(data=b"x"), timeout=TIMEOUT).data, b"x")
        self.assertTrue(call.cancel())

    def test_health_check(self):
        for request in (b"", KNOWN_SERVICE):
            self.assertEqual(self.check(request, timeout=TIMEOUT), SERVING)
        self.assert_fails(self.check.future(UNKNOWN_SERVICE, timeout=TIMEOUT),
                          grpc.StatusCode.NOT_FOUND, "unknown service")

    def test_a_drain_ends_the_watchers_and_completes_other_calls(self):
        known, unknown = [self.watch(name, timeout=TIMEOUT) for name in (b"", UNKNOWN_SERVICE)]
        self.assertEqual((next(known), next(unknown)), (SERVING, SERVICE_UNKNOWN))
        call, requests = self.start_each()
        requests.put(Request(data=b"before"))
        self.assertEqual(next(call).data, b"before")
        self.server.process.send_signal(signal.SIGTERM)
        self.assertEqual(next(known), NOT_SERVING)
        for watcher in (known, unknown):
            self.assertRaises(grpc.RpcError, next, watcher)
            self.assert_fails(watcher, grpc.StatusCode.UNAVAILABLE, "the server is shutting down")
        requests.put(Request(data=b"after"))
        requests.put(None)
        self.assertEqual([reply.data for reply in call], [b"after"])
        self.channel.close()
        self.server.expect_clean_exit()


class FramesTest(GrpcTestCase):
    """A gRPC client enforces its deadline itself, and sends no invalid message."""

    def setUp(self):
        super().setUp()
        self.connection = Connection(self.server.connect()).start()

    def tearDown(self):
        self.connection.socket.close()
        super().tearDown()

    def start_call(self, method, body, *fields, end_stream=True, content_type="application/grpc"):
        fields = make_fields(f"/example.Echo/{method}", ("content-type", content_type),
                             ("te", "trailers"), *fields, method="POST")
        stream = self.connection.allocate_stream()
        # One write, so that a deadline cannot expire between the head and the body.
        self.connection.send(make_headers(stream.id, fields, end_stream=False),
                             make_frame(Type.DATA, stream.id, body, END_STREAM * end_stream))
        return stream

    def assert_trailers_only(self, stream, status, message):
        self.connection.receive_response(stream)
        self.assertEqual((stream.status, stream.fields["grpc-status"]), (200, str(status.value[0])))
        self.assertRegex(stream.fields["grpc-message"], message)
        frame_types = [frame.type for frame in self.connection.frames
                       if frame.stream_id == stream.id and frame.type <= Type.HEADERS]
        self.assertEqual(frame_types, [Type.HEADERS])

    def test_a_deadline_interrupts_a_handler(self):
        body = frame_message(Request(delay_ms=ONE_HOUR_MS).SerializeToString())
        for timeout in ("5m", "5000u", "5000000n", "0S"):
            with self.subTest(timeout):
                stream = self.start_call("Once", body, ("grpc-timeout", timeout))
                self.assert_trailers_only(stream, grpc.StatusCode.DEADLINE_EXCEEDED, ".")

    def test_a_deadline_after_a_reply_is_in_the_trailers(self):
        body = frame_message(Request(data=b"x").SerializeToString())
        stream = self.start_call("Each", body, ("grpc-timeout", "500m"), end_stream=False)
        self.connection.receive_response(stream)
        self.assertEqual((stream.body, stream.trailers["grpc-status"]), (body, "4"))

    def test_a_distant_deadline_does_not_expire(self):
        body = frame_message(Request(delay_ms=5).SerializeToString())
        for timeout in ("60S", "1M", "1H", "99999999H"):
            stream = self.start_call("Once", body, ("grpc-timeout", timeout))
            self.connection.receive_response(stream)
            self.assertEqual(stream.trailers, {"grpc-status": "0"})

    def test_a_reset_cancels_the_handler(self):
        requests = [Request(data=b"x"), Request(delay_ms=ONE_HOUR_MS)]
        body = b"".join(frame_message(request.SerializeToString()) for request in requests)
        stream = self.start_call("Each", body)
        self.connection.receive_until(lambda: stream.body)
        self.connection.send(make_reset(stream.id))
        self.server.process.send_signal(signal.SIGTERM)
        self.connection.receive_until_closed()
        self.connection.socket.close()
        self.server.expect_clean_exit()

    def test_invalid_calls(self):
        internal, unimplemented = grpc.StatusCode.INTERNAL, grpc.StatusCode.UNIMPLEMENTED
        empty = frame_message(b"")
        for body, fields, status, message in [
            (b"", [], unimplemented, "exactly one message"),
            (empty * 2, [], unimplemented, "exactly one message"),
            (frame_message(b"x", is_compressed=True), [], unimplemented, "compression"),
            (frame_message(b"\x0a\x05x"), [], internal, "not a valid example.Request"),
            (empty[:3], [], internal, "ended too early"),
            (frame_message(b"xy")[:-1], [], internal, "ended too early"),
            (frame_message(b"xy")[:-2], [], internal, "ended too early"),
            *[(empty, [("grpc-timeout", timeout)], internal, "grpc-timeout")
              for timeout in ("", "S", "1", "1s", "-1S", "123456789S")],
        ]:
            with self.subTest(body=body, fields=fields):
                self.assert_trailers_only(self.start_call("Once", body, *fields), status, message)

    def test_another_content_type_gets_415(self):
        stream = self.start_call("Once", b"", content_type="application/json")
        self.assertEqual(self.connection.receive_response(stream).status, 415)
