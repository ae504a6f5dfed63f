"""gyre's TLS against the tools of OpenSSL and GnuTLS, on loopback."""

import subprocess
import tempfile
import unittest
from pathlib import Path

from examples.programs import Server, compile_program, run_program
from support.certificates import make_loopback_pair

VERSIONS = ("-tls1_2", "-tls1_3")


class Interop(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        directory = tempfile.TemporaryDirectory()
        cls.addClassCleanup(directory.cleanup)
        cls.temp_dir = Path(directory.name)
        authority, cls.leaf = make_loopback_pair(cls.temp_dir)
        cls.ca_file, cls.peer = authority.certificate, cls.temp_dir / "peer"
        compile_program(Path(__file__).with_name("tls_peer.c"), cls.peer)

    def start_server(self):
        return Server(self, self.peer, "server", self.leaf.certificate, self.leaf.key)

    def assert_prints(self, command, *expected_texts):
        result = run_program(*command, input="a line\n")
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        for text in expected_texts:
            self.assertIn(text, result.stdout)

    def test_s_client_verifies_and_resumes(self):
        session = self.temp_dir / "session"
        client = ["openssl", "s_client", "-connect", self.start_server().address, "-ign_eof"]
        client += ["-CAfile", self.ca_file, "-verify_return_error", "-alpn", "echo"]
        for version in VERSIONS:
            self.assert_prints([*client, version, "-sess_out", session], "a line", "protocol: echo")
            self.assert_prints([*client, version, "-sess_in", session], "a line", "Reused, ")

    def test_gnutls_cli_verifies(self):
        server = self.start_server()
        client = ["gnutls-cli", "--x509cafile", self.ca_file, "-p", str(server.port), server.host]
        for version in ("TLS1.2", "TLS1.3"):
            priority = f"--priority=NORMAL:-VERS-ALL:+VERS-{version}"
            self.assert_prints([*client, priority], "a line", f"({version}", "Peer has closed")

    def test_the_gyre_client_verifies_s_server_and_resumes(self):
        for version in VERSIONS:
            command = ["openssl", "s_server", "-accept", "127.0.0.1:0", "-rev", version]
            command += ["-cert", self.leaf.certificate, "-key", self.leaf.key]
            pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
            with subprocess.Popen(command, **pipes) as server:
                try:
                    line = next(line for line in server.stdout if line.startswith("ACCEPT"))
                    client = [self.peer, "client", self.ca_file, line.split()[1]]
                    self.assert_prints(client, "new olleh\nresumed olleh\n")
                finally:
                    server.kill()
