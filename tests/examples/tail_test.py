"""The tail example follows a path through each kind of rotation without losing a line."""

import contextlib
import os
import select
import subprocess
import tempfile
import threading
import unittest
from pathlib import Path

from programs import TIMEOUT, get_example_path, run_program, wait_until

TAIL = get_example_path("tail")


def format_lines(start, end):
    return b"".join(b"line %d\n" % number for number in range(start, end))


class TailTest(unittest.TestCase):
    def setUp(self):
        self.resources = contextlib.ExitStack()
        self.addCleanup(self.resources.close)
        self.directory = Path(self.resources.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.path = self.directory / os.fsdecode(b"app \xc3\xa9\xff.log")

    def start_tail(self, *arguments):
        self.process = self.resources.enter_context(subprocess.Popen(
            [TAIL, *arguments, self.path], stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0
        ))
        self.addCleanup(self.process.kill)

    def stop_tail(self, expected_output=b""):
        self.process.terminate()
        output, errors = self.process.communicate(timeout=TIMEOUT)
        self.assertEqual((self.process.returncode, output), (0, expected_output), errors)

    def expect_output(self, expected, stream=None):
        stream = stream or self.process.stdout
        output = bytearray()
        while len(output) < len(expected) and select.select([stream], [], [], TIMEOUT)[0]:
            chunk = stream.read(len(expected) - len(output))
            output += chunk
            if not chunk or not expected.startswith(output):
                break
        self.assertEqual(bytes(output), expected)

    def open_log(self):
        return self.resources.enter_context(self.path.open("ab", buffering=0))

    def has_open_file(self, log):
        for descriptor in Path(f"/proc/{self.process.pid}/fd").iterdir():
            try:
                if os.path.samestat(descriptor.stat(), os.fstat(log.fileno())):
                    return True
            except FileNotFoundError:
                pass
        return False

    def test_prints_the_last_lines_first(self):
        self.path.write_bytes(format_lines(0, 2000))
        for arguments, start in [([], 1990), (["--lines=1500"], 500), (["--lines=all"], 0)]:
            with self.subTest(arguments):
                self.start_tail(*arguments)
                self.expect_output(format_lines(start, 2000))
                self.stop_tail()

    def test_bytes_are_unchanged_and_a_partial_line_is_printed_at_exit(self):
        content = b"\xef\xbb\xbfcrlf\r\n\0\xff\n\n" + b"x" * 3_000_000 + b"\n"
        self.path.write_bytes(content + b"partial")
        self.start_tail()
        self.expect_output(content)
        self.stop_tail(b"partial\n")

    def test_waits_for_a_missing_file_and_directory(self):
        self.path = self.directory / "logs" / "app.log"
        self.start_tail()
        self.expect_output(b"tail: waiting for", self.process.stderr)
        self.path.parent.mkdir()
        self.path.write_bytes(format_lines(0, 20))
        self.expect_output(format_lines(0, 20))
        self.stop_tail()

    def test_a_writer_continues_in_a_renamed_or_removed_file(self):
        log = self.open_log()
        log.write(b"first\n")
        self.start_tail("--linger=1000")
        self.expect_output(b"first\n")
        for rotate in [lambda: self.path.rename(self.directory / "old"), self.path.unlink]:
            log.write(b"split ")
            rotate()
            old_log, log = log, self.open_log()
            log.write(b"new\n")
            self.expect_output(b"new\n")
            old_log.write(b"line\n")
            self.expect_output(b"split line\n")
        self.stop_tail()

    def test_an_idle_rotated_file_is_closed(self):
        log = self.open_log()
        log.write(b"first\npartial")
        self.start_tail("--linger=0")
        self.expect_output(b"first\n")
        self.path.unlink()
        self.path.touch()
        self.expect_output(b"partial\n")
        wait_until(lambda: not self.has_open_file(log))
        self.stop_tail()

    def test_truncation_is_detected_whatever_the_new_size(self):
        self.path.write_bytes(b"old 1\nold 2\npartial")
        self.start_tail()
        self.expect_output(b"old 1\nold 2\n")
        self.path.write_bytes(b"short\n")
        self.expect_output(b"partial\nshort\n")
        # The result of a truncation and new lines that tail sees only afterwards.
        with self.path.open("r+b") as log:
            log.write(format_lines(0, 5))
        self.expect_output(format_lines(0, 5))
        self.stop_tail()

    def write_generations(self, log, generation_count, line_count):
        for generation in range(generation_count):
            for start in range(generation * line_count, (generation + 1) * line_count, 100):
                log.write(format_lines(start, start + 100))
            wait_until(lambda: self.has_open_file(log))
            self.path.rename(self.directory / "old")
            log = self.open_log()

    def test_no_line_is_lost_or_reordered_while_the_output_is_stalled(self):
        log = self.open_log()
        self.start_tail("--lines=all", "--linger=0")
        self.write_generations(log, 10, 20_000)
        self.expect_output(format_lines(0, 200_000))
        self.stop_tail()

    def test_no_line_is_lost_or_reordered_under_concurrent_rotation(self):
        log = self.open_log()
        self.start_tail("--lines=all")
        writer = threading.Thread(target=self.write_generations, args=(log, 30, 2000))
        writer.start()
        self.addCleanup(writer.join)
        self.expect_output(format_lines(0, 60_000))
        writer.join()
        self.stop_tail()

    def test_exits_when_the_reader_has_gone(self):
        self.path.write_bytes(format_lines(0, 100_000))
        self.start_tail("--lines=all")
        self.process.stdout.close()
        self.assertEqual(self.process.wait(TIMEOUT), 0)

    def test_errors_name_their_cause(self):
        os.mkfifo(self.directory / "fifo")
        for arguments, status, message in [
            ([], 2, "a FILE is required"),
            (["--lines=many", "file"], 2, "--lines"),
            ([self.directory], 1, "Is a directory"),
            ([self.directory / "fifo"], 1, "is a FIFO"),
        ]:
            with self.subTest(arguments):
                result = run_program(TAIL, *arguments)
                self.assertEqual(result.returncode, status)
                self.assertIn(message, result.stderr)

    def test_a_full_disk_is_an_error(self):
        self.path.write_bytes(b"line\n")
        with open("/dev/full", "wb") as output:
            result = subprocess.run(
                [TAIL, self.path], stdout=output, stderr=subprocess.PIPE, timeout=TIMEOUT
            )
        self.assertEqual(result.returncode, 1)
        self.assertIn(b"No space left on device", result.stderr)
