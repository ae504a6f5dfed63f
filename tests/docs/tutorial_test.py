"""Sends the tutorial's requests to its servers, which programs_test runs without an address."""

import os
import re
import socket
import subprocess
import tempfile
import unittest
from itertools import pairwise
from pathlib import Path

from docs.doc_programs import COMPILER, FLAGS, LIBRARIES, SOURCE, parse_blocks
from examples.programs import TIMEOUT, receive_bytes, wait_until

PAGE = list(parse_blocks((SOURCE / "docs/tutorial.md").read_text("utf-8")))
# Each server's source, and the shell session that follows it.
STEPS = [(code.text, shell.text) for code, shell in pairwise(PAGE) if shell.language == "console"]
EXCHANGE = re.compile(r"^\$ printf '(.*)' \| nc .*\n((?:[^$].*\n)*)", re.MULTILINE)


class Tutorial(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(prefix="gyre-tutorial-")
        self.addCleanup(scratch.cleanup)
        self.directory = Path(scratch.name)
        (self.directory / "file").write_text("abc")
        self.address = f"gyre-tutorial-{os.getpid()}"

    def build_server(self, source):
        (self.directory / "main.c").write_text(source)
        command = [*COMPILER, *FLAGS, f"-I{SOURCE}/include", "main.c", *LIBRARIES]
        subprocess.run(command, cwd=self.directory, check=True)

    def start_server(self, *arguments):
        command = ["./a.out", f"unix:@{self.address}", *arguments]
        server = subprocess.Popen(command, cwd=self.directory)
        self.addCleanup(server.wait)
        self.addCleanup(server.kill)
        return server

    def connect_client(self):
        client = socket.socket(socket.AF_UNIX)
        self.addCleanup(client.close)
        client.settimeout(TIMEOUT)
        wait_until(lambda: client.connect_ex("\0" + self.address) == 0)
        return client

    def assert_answers_and_stops(self, server, session):
        request, reply = EXCHANGE.search(session).groups()
        client = self.connect_client()
        client.sendall(request.replace(r"\n", "\n").encode())
        client.shutdown(socket.SHUT_WR)
        self.assertEqual(receive_bytes(client).decode(), reply)
        server.terminate()
        self.assertEqual(server.wait(TIMEOUT), 0)

    def test_each_server_answers_as_the_page_shows(self):
        self.assertEqual(len(STEPS), 5)
        for source, session in STEPS[:-1]:
            self.build_server(source)
            self.assert_answers_and_stops(self.start_server(), session)

    def test_the_last_server_hands_over_and_serves_its_client_to_the_end(self):
        source, session = STEPS[-1]
        self.build_server(source)
        old, client = self.start_server("unix:handover.sock"), self.connect_client()
        client.sendall(b"file\n")
        reply = receive_bytes(client, 9)
        new = self.start_server("unix:handover.sock")
        self.assertEqual(receive_bytes(client, 7), b"goaway\n")
        client.sendall(b"file\n" * 100)
        client.shutdown(socket.SHUT_WR)
        self.assertEqual(receive_bytes(client), reply * 100)
        self.assertEqual(old.wait(TIMEOUT), 0)
        self.assert_answers_and_stops(new, session)
