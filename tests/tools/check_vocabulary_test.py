"""Runs the vocabulary check on synthetic files."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECKER = Path(os.environ["GYRE_SOURCE_DIR"], "tools/check_vocabulary.py")
# Read from the list, so that this file passes the check itself.
WORD, TERM = CHECKER.with_name("vocabulary.txt").read_text().split("\n\n")[1].split()[:2]


def run_checker(text, file_name="a.c"):
    with tempfile.TemporaryDirectory(prefix="gyre-vocabulary-") as directory:
        Path(directory, file_name).write_text(text)
        command = [sys.executable, CHECKER, directory]
        return subprocess.run(command, capture_output=True, text=True)


class Vocabulary(unittest.TestCase):
    def test_a_word_is_rejected_in_comments_and_in_each_identifier_style(self):
        for text in (f"/* The {WORD}. */", f"gyre__{WORD}_add", f"MAX_{WORD.upper()}",
                     f"get{WORD.title()}Size", f"{WORD}2"):
            with self.subTest(text):
                result = run_checker(f"int a;\n{text}\n")
                self.assertIn(f'a.c:2: "{WORD}" is not standard vocabulary; use {TERM}',
                              result.stderr)
                self.assertEqual(result.returncode, 1)

    def test_a_word_is_rejected_in_a_file_name(self):
        self.assertEqual(run_checker("", f"{WORD}_test.c").returncode, 1)

    def test_a_longer_word_is_accepted(self):
        result = run_checker(f"pre{WORD} {WORD}ish right trigger GITHUB snapshot")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
