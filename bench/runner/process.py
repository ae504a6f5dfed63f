"""Runs other programs, and turns each of their failures into a BenchError."""

import math
import subprocess
from collections.abc import Sequence
from pathlib import Path

Command = Sequence[str | Path]

COMMAND_TIMEOUT = 120


class BenchError(Exception):
    """A program could not be installed, built or measured, or a file could not be used."""


def create_exit_error(name: str, exit_status: int, stderr: str) -> BenchError:
    last_lines = stderr.strip().splitlines()[-5:]
    return BenchError("\n    ".join([f"{name} exited with status {exit_status}", *last_lines]))


def run_command(command: Command, timeout: float = COMMAND_TIMEOUT) -> str:
    """Returns the command's standard output."""
    name = Path(command[0]).name
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise BenchError(f"{name} did not exit within {timeout:g} s") from None
    except OSError as error:
        raise BenchError(f"cannot run {name}: {error.strerror}") from None
    if result.returncode != 0:
        raise create_exit_error(name, result.returncode, result.stderr)
    return result.stdout


def parse_number(output: str) -> float:
    try:
        value = float(output)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BenchError(f"the output is {output[:80]!r}; expected a finite number")
    return value
