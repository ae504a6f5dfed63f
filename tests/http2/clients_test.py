"""curl, nghttp, h2load and Node's http2 against our servers, in plain text and over TLS."""

import os
import re
import subprocess
from pathlib import Path

from examples.programs import TIMEOUT, Server, get_example_path, make_test_data
from http2.peer import DATA_FILE, DIRECTORY, FILE_SIZE, PeerTestCase, get_certificates

NODE_CLIENT = Path(__file__).with_name("node_client.mjs")
DATA = make_test_data(FILE_SIZE)


class PlainTest(PeerTestCase):
    curl_version_flag = "--http2-prior-knowledge"

    def run_checked(self, *command):
        result = subprocess.run(command, capture_output=True, timeout=TIMEOUT)
        self.assertEqual(result.returncode, 0, result.stderr.decode())
        return result.stdout

    def run_curl(self, *arguments):
        return self.run_checked(
            "curl", "-q", "-sS", "--noproxy", "*", "--cacert", get_certificates()[0].certificate,
            self.curl_version_flag, *arguments)

    def run_h2load(self, count, *arguments):
        report = self.run_checked("h2load", f"-n{count}", *arguments).decode()
        self.assertRegex(report, "Application protocol: h2")
        self.assertIn(f"{count} succeeded, 0 failed, 0 errored, 0 timeout", report)
        return int(re.search(r"\((\d+)\) data", report)[1])

    def start_example(self, *flags):
        identity = get_certificates()[1]
        if self.scheme == "https":
            flags += ("--cert", identity.certificate, "--key", identity.key)
        server = Server(self, get_example_path("http_server"), "--port=0", "--threads=2", *flags)
        return server, f"{self.scheme}://{server.address}"

    def test_curl_gets_each_version_from_the_example(self):
        _, url = self.start_example()
        for flags, version in [([], b"2"), (["--http1.1"], b"1.1")]:
            output = self.run_curl(*flags, "-w", " %{http_version}", f"{url}/plaintext")
            self.assertEqual(output, b"Hello, World! " + version)

    def test_curl_uploads_to_the_example(self):
        _, url = self.start_example()
        for flags in (["--data-binary", f"@{DATA_FILE}"],
                      ["-XPOST", "-T", DATA_FILE, "-H", "Expect: 100-continue"]):
            self.assertTrue(self.run_curl(*flags, f"{url}/echo") == DATA)

    def test_curl_downloads(self):
        for path, expected in [("bytes?size=9000000", make_test_data(9_000_000)),
                               ("file?offset=7&size=3000000", DATA[7:3_000_007])]:
            self.assertTrue(self.run_curl(f"{self.url}/{path}") == expected)

    def test_nghttp_with_small_windows_padding_and_trailers(self):
        upload = DIRECTORY / "upload"
        upload.write_bytes(DATA[:300_000])
        flags = ["--window-bits=10", "--padding=100", "--continuation", "--trailer=x-sum: 1"]
        output = self.run_checked("nghttp", *flags, f"--data={upload}", f"{self.url}/echo")
        self.assertTrue(output == DATA[:300_000])

    def test_nghttp_receives_trailers_after_a_file_region(self):
        output = self.run_checked("nghttp", "-nv", f"{self.url}/file?size=100000").decode()
        self.assertRegex(output, r"(?s)recv DATA frame.*x-source: file.*END_STREAM \| END_HEADERS")

    def test_h2load_with_small_requests(self):
        _, url = self.start_example()
        self.assertEqual(self.run_h2load(5000, "-c8", "-m200", f"{url}/plaintext"), 5000 * 13)

    def test_h2load_with_large_bodies(self):
        for arguments in ([f"--data={DATA_FILE}", f"{self.url}/echo"],
                          [f"{self.url}/file?size={FILE_SIZE}"]):
            self.assertEqual(self.run_h2load(8, "-c2", "-m4", *arguments), 8 * FILE_SIZE)

    def test_node(self):
        ca_file = get_certificates()[0].certificate
        self.run_checked("node", NODE_CLIENT, "streams", self.url, ca_file)

    def test_restarts_under_load_lose_no_request(self):
        flags = ["--handover", f"unix:@http2-{os.getpid()}"]
        server, url = self.start_example(*flags)
        command = ["node", NODE_CLIENT, "load", url, get_certificates()[0].certificate]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
            self.assertEqual(client.stdout.readline(), b"loaded\n")
            for _ in range(3):
                old_server, (server, _) = server, self.start_example(*flags)
                old_server.expect_clean_exit()
                self.assertEqual((old_server.log, client.stdout.readline()), ("", b"loaded\n"))
        self.assertEqual(client.returncode, 0)


class TlsTest(PlainTest):
    scheme = "https"
    curl_version_flag = "--http2"

    def test_alpn_prefers_http_2(self):
        for offered, selected in [(["http/1.1", "h2"], "h2"), ([], None)]:
            self.assertEqual(self.connect_socket(offered).selected_alpn_protocol(), selected)

    def test_curl_with_each_tls_version(self):
        for version in ("1.2", "1.3"):
            flags = [f"--tlsv{version}", "--tls-max", version, "-w", " %{http_version}"]
            self.assertEqual(self.run_curl(*flags, f"{self.url}/hello"), b"hello 2")
