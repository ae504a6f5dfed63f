#!/usr/bin/env python3
"""Runs the unittest cases of one file. Unlike unittest itself, fails if there are none."""

import sys
import unittest
from pathlib import Path


def main() -> int:
    if len(sys.argv) != 2:
        print("usage: run_unittest.py FILE", file=sys.stderr)
        return 2
    path = Path(sys.argv[1]).resolve()
    suite = unittest.defaultTestLoader.discover(str(path.parent), pattern=path.name)
    if suite.countTestCases() == 0:
        print(f"{path}: no test cases", file=sys.stderr)
        return 1
    return 0 if unittest.TextTestRunner(verbosity=2).run(suite).wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
