"""The file_server example with curl and Node, over both HTTP versions."""

import hashlib
import json
import os
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from programs import TIMEOUT, Server, get_example_path, make_test_data, run_program, wait_until
from support.certificates import make_loopback_pair

FILE_SERVER = get_example_path("file_server")
BINARY = make_test_data(3_000_001)
TEXT = make_test_data(200_000).hex().encode()

# Requests each file in each coding, all at once, and prints the codings and decoded digests.
NODE_CLIENT = """
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import { buffer } from 'node:stream/consumers';
import zlib from 'node:zlib';

const origin = process.argv[1], session = http2.connect(origin);
const decoders = {
  gzip: zlib.gunzipSync, br: zlib.brotliDecompressSync, zstd: zlib.zstdDecompressSync,
};
async function fetchFile(version, path, coding) {
  const fields = { 'accept-encoding': coding };
  const request = version === 2 ? session.request({ ':path': path, ...fields })
                                : http.get(origin + path, { headers: fields, agent: false });
  const [response] = await once(request, 'response');
  const body = await buffer(version === 2 ? request : response);
  const actual = (version === 2 ? response : response.headers)['content-encoding'];
  const digest = createHash('sha256').update(actual ? decoders[actual](body) : body);
  return [path, coding, actual ?? null, digest.digest('hex')];
}
console.log(JSON.stringify(await Promise.all([1, 2].flatMap(version =>
  ['/small.txt', '/large.txt'].flatMap(path =>
    Object.keys(decoders).map(coding => fetchFile(version, path, coding)))))));
session.close();
"""


class FileServerTest(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory(dir="/var/tmp")  # /tmp may be a tmpfs.
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)
        self.root = self.directory / "root"
        (self.root / "Grüße 世界").mkdir(parents=True)
        (self.root / "Grüße 世界" / "index.html").write_text("index")
        (self.root / "data.bin").write_bytes(BINARY)
        (self.root / "large.txt").write_bytes(TEXT)
        (self.root / "small.txt").write_bytes(TEXT[:4096])

    def start_server(self, *flags):
        flags = ["--root", self.root, "--port", "0", "--threads", "2", *flags]
        return Server(self, FILE_SERVER, *flags)

    def run_curl(self, *arguments):
        command = ["curl", "-q", "-sS", "--noproxy", "*", *arguments]
        return subprocess.check_output(command, timeout=TIMEOUT, cwd=self.directory)

    def check_downloads(self, origin, version, *flags):
        def fetch(path, *arguments):
            output = self.run_curl(
                *flags, *arguments, "-w", "\n%{http_version} %{http_code}", origin + path
            )
            body, _, summary = output.rpartition(b"\n")
            actual_version, status = summary.decode().split()
            self.assertEqual(actual_version, version)
            return int(status), body

        self.assertTrue(fetch("/data.bin", "--etag-save", "etag") == (200, BINARY))
        self.assertEqual(fetch("/data.bin", "--etag-compare", "etag"), (304, b""))
        self.assertTrue(fetch("/data.bin", "-r", "1000-") == (206, BINARY[1000:]))
        self.assertTrue(fetch("/large.txt", "--compressed") == (200, TEXT))
        self.assertEqual(fetch("/large.txt", "--compressed", "-r", "-5"), (206, TEXT[-5:]))
        self.assertIn(b"content-length: 3000001", fetch("/data.bin", "--head")[1].lower())
        self.assertEqual(fetch("/Gr%C3%BC%C3%9Fe%20%E4%B8%96%E7%95%8C", "-L"), (200, b"index"))
        self.assertEqual(fetch("/../etag", "--path-as-is")[0], 400)

    def test_curl_without_tls(self):
        origin = f"http://{self.start_server().address}"
        self.check_downloads(origin, "1.1")
        flags = ["--http2-prior-knowledge", "--compressed"]
        self.assertTrue(self.run_curl(*flags, origin + "/data.bin") == BINARY)
        self.assertTrue(self.run_curl("--http1.0", "--compressed", origin + "/large.txt") == TEXT)

    def test_curl_with_tls(self):
        authority, identity = make_loopback_pair(self.directory)
        server = self.start_server("--cert", identity.certificate, "--key", identity.key)
        for version in ("1.1", "2"):
            with self.subTest(version):
                self.check_downloads(f"https://{server.address}", version, f"--http{version}",
                                     "--cacert", authority.certificate)

    def test_node_decodes_each_coding(self):
        origin = f"http://{self.start_server().address}"
        result = run_program("node", "--input-type=module", "-e", NODE_CLIENT, origin)
        self.assertEqual(result.returncode, 0, result.stderr)
        rows = json.loads(result.stdout)
        self.assertEqual(len(rows), 12)
        for path, requested_coding, coding, digest in rows:
            # Brotli and zstd are optional.
            if coding or requested_coding == "gzip":
                self.assertEqual(coding, requested_coding)
            content = (self.root / path[1:]).read_bytes()
            self.assertEqual(digest, hashlib.sha256(content).hexdigest())

    def test_abandoned_downloads_close_their_files(self):
        server = self.start_server()
        os.truncate(self.root / "data.bin", 1 << 32)
        os.truncate(self.root / "large.txt", 1 << 32)
        clients = [server.connect() for _ in range(8)]
        for client, name in zip(clients, [b"data.bin", b"large.txt"] * 4):
            client.sendall(b"GET /%s HTTP/1.1\r\nHost: a\r\nAccept-Encoding: gzip\r\n\r\n" % name)
            self.assertEqual(client.recv(12), b"HTTP/1.1 200")

        def count_open_files():
            paths = map(os.path.realpath, server.get_proc_path("fd").iterdir())
            return sum(path.startswith(str(self.root.resolve())) for path in paths)

        def has_no_open_files():
            try:
                return count_open_files() == 0
            except FileNotFoundError:  # A descriptor was closed during the scan.
                return False

        self.assertFalse(has_no_open_files())
        for client in clients:
            client.close()
        wait_until(has_no_open_files)

    def test_a_write_does_not_change_queued_bytes(self):
        """The file is overwritten when the server has finished, and the client has not."""
        unread_size = 20_000
        server = self.start_server()
        # A snapshot, and a copy.
        for size in (1 << 20, 17 << 20):
            path = self.root / f"{size}.bin"
            with self.subTest(size), path.open("wb", buffering=0) as file:
                file.truncate(size)
                os.utime(path, (1, 1))
                client = server.connect()
                client.sendall(f"GET /{path.name} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
                head = b""
                while not head.endswith(b"\r\n\r\n"):
                    head += client.recv(1)
                remaining_size = size
                while remaining_size > unread_size:
                    received = client.recv(min(remaining_size - unread_size, 1 << 20))
                    self.assertTrue(received)
                    remaining_size -= len(received)
                wait_until(lambda: len(client.recv(unread_size, socket.MSG_PEEK)) == unread_size)
                os.pwrite(file.fileno(), b"!" * unread_size, size - unread_size)
                self.assertEqual(client.recv(unread_size).count(0), unread_size)

    def test_a_bad_root_gets_one_line(self):
        cases = [([], "--root"), (["--root", self.root / "data.bin"], "data.bin")]
        for arguments, message in cases:
            result = run_program(FILE_SERVER, "--port", "0", *arguments)
            self.assertNotEqual(result.returncode, 0)
            self.assertRegex(result.stderr, rf"\Afile_server: [^\n]*{message}[^\n]*\n\Z")
