"""The libraries export the public API, and no symbol that could conflict with a user's names."""

import re
import unittest

import symbol_lists
from toolchain import CC, HEADERS, INCLUDE, LIBRARIES, get_dynamic_entries, get_library
from toolchain import get_module_name, get_shared_library, list_built_libraries
from toolchain import list_defined_symbols, list_exports, run_command

# The core exports this function for the simulator. No public header declares it.
SIMULATOR_HOOKS_SYMBOL = "gyre__get_simulator_hooks"


def list_declared_symbols(*libraries):
    """Returns the symbols that the headers of `libraries` declare, directly or by inclusion."""
    headers = [name for name in HEADERS if get_library(name) in libraries]
    program = "".join(f"#include <{name}>\n" for name in headers)
    # With api.h's guard already defined, GYRE_API stays in the output as a marker.
    macros = ["-DGYRE_API_H", "-D__attribute__(x)="]
    text = run_command(CC, "-E", "-P", *macros, f"-I{INCLUDE}", "-xc", "-", stdin=program)
    return set(re.findall(r"\bGYRE_API\b[^;(\[]*?(\w+)\s*[;(\[]", text))


class Symbols(unittest.TestCase):
    def test_the_shared_libraries_export_each_declared_symbol_exactly_once(self):
        names = list_declared_symbols(*list_built_libraries())
        self.assertIn("gyre_strerror", names)
        exports = [
            name for library in list_built_libraries() for name in list_exports(library)
        ]
        self.assertCountEqual(exports, [*names, SIMULATOR_HOOKS_SYMBOL])

    def test_each_library_exports_the_symbols_in_its_committed_list(self):
        libraries = list_built_libraries()
        changes = [line for library in libraries for line in symbol_lists.list_changes(library)]
        if changes:
            advice = f"If intended, run this and commit the lists:\n  {symbol_lists.COMMAND}"
            self.fail("\n".join(["The exported symbols have changed:", *changes, advice]))

    def test_each_list_belongs_to_an_existing_library(self):
        lists = set(symbol_lists.DIRECTORY.iterdir())
        self.assertEqual(lists - set(map(symbol_lists.get_list_path, LIBRARIES)), set())

    def test_the_headers_of_the_core_need_no_other_library(self):
        self.assertEqual(list_declared_symbols("gyre") - list_exports("gyre"), set())

    def test_no_public_name_has_the_private_prefix(self):
        names = list_declared_symbols(*list_built_libraries())
        self.assertEqual([name for name in names if not re.match("gyre_[a-z]", name)], [])

    def test_every_global_in_the_static_libraries_has_the_prefix(self):
        for library in list_built_libraries():
            names = list_defined_symbols(get_shared_library(library).with_suffix(".a"))
            self.assertTrue(names, library)
            self.assertEqual([name for name in names if not name.startswith("gyre_")], [])

    def test_each_soname_carries_the_major_version(self):
        for library in list_built_libraries():
            soname = f"lib{get_module_name(library)}.so.0"
            self.assertEqual(get_dynamic_entries(get_shared_library(library), "SONAME"), [soname])

    def test_the_core_needs_only_the_c_library_and_optionally_liburing(self):
        needed = get_dynamic_entries(get_shared_library("gyre"), "NEEDED")
        others = [name for name in needed if not name.startswith(("ld-", "liburing."))]
        self.assertEqual(others, ["libc.so.6"])
