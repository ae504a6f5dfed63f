"""Runs the package scripts with only stubs in PATH, so that nothing is ever installed."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

TOOLS = Path(os.environ["GYRE_SOURCE_DIR"], "tools")


class StubTestCase(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory(prefix="gyre-packages-")
        self.addCleanup(directory.cleanup)
        self.stub_dir = Path(directory.name)
        for name in ("cat", "env", "grep"):
            (self.stub_dir / name).symlink_to(shutil.which(name))

    def add_stub(self, name, body=""):
        (self.stub_dir / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.stub_dir / name).chmod(0o755)

    def run_tool(self, name, *args):
        env = {"PATH": str(self.stub_dir)}
        return subprocess.run([TOOLS / name, *args], env=env, capture_output=True, text=True)


class InstallPackages(StubTestCase):
    def setUp(self):
        super().setUp()
        self.log = self.stub_dir / "log"
        self.log.touch()
        self.add_stub("id", "echo 0")
        self.add_stub("apt-get", f'echo "apt-get $*" >>{self.log}')
        self.add_stub(
            "dpkg-query",
            "case $4 in libc6-dev | absent) exit 1;; removed) echo config-files;;"
            " *) echo installed;; esac",
        )

    def run_installer(self, *args):
        result = self.run_tool("install-packages", *args)
        return result.returncode, result.stdout + result.stderr, self.log.read_text().splitlines()

    def test_nothing_is_run_if_no_package_is_missing(self):
        self.assertEqual(self.run_installer("gcc", "make"), (0, "", []))

    def test_each_missing_package_is_listed_and_installed_once(self):
        status, output, calls = self.run_installer("build", "test", "removed", "gcc")
        self.assertEqual(status, 0)
        self.assertEqual(output, "install-packages: installing: libc6-dev removed\n")
        self.assertEqual([call.split()[1] for call in calls], ["update", "install"])
        self.assertRegex(calls[1], r"=\d+ libc6-dev removed$")

    def test_a_non_root_user_installs_with_sudo(self):
        self.add_stub("id", "echo 1000")
        self.add_stub("sudo", f'echo sudo >>{self.log}; exec "$@"')
        status, _, calls = self.run_installer("absent")
        self.assertEqual(status, 0)
        self.assertEqual([call.split()[0] for call in calls], ["sudo", "apt-get"] * 2)

    def test_without_sudo_the_error_gives_the_command(self):
        self.add_stub("id", "echo 1000")
        status, output, calls = self.run_installer("absent")
        self.assertEqual((status, calls), (1, []))
        self.assertIn("apt-get install absent", output)

    def test_a_failed_update_is_ignored_and_a_failed_install_is_an_error(self):
        self.add_stub("apt-get", '[ "$1" = install ]')
        self.assertEqual(self.run_installer("absent")[0], 0)
        self.add_stub("apt-get", '[ "$1" = update ]')
        status, output, _ = self.run_installer("absent")
        self.assertEqual(status, 1)
        self.assertIn("could not install: absent", output)

    def test_check_installs_nothing(self):
        expected = (1, "install-packages: missing: libc6-dev\n", [])
        self.assertEqual(self.run_installer("--check", "build"), expected)

    def test_an_option_is_rejected_as_a_package_name(self):
        status, output, calls = self.run_installer("absent", "--purge")
        self.assertEqual((status, calls), (1, []))
        self.assertIn("not a package name", output)

    def test_a_non_debian_system_gets_the_package_list(self):
        (self.stub_dir / "dpkg-query").unlink()
        status, output, calls = self.run_installer("build")
        self.assertEqual((status, calls), (0, []))
        self.assertRegex(output, r"(?s)not a Debian system.*libc6-dev make")
        self.assertEqual(self.run_installer("--check", "build")[0], 1)


class CheckToolchain(StubTestCase):
    def list_missing_tools(self):
        result = self.run_tool("check-toolchain")
        self.assertEqual(result.returncode, 1 if result.stderr else 0)
        return result.stderr.partition("\n")[0].partition(":")[2].split()

    def test_each_missing_tool_is_listed(self):
        self.assertEqual(self.list_missing_tools(), ["cmake", "gcc"])
        self.add_stub("cmake")
        self.add_stub("cc", "exit 1")
        self.assertEqual(self.list_missing_tools(), ["libc6-dev"])
        self.add_stub("cc")
        self.assertEqual(self.list_missing_tools(), [])
