"""Paths and toolchain helpers for the installation tests."""

import os
import re
import runpy
import subprocess
from pathlib import Path


def list_headers(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*.h"))


SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GYRE_BUILD_DIR", SOURCE / "build")).resolve()
CC = os.environ.get("GYRE_CC", "cc")
CXX = os.environ.get("CXX", "c++")
INCLUDE = SOURCE / "include"
HEADERS = list_headers(INCLUDE)
CMAKE_LISTS = (SOURCE / "CMakeLists.txt").read_text()
# The CMake names of the libraries, with the core first.
LIBRARIES = re.findall(r"^gyre_add_library\((\w+)", CMAKE_LISTS, re.MULTILINE)
LAYERS = runpy.run_path(str(SOURCE / "tools/check_layers.py"))["LAYERS"]
OPTIONAL_MODULES = re.findall(r"^set\(GYRE_DEBIAN_(\S+)", CMAKE_LISTS, re.MULTILINE)

# These environment variables would select the caller's repository, paths or build type.
UNSET_PREFIXES = ("GIT_", "CMAKE_", "DESTDIR", "MAKEFLAGS", "LD_LIBRARY_PATH", "PKG_CONFIG_")


def run_command(*command, stdin="", cwd=None, **variables):
    """Returns the command's stdout. If the command fails, fails the test with its output."""
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(UNSET_PREFIXES)
    }
    env.update(LC_ALL="C", GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    env.update((name, str(value)) for name, value in variables.items())
    argv = [str(argument) for argument in command]
    result = subprocess.run(argv, input=stdin, cwd=cwd, env=env, capture_output=True, text=True)
    if result.returncode != 0:
        raise AssertionError(
            f"{' '.join(argv)} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        )
    return result.stdout


def get_library(header):
    """Returns the library that is named after the layer of `header`, or else the core."""
    stem = Path(header).stem
    owners = [name for name in LIBRARIES[1:] if stem in LAYERS[name].headers.split()]
    return owners[0] if owners else "gyre"


def get_module_name(library):
    """Returns the name of `library` for pkg-config and the linker."""
    return library if library == "gyre" else f"gyre-{library}"


def get_shared_library(library):
    return BUILD / f"lib{get_module_name(library)}.so"


def list_built_libraries():
    return [name for name in LIBRARIES if get_shared_library(name).exists()]


def list_defined_symbols(binary, *options):
    command = ["nm", "--format=just-symbols", "--defined-only", "--extern-only", *options]
    return set(run_command(*command, binary).split())


def list_exports(library):
    names = list_defined_symbols(get_shared_library(library), "--dynamic")
    return {name for name in names if not name.startswith("__odr_asan.")}


def get_dynamic_entries(binary, tag):
    """Returns the values of `tag`, such as NEEDED, in the dynamic section of `binary`."""
    lines = run_command("readelf", "--dynamic", binary).splitlines()
    return [line.split("[")[1].rstrip("]") for line in lines if f"({tag})" in line]
