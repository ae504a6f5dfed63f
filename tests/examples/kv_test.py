"""The commands of the kv example. kv_protocol_test.py covers parsing, limits and connections."""

import random
import re
import time

from kv_client import KvTestCase, encode_bulk, encode_request
from programs import receive_bytes, run_program, wait_until

OK, NULL = b"+OK\r\n", b"$-1\r\n"
NOT_AN_INTEGER = b"-ERR value is not an integer or out of range\r\n"
SYNTAX_ERROR = b"-ERR syntax error\r\n"


class CommandsTest(KvTestCase):
    def assert_replies(self, *steps):
        for command, reply in steps:
            self.assert_reply(encode_request(*command.encode().split()), reply)

    def test_ping_and_echo(self):
        self.assert_replies(
            ("PING", b"+PONG\r\n"), ("pInG hi", encode_bulk(b"hi")), ("ECHO hi", encode_bulk(b"hi"))
        )

    def test_set_get_and_del(self):
        self.assert_replies(
            ("GET a", NULL), ("SET a 1", OK), ("SET a longer", OK),
            ("GET a", encode_bulk(b"longer")),
            ("SET b 2", OK), ("DEL a b a c", b":2\r\n"), ("GET a", NULL),
        )

    def test_conditional_set(self):
        self.assert_replies(
            ("SET a 1 XX", NULL), ("SET a 2 NX", OK), ("SET a 3 nx", NULL),
            ("GET a", encode_bulk(b"2")),
            ("SET a 4 xx", OK), ("GET a", encode_bulk(b"4")),
        )

    def test_incr(self):
        self.assert_replies(
            ("INCR a", b":1\r\n"),
            ("SET a -9223372036854775808", OK), ("INCR a", b":-9223372036854775807\r\n"),
            ("SET a 9223372036854775806", OK), ("INCR a", b":9223372036854775807\r\n"),
            ("INCR a", b"-ERR increment or decrement would overflow\r\n"),
        )
        for value in ("x", "01", "-0", "+1", "-", "1.0", "9223372036854775808", "1" * 25):
            self.assert_replies((f"SET a {value}", OK), ("INCR a", NOT_AN_INTEGER))

    def test_errors_leave_the_connection_open(self):
        self.assert_replies(
            ("GET", b"-ERR wrong number of arguments for 'get' command\r\n"),
            ("PING a b", b"-ERR wrong number of arguments for 'ping' command\r\n"),
            ("FROB a b", b"-ERR unknown command 'FROB', with args beginning with: 'a' 'b' \r\n"),
            ("SET a 1 NX XX", SYNTAX_ERROR), ("SET a 1 EX", SYNTAX_ERROR),
            ("SET a 1 EX 1 PX 1", SYNTAX_ERROR),
            ("SET a 1 EX x", NOT_AN_INTEGER),
            ("SET a 1 EX 0", b"-ERR invalid expire time in 'set' command\r\n"),
            ("EXPIRE a 9223372036854775807", b"-ERR invalid expire time in 'expire' command\r\n"),
            ("DBSIZE", b":0\r\n"),
        )

    def test_error_message_cannot_inject_a_reply(self):
        self.assert_reply(
            encode_request(b"x\r\n+OK", b"y" * 1000),
            b"-ERR unknown command 'x  +OK', with args beginning with: '%s' \r\n" % (b"y" * 128),
        )

    def test_ttl_survives_incr_and_not_set(self):
        self.assert_replies(("TTL a", b":-2\r\n"), ("EXPIRE a 1", b":0\r\n"))
        for commands in (["SET a 1 EX 5000"], ["SET a 1 PX 5000000"], ["SET a 9", "EXPIRE a 5000"]):
            for command in [*commands, "INCR a"]:
                self.send_command(command)
            self.assertIn(int(self.send_command("TTL a")[1:]), range(4900, 5001))
        self.assert_replies(
            ("SET a 1", OK), ("TTL a", b":-1\r\n"), ("EXPIRE a 0", b":1\r\n"), ("GET a", NULL)
        )

    def test_expired_key_is_not_found(self):
        self.assert_replies(("SET a 1 PX 1", OK))
        time.sleep(0.005)
        self.assert_replies(("GET a", NULL), ("SET a 2 NX", OK))

    def test_expired_keys_are_freed_without_being_accessed(self):
        rng = random.Random(1)
        ttls = [rng.choice([rng.randint(1, 200), 10**7 - key]) for key in range(20_000)]
        requests = (
            encode_request(b"SET", b"%d" % key, b"v", b"PX", b"%d" % ttl)
            for key, ttl in enumerate(ttls)
        )
        self.assert_reply(b"".join(requests), OK * len(ttls))
        # Each DBSIZE frees two expired keys, too few to pass within LIMIT without the timer.
        expected_reply = b":%d\r\n" % sum(ttl > 200 for ttl in ttls)
        wait_until(lambda: time.sleep(0.02) or self.send_command("DBSIZE") == expected_reply)

    def test_store_matches_a_dictionary_as_it_grows_and_shrinks(self):
        rng, model, requests, replies = random.Random(2), {}, [], []
        for set_probability in (0.9, 0.02, 0.5):
            for _ in range(20_000):
                key, value = b"%d" % rng.randrange(3000), rng.randbytes(rng.randrange(4))
                requests.append(encode_request(b"GET", key))
                replies.append(encode_bulk(model[key]) if key in model else NULL)
                if rng.random() < set_probability:
                    ttl = rng.choice([[], [b"EX", b"%d" % rng.randint(1000, 9999)]])
                    requests.append(encode_request(b"SET", key, value, *ttl))
                    replies.append(OK)
                    model[key] = value
                else:
                    requests.append(encode_request(b"DEL", key))
                    replies.append(b":%d\r\n" % (model.pop(key, None) is not None))
        self.assert_reply(b"".join(requests), b"".join(replies))

    def test_quit_replies_and_ignores_later_commands(self):
        self.client.sendall(b"QUIT\r\nSET a 1\r\n")
        self.assertEqual(receive_bytes(self.client), OK)
        self.assert_reply(b"GET a\r\n", NULL, self.server.connect())

    def test_redis_cli(self):
        result = run_program(
            "redis-cli", "-p", str(self.server.port), input='set a "b c"\nget a\nttl a\n'
        )
        self.assertEqual((result.stdout, result.stderr), ("OK\nb c\n-1\n", ""))

    def test_redis_benchmark_on_several_loops_loses_no_increment(self):
        result = run_program(
            "redis-benchmark", "-p", str(self.server.port), "-n", "16000", "-P", "16", "-c", "10",
            "-t", "ping,set,get,incr", "--csv",
        )
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertEqual(
            re.findall(r'^"([A-Z_]+)"', result.stdout, re.MULTILINE),
            ["PING_INLINE", "PING_MBULK", "SET", "GET", "INCR"],
        )
        self.assert_replies(("GET counter:__rand_int__", encode_bulk(b"16000")))
