"""Runs fibers with faults, alone and under gdb, Valgrind and the sanitizers.

The library has no sanitizer here, as an installed one has none.
"""

import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(os.environ["GYRE_SOURCE_DIR"])
LIBRARIES = [*os.environ["GYRE_ARCHIVES"].split(":"), "-pthread"]

PROGRAM = r"""
#include <gyre/fiber.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static int shared_count;

static int overflow_stack(int depth) {
    volatile char frame[200] = {};
    return depth < 1 << 30 ? overflow_stack(depth + 1) + frame[0] : 0;
}

static int use_large_frame() {
    volatile char frame[400 << 10];
    return frame[0] = 1;
}

static void *increment_count(void *) {
    shared_count++;
    return nullptr;
}

static int parse_request(void *mode, gyre_value *) {
    char *volatile memory = malloc(8);
    free(memory);
    gyre_fiber_yield();
    if (!strcmp(mode, "recurse")) return overflow_stack(0);
    if (!strcmp(mode, "large_frame")) return use_large_frame();
    if (!strcmp(mode, "null")) return *(volatile int *)nullptr;
    if (!strcmp(mode, "use_after_free")) shared_count = *memory;
    if (!strcmp(mode, "race")) {
        pthread_t thread;
        pthread_create(&thread, nullptr, increment_count, nullptr);
        shared_count++;
        return pthread_join(thread, nullptr);
    }
    shared_count++;
    return gyre_fiber_sleep(1);
}

static int run_main(void *mode, gyre_value *) {
    for (int round = 0; round < 3; round++) {
        GYRE_SCOPE(scope, GYRE_FOREVER);
        for (int i = 0; i < 40; i++)
            gyre_scope_spawn(&scope, parse_request, i == 20 ? mode : "none",
                             &(gyre_fiber_options){.name = i == 20 ? "parser" : "other"}, nullptr);
        gyre_scope_end(&scope, 0);
    }
    return 0;
}

int main(int argc, char **argv) {
    if (argc > 2) gyre_fiber_enable_overflow_report();
    return gyre_fiber_run(run_main, argv[1], nullptr);
}
"""


def run_command(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


class FiberDebugging(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.program = cls.compile_program("plain")

    @classmethod
    def compile_program(cls, name, *flags):
        output = cls.directory / name
        command = [os.environ["GYRE_CC"], "-std=gnu23", "-g", "-fstack-clash-protection", *flags]
        command += [f"-I{SOURCE}/include", "-o", output, "-xc", "-", "-xnone", *LIBRARIES]
        subprocess.run(command, input=PROGRAM, text=True, check=True)
        return output

    def test_an_overflow_ends_the_process_and_the_report_names_the_fiber(self):
        for mode in ("recurse", "large_frame"):
            with self.subTest(mode):
                self.assertEqual(run_command(self.program, mode).returncode, -signal.SIGSEGV)
                result = run_command(self.program, mode, "report")
                self.assertEqual(result.returncode, -signal.SIGSEGV)
                self.assertRegex(result.stderr, 'stack overflow in fiber "parser".*parse_request')

    def test_another_fault_is_not_reported_as_an_overflow(self):
        result = run_command(self.program, "null", "report")
        self.assertEqual((result.returncode, result.stderr), (-signal.SIGSEGV, ""))

    def test_gdb_shows_the_function_of_an_overflowed_fiber(self):
        gdb = ["gdb", "-nx", "-batch", "-iex=set debuginfod enabled off", "-ex=run", "-ex=bt -6"]
        output = run_command(*gdb, "--args", self.program, "recurse").stdout
        self.assertRegex(output, r"in parse_request (.*\n)+.* in gyre\S+start_stack .*\n$")

    def check_tool(self, command, faulty_mode, expected_report):
        result = run_command(*command, "none")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertRegex(run_command(*command, faulty_mode).stderr, expected_report)

    def test_valgrind_reports_only_real_faults(self):
        command = ["valgrind", "--quiet", "--leak-check=full", self.program]
        self.check_tool(command, "use_after_free", r"Invalid read.*\n.*parse_request")

    def test_address_sanitizer_reports_only_real_faults(self):
        program = self.compile_program("asan", "-fsanitize=address")
        self.check_tool([program], "use_after_free", r"heap-use-after-free(.*\n)+.*parse_request")

    def test_thread_sanitizer_reports_only_real_faults(self):
        program = self.compile_program("tsan", "-fsanitize=thread")
        self.check_tool([program], "race", r"data race(.*\n)+.*parse_request")
