"""Progress messages. They go to standard error, because standard output has the table."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

ERASE_LINE = "\r\033[K"


class Console:
    """Prints messages. On a terminal, it also keeps a status line below them."""

    def __init__(self) -> None:
        self.is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self.status = ""

    def log_message(self, message: str) -> None:
        erase = ERASE_LINE if self.status else ""
        print(f"{erase}{message}\n{self.status}", end="", file=sys.stderr, flush=True)

    def set_status(self, status: str) -> None:
        if self.is_terminal and (status or self.status):
            # ERASE_LINE cannot erase a wrapped line. A new pseudo-terminal reports a width of 0.
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            self.status = status[: width - 1]
            print(ERASE_LINE + self.status, end="", file=sys.stderr, flush=True)


CONSOLE = Console()
log_message = CONSOLE.log_message


@dataclass
class Progress:
    row_count: int
    read_clock: Callable[[], float] = time.monotonic
    finished_row_count: int = 0
    start_time: float = field(init=False)

    def __post_init__(self) -> None:
        self.start_time = self.read_clock()

    def describe_row(self, name: str) -> str:
        """Estimates the remaining time from the mean duration of the finished rows."""
        text = f"row {self.finished_row_count + 1} of {self.row_count}: {name}"
        if not self.finished_row_count:
            return text
        mean_seconds = (self.read_clock() - self.start_time) / self.finished_row_count
        seconds = mean_seconds * (self.row_count - self.finished_row_count)
        duration = f"{seconds / 60:.0f} min" if seconds >= 90 else f"{max(seconds, 1):.0f} s"
        return f"{text} (about {duration} remaining)"
