"""A user's project in a temporary directory, and the steps that build and run it."""

import os
import shlex
import shutil
import tempfile
import unittest
from pathlib import Path

from toolchain import CC, HEADERS, SOURCE, get_dynamic_entries, get_module_name, get_shared_library
from toolchain import list_built_libraries, list_exports, run_command


def generate_program(library):
    """Returns a program that references every export of `library`, and prints 42 like main.c."""
    includes = "".join(f"#include <{name}>\n" for name in HEADERS)
    names = sorted(list_exports(library))
    references = "".join(f"    used = (const void *)&{name};\n" for name in names)
    return (
        f"{includes}#include <stdio.h>\nstatic const void *volatile used;\n"
        f'int main(void) {{\n{references}    return puts("42") < 0;\n}}\n'
    )


class ProjectTest(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory(prefix="gyre-consumer-")
        self.addCleanup(directory.cleanup)
        self.temp_dir = Path(directory.name)
        self.project = shutil.copytree(SOURCE / "tests/install/consumer", self.temp_dir / "project")
        self.build = self.temp_dir / "build"

    def run_pkg_config(self, prefix, library, *options):
        (file,) = prefix.rglob(f"{get_module_name(library)}.pc")
        output = run_command("pkg-config", *options, file.stem, PKG_CONFIG_PATH=file.parent)
        return shlex.split(output)

    def iterate_libraries(self):
        """Yields each library that was built, with the project's main.c set to use it."""
        main = self.project / "main.c"
        for library in list_built_libraries():
            if library != "gyre":
                main.write_text(generate_program(library))
            yield library

    def build_project(self, *options, library="gyre"):
        options = ("-G", "Unix Makefiles", *options, f"-DLIBRARY={library}")
        run_command("cmake", "-S", self.project, "-B", self.build, *options, CC=CC)
        run_command("cmake", "--build", self.build, "--parallel", os.cpu_count() or 1)
        self.assert_runs(self.build / "shared", library, shared=True)
        self.assert_runs(self.build / "static", library, shared=False)

    def assert_runs(self, program, library, shared, **variables):
        self.assertEqual(run_command(program, **variables), "42\n")
        needed = get_dynamic_entries(program, "NEEDED")
        self.assertEqual(f"lib{get_module_name(library)}.so.0" in needed, shared)

    def create_repository(self):
        """Copies the working tree, which need not be a git checkout, into a new repository."""

        def list_generated_files(directory, names):
            return [
                name
                for name in names
                if name in (".git", "build") or Path(directory, name, "CMakeCache.txt").exists()
            ]

        copy = shutil.copytree(
            SOURCE, self.temp_dir / "gyre", symlinks=True, ignore=list_generated_files
        )
        run_command("git", "init", "--initial-branch=main", cwd=copy)
        run_command("git", "add", ".", cwd=copy)
        identity = ["-c", "user.name=test", "-c", "user.email="]
        run_command("git", *identity, "commit", "-m", "All", cwd=copy)
        return copy

    def build_with_pkg_config(self, prefix, library, *options):
        flags = self.run_pkg_config(prefix, library, "--cflags", "--libs", *options)
        program = self.temp_dir / "program"
        run_command(CC, self.project / "main.c", "-o", program, *flags)
        (shared,) = prefix.rglob(get_shared_library(library).name)
        self.assert_runs(program, library, shared=True, LD_LIBRARY_PATH=shared.parent)
