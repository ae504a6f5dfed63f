"""The simulator's output and GYRE_SEED, tested through the retry_bug example."""

import os
import re
import unittest

from programs import get_example_path, run_program


def run_with_seed(seed, *arguments):
    environment = {**os.environ, "GYRE_SEED": seed}
    return run_program(get_example_path("retry_bug"), *arguments, env=environment)


class RetryBugTest(unittest.TestCase):
    def test_the_printed_command_replays_the_bug_with_its_event_log(self):
        result = run_program(get_example_path("retry_bug"), "--ids", "0")
        self.assertEqual(result.returncode, 1)
        failure, replay_line = result.stderr.splitlines()
        self.assertRegex(failure, r"failed with seed \d+ at .* 3 deposits left a balance of \d+$")
        self.assertGreater(int(failure.split()[-1]), 3)
        command = replay_line.removeprefix("error: to replay it: ")
        self.assertRegex(command, r"^GYRE_SEED=\d+ .*retry_bug'? --ids 0$")

        replays = [run_program("sh", "-c", command, cwd="/") for _ in range(2)]
        self.assertEqual(replays[0].stderr, replays[1].stderr)
        self.assertEqual(replays[0].stderr.splitlines()[-2:], [failure, replay_line])
        deposit_ids = re.findall(r"bank: deposit (\d) is paid in", replays[0].stderr)
        self.assertGreater(len(deposit_ids), len(set(deposit_ids)))
        self.assertIn("fault: ", replays[0].stderr)

    def test_the_fix_passes(self):
        result = run_program(get_example_path("retry_bug"), "--ids", "1")
        self.assertEqual((result.stdout, result.stderr), ("1000 seeds passed\n", ""))

    def test_valid_and_invalid_seed_formats(self):
        for seeds, count in ((" 5 - 9\r\n", 5), ("007", 1), ("0-1", 2), ("", 1000)):
            self.assertEqual(run_with_seed(seeds, "--ids", "1").stdout, f"{count} seeds passed\n")
        for seeds in ("x", "-1", "9-5", "1-", "1,2", "1e3", str(2**64), f"0-{2**64 - 1}"):
            expected = f'GYRE_SEED is "{seeds}"; expected a number'
            self.assertIn(expected, run_with_seed(seeds).stderr)
