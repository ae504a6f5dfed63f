#!/usr/bin/env python3
"""Rejects the words of vocabulary.txt in file names, identifiers, comments and messages."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

WORD_LIST = Path(__file__).resolve().with_name("vocabulary.txt")
# The positions inside an identifier where a word ends: snake_case and camelCase.
WORD_SEPARATOR = re.compile(r"_+|(?<=[a-z])(?=[A-Z])")

Rule = tuple[re.Pattern[str], str]


def load_rules() -> list[Rule]:
    """Returns each rejected word's pattern with its replacement."""
    lines = WORD_LIST.read_text(encoding="utf-8").splitlines()
    rows = (re.split(r" {2,}", line) for line in lines if line and not line.startswith("#"))
    return [(re.compile(rf"(?<![a-z]){word}(?![a-z])"), term) for word, term in rows]


def find_violations(path: Path, rules: list[Rule]) -> Iterator[str]:
    # Line 0 is the file name.
    text = f"{path.name}\n{path.read_text(encoding='utf-8', errors='replace')}"
    text = WORD_SEPARATOR.sub(" ", text).lower()
    for pattern, term in rules:
        for match in pattern.finditer(text):
            line_number = text.count("\n", 0, match.start())
            yield f'{path}:{line_number}: "{match[0]}" is not standard vocabulary; use {term}'


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+", help="files, or directories to search")
    files = [
        file
        for path in parser.parse_args().paths
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
        if not file.is_dir() and file.resolve() != WORD_LIST
    ]
    rules = load_rules()
    violations = [violation for file in files for violation in find_violations(file, rules)]
    for violation in violations:
        print(violation, file=sys.stderr)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
