"""What the tests of bench/ share. Importing this module makes the `runner` package importable."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD_DIRECTORY = Path(os.environ["GYRE_BUILD_DIR"])
SOURCE_DIRECTORY = Path(os.environ["GYRE_SOURCE_DIR"])
BENCH_RUN = (sys.executable, SOURCE_DIRECTORY / "bench" / "run")
# Only ends a hang.
TEST_TIMEOUT = 60

sys.path.append(str(SOURCE_DIRECTORY / "bench"))


def run_command(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=TEST_TIMEOUT, **options)


def parse_table(text):
    """Returns the lines of a Markdown table as dictionaries from heading to cell."""
    lines = [line for line in text.splitlines() if line.startswith("|")]
    headings, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(headings, row)) for row in rows]


class TemporaryDirectoryTest(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.root = Path(directory.name)
