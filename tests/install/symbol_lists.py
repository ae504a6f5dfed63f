#!/usr/bin/env python3
"""Updates the committed lists of exported symbols to match the sources.

It uses the build in GYRE_BUILD_DIR, by default build/.
"""

import shlex
import sys

from toolchain import BUILD, LIBRARIES, SOURCE, get_module_name, list_built_libraries, list_exports
from toolchain import run_command

DIRECTORY = SOURCE / "tests/install/symbols"
COMMAND = f"GYRE_BUILD_DIR={shlex.quote(str(BUILD))} {shlex.quote(__file__)}"


def get_list_path(library):
    return DIRECTORY / f"lib{get_module_name(library)}.txt"


def list_changes(library):
    path, current = get_list_path(library), list_exports(library)
    listed = set(path.read_text().split()) if path.exists() else set()
    return [
        *(f"  {path.stem} adds {name}" for name in sorted(current - listed)),
        *(f"  {path.stem} removes {name}, breaking the ABI" for name in sorted(listed - current)),
    ]


def main():
    if len(sys.argv) > 1:
        sys.exit(__doc__)
    if not (BUILD / "CMakeCache.txt").exists():
        sys.exit(f"{BUILD} has no CMakeCache.txt; run `make` first")
    run_command("cmake", "--build", BUILD, "--target", "gyre_libraries")
    for library in LIBRARIES:
        if library not in list_built_libraries():
            print(f"  lib{get_module_name(library)} is not built, so its list is unchanged")
        elif lines := list_changes(library):
            print(*lines, sep="\n")
            names = sorted(list_exports(library))
            get_list_path(library).write_text("".join(f"{name}\n" for name in names))


if __name__ == "__main__":
    main()
