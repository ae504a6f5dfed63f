#!/usr/bin/env python3
"""Prints the line coverage of each layer of src/ from a build's counts, and lists the missed lines
in that build's missed.txt."""

import argparse
import json
import subprocess
from collections import Counter
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"


def count_executions(build: Path) -> Counter[tuple[Path, int]]:
    """Returns the execution count of each line. A header's counts are summed over all objects."""
    note_files = sorted((build / "CMakeFiles").glob("*_objects.dir/**/*.gcno"))
    command: list[str | Path] = ["gcov", "--json-format", "--stdout", *note_files]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    executions: Counter[tuple[Path, int]] = Counter()
    for report in output.splitlines():
        for file in json.loads(report)["files"]:
            path = Path(file["file"]).resolve()
            for line in file["lines"] if path.is_relative_to(SOURCE) else ():
                executions[path.relative_to(SOURCE), line["line_number"]] += line["count"]
    return executions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    build = parser.parse_args().build
    executions = count_executions(build)
    missed = sorted(location for location, count in executions.items() if not count)
    (build / "missed.txt").write_text("".join(f"src/{path}:{line}\n" for path, line in missed))

    line_counts = Counter(path.parts[0] for path, _ in executions)
    missed_counts = Counter(path.parts[0] for path, _ in missed)
    rows = [(layer, line_counts[layer], missed_counts[layer]) for layer in sorted(line_counts)]
    print(f"{'layer':12} {'lines':>6} {'missed':>6} {'covered':>8}")
    for name, line_count, missed_count in [*rows, ("all", len(executions), len(missed))]:
        print(f"{name:12} {line_count:6} {missed_count:6} {1 - missed_count / line_count:8.1%}")


if __name__ == "__main__":
    main()
