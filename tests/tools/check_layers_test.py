"""Runs the layer checker on small synthetic source trees."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECKER = Path(os.environ["GYRE_SOURCE_DIR"], "tools/check_layers.py")
CC = os.environ.get("GYRE_CC", "cc")


def make_includes(*names):
    return "".join(f'#include "{name}"\n' for name in names)


def make_function(name, callee=None):
    if not callee:
        return f"void {name}(void) {{}}\n"
    return f"void {callee}(void);\nvoid {name}(void) {{ {callee}(); }}\n"


def run_checker(tree, compiled=None):
    """Returns the exit status and the report. `compiled` lists the files that get an object."""
    with tempfile.TemporaryDirectory(prefix="gyre-layers-") as root:
        for name, text in tree.items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text)
        command = [sys.executable, CHECKER, "--root", root]
        if compiled is not None:
            command += ["--build", f"{root}/build"]
            for name in compiled:
                target = Path(root, f"build/CMakeFiles/gyre_objects.dir/{name}.o")
                target.parent.mkdir(parents=True, exist_ok=True)
                subprocess.run([CC, "-c", name, "-o", target], cwd=root, check=True)
        result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, result.stderr


class LayersTestCase(unittest.TestCase):
    def assert_passes(self, tree, compiled=None):
        self.assertEqual(run_checker(tree, compiled), (0, ""))

    def assert_fails(self, expected, tree, compiled=None):
        status, report = run_checker(tree, compiled)
        self.assertIn(expected, report)
        self.assertEqual(status, 1)


class Includes(LayersTestCase):
    def test_allowed_dependencies_are_transitive(self):
        self.assert_passes({"src/transport/a.c": make_includes("base/b.h"), "src/base/b.h": ""})

    def test_a_layer_may_not_include_a_higher_layer_by_any_path(self):
        for line in ('#include "executor/b.h"', "#include <executor/b.h>",
                     ' #  include "../executor/b.h"', 'char *s = "/*";\n#include "executor/b.h"'):
            with self.subTest(line):
                self.assert_fails(
                    "src/base/a.c includes src/executor/b.h: base may not use executor",
                    {"src/base/a.c": line + " /* why */", "src/executor/b.h": ""},
                )

    def test_a_layer_may_not_include_the_next_higher_layer(self):
        tree = {"src/buffer/a.c": make_includes("selector/b.h"), "src/selector/b.h": ""}
        self.assert_fails("buffer may not use selector", tree)

    def test_comments_and_system_headers_do_not_count(self):
        text = '/*\n#include "executor/b.h"\n*/\n#include <stdio.h>\n'
        self.assert_passes({"src/base/a.c": text, "src/executor/b.h": ""})

    def test_public_headers_have_layers_too(self):
        tree = {"src/selector/a.c": "#include <gyre/task.h>", "include/gyre/task.h": ""}
        self.assert_fails("selector may not use executor", tree)

    def test_a_public_header_may_not_include_a_private_one(self):
        tree = {"include/gyre/loop.h": make_includes("base/b.h"), "src/base/b.h": ""}
        self.assert_fails("may include only public headers", tree)

    def test_a_protocol_uses_only_public_headers_and_its_own(self):
        tree = {"include/gyre/loop.h": "", "src/http/b.h": "", "src/base/c.h": ""}
        self.assert_passes({**tree, "src/http/a.c": make_includes("gyre/loop.h", "http/b.h")})
        tree["src/http/a.c"] = make_includes("base/c.h")
        self.assert_fails("only the public API", tree)

    def test_the_testing_layer_may_use_every_layer(self):
        tree = {"src/tls/b.h": "", "src/base/c.h": ""}
        self.assert_passes({**tree, "src/testing/a.c": make_includes("tls/b.h", "base/c.h")})

    def test_a_file_without_a_layer_fails(self):
        for name in ("src/extra/a.c", "src/a.c", "include/gyre/extra.h"):
            with self.subTest(name):
                self.assert_fails(f"{name} is in no layer", {name: ""})

    def test_including_a_header_outside_src_and_include_fails(self):
        tree = {"src/base/a.c": make_includes("../../tests/b.h"), "tests/b.h": ""}
        self.assert_fails("not in src or include", tree)

    def test_an_empty_tree_fails(self):
        self.assert_fails("no C files", {})

    def test_sources_of_one_layer_may_include_each_others_headers(self):
        tree = {"src/base/a.c": make_includes("b.h"), "src/base/b.c": make_includes("a.h")}
        self.assert_passes({**tree, "src/base/a.h": "", "src/base/b.h": ""})

    def test_every_layer_may_include_util(self):
        tree = {"src/util/a.h": make_includes("gyre/loop.h"), "include/gyre/loop.h": ""}
        for name in ("src/base/b.c", "src/executor/b.c", "src/http/b.c"):
            self.assert_passes({**tree, name: make_includes("util/a.h")})

    def test_util_has_no_sources_and_no_private_includes(self):
        self.assert_fails("util has only headers", {"src/util/a.c": ""})
        tree = {"src/util/a.h": make_includes("base/b.h"), "src/base/b.h": ""}
        self.assert_fails("only the public API", tree)

    def test_a_header_cycle_is_reported_with_each_edge(self):
        edges = [(f"src/base/{a}.h", f"src/base/{b}.h") for a, b in ("ab", "bc", "ca")]
        tree = {user: make_includes(Path(used).name) for user, used in edges}
        for user, used in edges:
            self.assert_fails(f"    {user} includes {used}\n", tree)


class Symbols(LayersTestCase):
    def test_a_call_to_a_lower_layer_passes(self):
        tree = {
            "src/executor/a.c": make_function("a", "gyre__b"),
            "src/base/b.c": make_function("gyre__b"),
        }
        self.assert_passes(tree, tree)

    def test_a_call_to_a_higher_layer_fails_without_an_include(self):
        tree = {
            "src/base/a.c": make_function("a", "gyre_b"),
            "src/executor/b.c": make_function("gyre_b"),
        }
        self.assert_passes(tree)
        self.assert_fails("needs gyre_b from src/executor/b.c: base may not use", tree, tree)

    def test_modules_of_one_layer_may_call_each_other(self):
        tree = {"src/base/a.c": make_function("a", "b"), "src/base/b.c": make_function("b", "a")}
        self.assert_passes(tree, tree)

    def test_a_protocol_calls_only_public_functions(self):
        tree = {
            "src/dns/a.c": make_function("a", "gyre_b"),
            "src/base/b.c": make_function("gyre_b"),
        }
        self.assert_passes(tree, tree)
        tree = {
            "src/dns/a.c": make_function("a", "gyre__b"),
            "src/base/b.c": make_function("gyre__b"),
        }
        self.assert_fails("only the public API", tree, tree)

    def test_no_layer_may_use_the_testing_layer(self):
        tree = {
            "src/dns/a.c": make_function("a", "gyre_b"),
            "src/testing/b.c": make_function("gyre_b"),
        }
        self.assert_fails("dns may not use testing", tree, tree)

    def test_protocols_that_call_each_other_fail(self):
        tree = {
            "src/http/a.c": make_function("gyre_a", "gyre_b"),
            "src/tls/b.c": make_function("gyre_b"),
            "src/tls/c.c": make_function("gyre_c", "gyre_a"),
        }
        self.assert_fails("cycle between layers", tree, tree)

    def test_a_source_that_was_not_built_fails(self):
        self.assert_fails("src/base/a.c has no object file", {"src/base/a.c": ""}, [])
