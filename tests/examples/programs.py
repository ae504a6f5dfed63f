"""Helpers that run the built examples and connect to them."""

import os
import random
import re
import select
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

BUILD = Path(os.environ["GYRE_BUILD_DIR"])
SOURCE = Path(os.environ["GYRE_SOURCE_DIR"])
# The timeout, in seconds, that turns a hang into a failure.
TIMEOUT = 60
PATTERN = random.Random(1).randbytes(1_000_003)
# Far more than the kernel buffers for one connection.
MAX_UNREAD_BYTES = 256 << 20


def make_test_data(size):
    return (PATTERN * (size // len(PATTERN) + 1))[:size]


def send_until_blocked(client):
    """Sends without reading until `client` is unwritable for 0.3 s. Returns the byte count."""
    sent_bytes = 0
    while select.select([], [client], [], 0.3)[1]:
        if sent_bytes > MAX_UNREAD_BYTES:
            raise AssertionError(f"no back-pressure after {sent_bytes} bytes")
        sent_bytes += client.send(memoryview(PATTERN)[sent_bytes % len(PATTERN):])
    return sent_bytes


def get_example_path(name):
    return BUILD / "examples" / name


def compile_program(source, output):
    """Compiles the C file `source`, and links it with gyre's static libraries."""
    command = [os.environ["GYRE_CC"], *os.environ["GYRE_SANITIZE_FLAGS"].split(), "-std=gnu23"]
    command += [f"-I{SOURCE}/include", source, "-o", output]
    subprocess.run([*command, *os.environ["GYRE_ARCHIVES"].split(":"), "-pthread"], check=True)


def run_program(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **options)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"the condition is still false after {TIMEOUT} s")
        time.sleep(0.01)


def receive_bytes(client, size=None):
    """Reads `size` bytes, or until EOF."""
    data = bytearray()
    while size is None or len(data) < size:
        chunk = client.recv(65536 if size is None else size - len(data))
        if not chunk:
            break
        data += chunk
    return bytes(data)


def reset_connection(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


class Server:
    """A server process that has printed its listening line. It must exit with status 0 when the
    test ends, so a sanitizer report also fails the test."""

    def __init__(self, test, *command):
        self.test = test
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.stopped = False
        test.addCleanup(self.stop)
        ready, _, _ = select.select([self.process.stdout], [], [], TIMEOUT)
        test.assertTrue(ready, f"no listening line within {TIMEOUT} s")
        line = self.process.stdout.readline()
        match = re.fullmatch(r"listening on (.+):(\d+)\n", line)
        test.assertTrue(match, line)
        self.host, self.port = match[1], int(match[2])

    def connect(self):
        client = socket.create_connection((self.host, self.port), TIMEOUT)
        self.test.addCleanup(client.close)
        return client

    @property
    def address(self):
        return f"{self.host}:{self.port}"

    def is_refusing_connections(self):
        try:
            socket.create_connection((self.host, self.port), TIMEOUT).close()
        except ConnectionError:
            return True
        return False

    def get_proc_path(self, name):
        return Path(f"/proc/{self.process.pid}/{name}")

    def list_open_fds(self):
        return sorted(int(name) for name in os.listdir(self.get_proc_path("fd")))

    def stop(self, signal_number=signal.SIGTERM):
        if not self.stopped:
            self.process.send_signal(signal_number)
            self.expect_clean_exit()

    def expect_clean_exit(self):
        self.stopped = True
        with self.process:
            try:
                _, stderr = self.process.communicate(timeout=TIMEOUT)
            finally:
                self.process.kill()
        self.test.assertEqual(self.process.returncode, 0, stderr)
        self.log = stderr
