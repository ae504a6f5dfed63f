"""Each fuzz target builds with the project's compiler, and passes on its corpus."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from fuzz import targets

COMPILER = [os.environ["GYRE_CC"], *os.environ["GYRE_SANITIZE_FLAGS"].split()]
LINK_INPUTS = [targets.FUZZ_DIRECTORY / "replay.c", *os.environ["GYRE_ARCHIVES"].split(":")]


class Replay(unittest.TestCase):
    def test_each_target_passes_on_its_corpus(self):
        self.assertEqual(targets.list_names(), sorted(targets.CORPUS))
        for name, inputs in targets.CORPUS.items():
            with self.subTest(name), tempfile.TemporaryDirectory() as scratch:
                program = targets.build_target(name, Path(scratch), COMPILER, LINK_INPUTS)
                files = targets.write_corpus(name, Path(scratch)).iterdir()
                output = subprocess.check_output([program, *files], text=True)
                self.assertEqual(output, f"replayed {len(inputs)}\n")
