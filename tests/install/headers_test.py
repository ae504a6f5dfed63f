"""Each public header compiles by itself, as C and as C++, with strict warnings."""

import re
import unittest

from toolchain import CC, CXX, HEADERS, INCLUDE, get_library, run_command

WARNINGS = "-pedantic -Wall -Wextra -Wconversion -Wshadow -Wundef -Wcast-qual -Werror".split()
SYNTAX_ONLY = ["-fsyntax-only", f"-I{INCLUDE}"]


class Headers(unittest.TestCase):
    def compile_each_header(self, *compiler):
        self.assertIn("gyre/gyre.h", HEADERS)
        for header in HEADERS:
            # Included twice to test the include guard. ISO C forbids an empty translation unit.
            program = f"#include <{header}>\n" * 2 + "typedef int not_empty;\n"
            with self.subTest(header):
                run_command(*compiler, *WARNINGS, *SYNTAX_ONLY, "-", stdin=program)

    def test_each_header_compiles_alone_as_c23(self):
        self.compile_each_header(CC, "-xc", "-std=c23")

    def test_each_header_compiles_alone_as_cxx23(self):
        self.compile_each_header(CXX, "-xc++", "-std=c++23")

    def test_an_older_c_standard_fails_with_an_error_that_names_c23(self):
        with self.assertRaisesRegex(AssertionError, "gyre needs C23"):
            run_command(CC, "-xc", "-std=c17", *SYNTAX_ONLY, INCLUDE / "gyre/gyre.h")

    def test_the_umbrella_header_includes_exactly_the_core_headers(self):
        rule = run_command(CC, "-MM", f"-I{INCLUDE}", INCLUDE / "gyre/gyre.h")
        core = {header for header in HEADERS if get_library(header) == "gyre"}
        self.assertEqual(set(re.findall(r"include/(gyre/\S+\.h)", rule)), core)
