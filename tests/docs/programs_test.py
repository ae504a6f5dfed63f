"""Compiles and runs every C block in the README and under docs/.

Each must be a whole program that exits with 0. If the next fenced block is marked `output`, the
program must print exactly that.
"""

import unittest

from docs.doc_programs import SOURCE, assert_programs_pass, check_program, extract_programs


class Pages(unittest.TestCase):
    def test_every_program_works(self):
        assert_programs_pass(self, SOURCE)


class Checker(unittest.TestCase):
    """Verifies that check_program detects each kind of failure."""

    HELLO = '#include <stdio.h>\nint main(void) { puts("hello"); }'

    def check_code(self, code, after=""):
        (program,) = extract_programs("page.md", f"Text.\n\n```c\n{code}\n```\n{after}")
        return check_program(program)

    def test_output_must_match(self):
        self.assertIsNone(self.check_code(self.HELLO, "It prints:\n```output\nhello\n```"))
        self.assertIn("-goodbye\n+hello", self.check_code(self.HELLO, "```output\ngoodbye\n```"))

    def test_output_after_another_block_is_not_the_programs(self):
        self.assertIsNone(self.check_code(self.HELLO, "```sh\nls\n```\n```output\nfiles\n```"))

    def test_a_fragment_fails(self):
        self.assertIn("has no main", self.check_code("gyre_loop_free(loop);"))

    def test_a_warning_fails_with_its_line_in_the_page(self):
        self.assertIn("page.md:5:", self.check_code("int main(void) {\nint unused;\n}"))

    def test_an_exit_status_fails(self):
        self.assertIn("exits with 3", self.check_code("int main(void) { return 3; }"))

    def test_indented_and_tilde_fences_are_found_but_not_quoted_ones(self):
        page = "1. Item\n   ```C\n   one\n   ```\n~~~c\ntwo\n~~~\n````md\n```c\nno\n```\n````\n"
        texts = [program.text for program in extract_programs("", page)]
        self.assertEqual(texts, ["one\n", "two\n"])

    def test_an_open_fence_fails(self):
        with self.assertRaisesRegex(ValueError, "line 2"):
            list(extract_programs("", "Text.\n```c\nint main(void) {}\n"))
