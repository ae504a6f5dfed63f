"""The examples that exit without a signal."""

import unittest

from programs import get_example_path, run_program


class FiniteExamplesTest(unittest.TestCase):
    def get_output_lines(self, name):
        result = run_program(get_example_path(name))
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout.splitlines()

    def test_demo_prints_the_expected_counts(self):
        first, *middle, last = self.get_output_lines("demo")
        self.assertRegex(first, r"^listening on 127\.0\.0\.1:\d+$")
        self.assertEqual(last, "shut down gracefully")
        counts = {name: value.strip() for name, value in (line.split(":") for line in middle)}
        self.assertGreater(int(counts.pop("timer ticks")), 0)
        self.assertEqual(counts, {
            "loops": "2",
            "clients": "8",
            "messages echoed": "16000",
            "tasks run": "16000",
            "future's result": "hello from a loop",
            "selector rebuilds": "2",
        })

    def test_scheduler(self):
        *lines, last = self.get_output_lines("scheduler")
        self.assertEqual(last, "done")
        countdown = ["countdown: 3", "countdown: 2", "countdown: 1"]
        self.assertEqual([line for line in lines if line in countdown], countdown)
        self.assertCountEqual(
            lines, [*countdown, "pool: the value is 42", "timeout: ETIMEDOUT", "cancel: ECANCELED"]
        )

    def test_embedded(self):
        *lines, last = self.get_output_lines("embedded")
        self.assertEqual(last, "host: gyre has terminated")
        self.assertEqual(len(lines), 6)
        for tick in (1, 2, 3):
            self.assertLess(
                lines.index(f"gyre: tick {tick}"), lines.index(f"host: received tick {tick}")
            )
