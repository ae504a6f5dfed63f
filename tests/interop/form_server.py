"""Builds and runs form_server.c, for the tests with real clients."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from examples.programs import SOURCE, Server
from support.certificates import make_loopback_pair

FORM_PATHS = ["/streamed", "/fiber", "/complete"]
# Text that would end a header field, a cookie or an event if it were not escaped.
HOSTILE_TEXT = ' a; b="c"\\ 100% %41+&\n\nid: 1\n世界 '


def parse_description(text):
    """Returns the name, filename and content of each field that the server described."""
    fields = []
    for line in text.splitlines():
        name, filename, value, path = (
            None if word == "-" else bytes.fromhex(word[1:]) for word in line.split()
        )
        content = Path(path.decode()).read_bytes() if path else value
        fields.append((name.decode(), None if filename is None else filename.decode(), content))
    return fields


class FormServerTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        directory = tempfile.TemporaryDirectory(prefix="gyre-forms-")
        cls.addClassCleanup(directory.cleanup)
        cls.directory = Path(directory.name)
        cls.authority, cls.identity = make_loopback_pair(cls.directory)
        cls.program = cls.directory / "form_server"
        subprocess.run(
            [os.environ["GYRE_CC"], *os.environ["GYRE_SANITIZE_FLAGS"].split(), "-std=c23",
             "-D_GNU_SOURCE", f"-I{SOURCE / 'include'}",
             Path(__file__).with_suffix(".c"),
             *(SOURCE / "examples/support" / f"{name}.c" for name in ("check", "flags", "server")),
             *os.environ["GYRE_ARCHIVES"].split(":"), "-pthread", "-o", cls.program],
            check=True,
        )

    def start_server(self, secure):
        """Returns the URL of a new `self.server`, which saves files in `self.upload_directory`."""
        self.upload_directory = Path(tempfile.mkdtemp(dir=self.directory))
        tls_flags = ["--cert", self.identity.certificate, "--key", self.identity.key]
        self.server = Server(self, self.program, "--port", "0", "--threads", "3", "--directory",
                             self.upload_directory, *(tls_flags if secure else []))
        return f"{'https' if secure else 'http'}://{self.server.address}"
