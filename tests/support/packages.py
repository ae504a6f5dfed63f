"""Servers and Python modules from Debian packages."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

DEBIAN_MODULES = "/usr/lib/python3/dist-packages"


def unpack_package(name):
    """Returns the root directory of the files of the package `name`, which is not installed,
    since that would start a daemon."""
    script = Path(os.environ["GYRE_SOURCE_DIR"], "tools", "unpack-package")
    return Path(subprocess.check_output([script, name], text=True).strip())


def import_debian_module(name):
    """Imports a module of a python3-* package, also in a Python that is not Debian's."""
    if DEBIAN_MODULES not in sys.path:
        sys.path.append(DEBIAN_MODULES)
    return importlib.import_module(name)
