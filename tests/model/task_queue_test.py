"""Verifies task_queue.pml with Spin, and checks that the verifier finds injected bugs."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

MODEL = Path(__file__).with_name("task_queue.pml")
CC = os.environ.get("GYRE_CC", "cc")
DEFAULTS = {"producers": 2, "remote_tasks": 2, "local_tasks": 0, "posts": 0, "trims": 0,
            "limit": 8, "shutdown_race": 1}
TRIM_PARAMETERS = {"remote_tasks": 3, "trims": 1, "shutdown_race": 0}


def verify_model(fault=None, **parameters):
    """Returns the verifier's report. `parameters` override the model's macros in DEFAULTS."""
    with tempfile.TemporaryDirectory(prefix="gyre-model-") as directory:
        def run_command(*command):
            return subprocess.run(
                command, cwd=directory, check=True, text=True, stdout=subprocess.PIPE).stdout

        shutil.copy(MODEL, directory)
        macros = [f"-D{name.upper()}={value}" for name, value in (DEFAULTS | parameters).items()]
        run_command("spin", *macros, *([f"-DFAULT_{fault}"] if fault else []), "-a", MODEL.name)
        # Finding an injected bug takes less time than optimizing the verifier.
        optimization = "-O0" if fault else "-O1"
        run_command(CC, optimization, "-w", "-DSAFETY", "-DNOFAIR", "-o", "pan", "pan.c")
        return run_command("./pan", "-n", "-w23")


class TaskQueueModelTest(unittest.TestCase):
    def assert_verified(self, **parameters):
        report = verify_model(**parameters)
        self.assertIn("errors: 0", report)
        self.assertNotRegex(report, "Search not completed|search depth too small")

    # Contract: task-order, exactly-once, queue-limit, wakeup-cost, no-lost-wakeup. The searches are
    # separate, because their combined state space is too large.
    def test_the_protocol_holds_with_a_completion_among_the_tasks(self):
        self.assert_verified(posts=1)

    def test_the_protocol_holds_when_producers_race_for_a_slot(self):
        self.assert_verified(remote_tasks=3)

    def test_the_protocol_holds_when_the_loop_submits_to_itself(self):
        self.assert_verified(producers=1, local_tasks=2)

    def test_a_racing_local_task_exceeds_the_limit_by_at_most_one(self):
        self.assert_verified(producers=1, remote_tasks=3, local_tasks=1, limit=2, shutdown_race=0)

    def test_no_producer_claims_a_slot_in_a_trimmed_chunk(self):
        self.assert_verified(**TRIM_PARAMETERS)

    def test_sleeping_without_the_recheck_loses_a_wakeup(self):
        self.assertIn("pan:1: invalid end state", verify_model("NO_RECHECK"))

    def test_closing_without_waiting_for_senders_wakes_a_closed_descriptor(self):
        self.assertIn("assertion violated is_selector_open", verify_model("NO_WAIT_FOR_SENDERS"))

    def test_acquiring_without_an_exchange_wakes_twice(self):
        self.assertIn("assertion violated (acquired_count==1)",
                      verify_model("ACQUIRE_WITHOUT_EXCHANGE"))

    def test_ignoring_the_insert_index_breaks_the_task_order(self):
        self.assertIn("assertion violated ((predecessor_set",
                      verify_model("LOCAL_TASK_RUNS_FIRST", producers=1, local_tasks=1))

    def test_trimming_without_skipping_an_index_lets_a_stale_claim_succeed(self):
        self.assertIn("assertion violated (base==slot_base)",
                      verify_model("TRIM_SKIPS_NO_INDEX", **TRIM_PARAMETERS))
