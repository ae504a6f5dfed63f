"""job_runner: its output, its exit status, and the descendants that it must not leave running."""

import os
import pty
import signal
import subprocess
import tempfile
import termios
import time
import unittest
from pathlib import Path

from programs import TIMEOUT, get_example_path, run_program, wait_until

JOB_RUNNER = get_example_path("job_runner")
# Each prints the process ID of a descendant, once that descendant is set up.
DESCENDANTS = {
    "keeps the pipes open": "sh -c 'echo $$; exec sleep 1000' &",
    "closes the pipes": "sh -c 'echo $$; exec sleep 1000 >&- 2>&-' &",
    "ignores SIGTERM": "sh -c 'trap \"\" TERM; echo $$; exec sleep 1000' &",
    "leaves the group": "setsid sh -c 'echo $$; exec sleep 1000' &",
    "leaves the group twice": "setsid sh -c 'setsid sleep 1000 & echo $!; wait' &",
}
ALL_DESCENDANTS = " ".join(DESCENDANTS.values())


def get_command(script, timeout=TIMEOUT):
    return [JOB_RUNNER, "--timeout", str(timeout), "--", "sh", "-c", script]


def get_state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def is_running(pid):
    try:
        return get_state(pid) != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class JobRunnerTest(unittest.TestCase):
    def start_runner(self, command, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE} | options
        runner = self.enterContext(subprocess.Popen(command, **options))
        self.addCleanup(runner.terminate)
        return runner

    def read_pids(self, runner, count):
        return [int(runner.stdout.readline().removeprefix(b"stdout: ")) for _ in range(count)]

    def test_prints_both_streams_and_returns_the_status(self):
        result = run_program(*get_command("printf 'a\\n\\nb'; printf 'c\\nd' >&2; exit 7"))
        self.assertEqual((result.returncode, result.stderr), (7, ""))
        self.assertEqual(
            sorted(result.stdout.splitlines(keepends=True), key=lambda line: line[:6]),
            ["stderr: c\n", "stderr: d\n", "stdout: a\n", "stdout: \n", "stdout: b\n"],
        )
        self.assertEqual(run_program(*get_command("kill -USR1 $$")).returncode, 138)

    def test_passes_arguments_and_input_unchanged(self):
        command = [JOB_RUNNER, "--", "sh", "-c", 'cat; echo "$0"', b"a b \xc3\xa9\xff --timeout"]
        result = subprocess.run(command, input=b"x\0y\n", capture_output=True, timeout=TIMEOUT)
        self.assertEqual(result.stdout, b"stdout: x\0y\nstdout: a b \xc3\xa9\xff --timeout\n")

    def test_reports_errors(self):
        for arguments, status, message in [
            (["--", "no such program"], 127, 'cannot execute "no such program": No such file'),
            (["--", "/dev/null"], 126, 'cannot execute "/dev/null": Permission denied'),
            (["--timeout", "0", "--", "true"], 2, "positive number of seconds, not '0'"),
            (["--timeout", "1", "--"], 2, "usage: job_runner"),
            (["true"], 2, "usage: job_runner"),
        ]:
            with self.subTest(arguments):
                result = run_program(JOB_RUNNER, *arguments)
                self.assertEqual((result.returncode, result.stdout), (status, ""))
                self.assertIn(message, result.stderr)

    def test_crlf_ends_a_line_and_another_cr_is_kept(self):
        runner = self.start_runner(get_command(r"printf 'a\r\nb\rc\nd\r'"))
        self.assertEqual(runner.stdout.read(), b"stdout: a\nstdout: b\rc\nstdout: d\r\n")

    def test_a_closed_stdout_is_refused_before_the_job_starts(self):
        result = run_program("sh", "-c", 'exec "$0" -- true >&-', JOB_RUNNER)
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot open the output: Bad file descriptor", result.stderr)

    def test_a_long_line_reaches_a_file_whole(self):
        size = 20_000_000
        with tempfile.TemporaryFile() as file:
            runner = self.start_runner(get_command(f"head -c {size} /dev/zero"), stdout=file)
            self.assertEqual(runner.wait(TIMEOUT), 0)
            file.seek(0)
            self.assertTrue(file.read() == b"stdout: " + bytes(size) + b"\n")

    def test_a_flood_waits_for_the_reader_and_ends_with_it(self):
        marker = Path(self.enterContext(tempfile.TemporaryDirectory())) / "flood has ended"
        script = f"echo $$; yes | head -c 2000000; touch '{marker}'; exec yes"
        runner = self.start_runner(get_command(script))
        [pid] = self.read_pids(runner, 1)
        self.assertEqual(runner.stdout.read(1_000_000), b"stdout: y\n" * 100_000)
        wait_until(lambda: get_state(runner.pid) == "S")  # Without back-pressure, it stays busy.
        self.assertFalse(marker.exists())
        runner.stdout.close()
        self.assertEqual(runner.wait(TIMEOUT), 128 + signal.SIGPIPE)
        self.assertFalse(is_running(pid))

    def test_a_terminal_is_left_as_found(self):
        master, slave = pty.openpty()
        self.addCleanup(os.close, master)
        self.addCleanup(os.close, slave)
        settings = termios.tcgetattr(slave)
        runner = self.start_runner(get_command("cat; echo a"), stdin=slave, stdout=slave)
        self.assertEqual(runner.wait(TIMEOUT), 0)
        self.assertEqual(os.read(master, 9), b"stdout: a")
        self.assertEqual((termios.tcgetattr(slave), os.get_blocking(slave)), (settings, True))

    def test_a_child_of_the_runner_that_reads_its_output_survives(self):
        script = 'exec "$0" -- echo a > >(tac)'
        self.assertEqual(run_program("bash", "-c", script, JOB_RUNNER).stdout, "stdout: a\n")

    def test_no_descendant_remains(self):
        """The cases run at the same time, since each waits for the SIGKILL."""
        waits = f"trap 'printf last; exit 0' TERM; {ALL_DESCENDANTS} echo $$; wait"
        # Without the wait for SIGKILL, which would follow `linger` and double the test's time.
        exits = f"{ALL_DESCENDANTS} echo $$; read line; exit 3".replace("TERM", "USR1")
        cases = []
        for script, signal_number, status in [
            (exits, 0, 3),
            (waits, signal.SIGINT, 130),
            (waits, signal.SIGTERM, 143),
        ]:
            runner = self.start_runner(get_command(script), stdin=subprocess.PIPE)
            pids = self.read_pids(runner, len(DESCENDANTS) + 1)
            runner.stdin.close()
            runner.send_signal(signal_number)
            cases.append((runner, pids, status, b"stdout: last\n" if signal_number else b""))

        start_time = time.monotonic()
        runner = self.start_runner(get_command(f"{ALL_DESCENDANTS} wait", timeout=0.5))
        pids = [int(line.split()[1]) for line in runner.stdout]
        # On a loaded machine, the timeout can precede a descendant's set-up.
        if len(pids) == len(DESCENDANTS):
            self.assertGreaterEqual(time.monotonic() - start_time, 0.5 + 2)
        cases.append((runner, pids, 124, b""))

        for runner, pids, status, last_output in cases:
            with self.subTest(status):
                self.assertEqual(runner.wait(TIMEOUT), status)
                self.assertEqual(runner.stdout.read(), last_output)
                self.assertEqual([pid for pid in pids if is_running(pid)], [])

    def test_a_descendant_that_is_cut_off_is_reported(self):
        result = run_program(*get_command("(echo early; sleep 1000; echo late) &"))
        self.assertEqual((result.returncode, result.stdout), (125, "stdout: early\n"))
        self.assertIn("is truncated: a descendant still had it open after linger", result.stderr)

    def test_killing_the_runner_kills_the_child(self):
        runner = self.start_runner(get_command("echo $$; exec sleep 1000"))
        [pid] = self.read_pids(runner, 1)
        self.assertTrue(is_running(pid))
        runner.kill()
        wait_until(lambda: not is_running(pid))
