"""Extracts the C programs from Markdown pages, and compiles and runs them."""

import difflib
import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(os.environ["GYRE_SOURCE_DIR"])
COMPILER = [os.environ["GYRE_CC"], *os.environ["GYRE_SANITIZE_FLAGS"].split()]
FLAGS = ["-std=gnu23", "-O1", "-g", "-Wall", "-Wextra", "-Werror"]
LIBRARIES = [*os.environ["GYRE_ARCHIVES"].split(":"), "-pthread"]
TIMEOUT = 30
# Runs its arguments as a command, or exits with SKIP_STATUS if io_uring is not available.
ON_IO_URING = Path(os.environ["GYRE_BUILD_DIR"], "tests/on_io_uring")
SKIP_STATUS = 77

OPENING_FENCE = re.compile(r"( *)(`{3,}|~{3,}) *([^\s`]*)[^`]*")


@dataclass
class Block:
    language: str
    line: int
    text: str = ""


@dataclass
class Program:
    page: str
    line: int
    text: str
    output: str | None


def parse_blocks(markdown):
    lines = enumerate(markdown.splitlines(), 1)
    for number, line in lines:
        opening = OPENING_FENCE.fullmatch(line)
        if not opening:
            continue
        indent, fence, language = opening.groups()
        block = Block(language.lower(), number + 1)
        for _, line in lines:
            if re.fullmatch(f" *{fence}+ *", line):
                break
            block.text += line.removeprefix(indent) + "\n"
        else:
            raise ValueError(f"the fence on line {number} is never closed")
        yield block


def extract_programs(page, markdown):
    blocks = list(parse_blocks(markdown))
    for block, following in zip(blocks, [*blocks[1:], None]):
        if block.language == "c":
            output = following.text if following and following.language == "output" else None
            yield Program(page, block.line, block.text, output)


def run_command(command, directory, **options):
    return subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, **options)


def check_run(program, build_directory, backend):
    """Runs `program` in a copy of `build_directory`. Returns a description of a failure or None."""
    command = [ON_IO_URING, "./a.out"] if backend == "io_uring" else ["./a.out"]
    environment = {**os.environ, "GYRE_BACKEND": backend}
    with tempfile.TemporaryDirectory(prefix="gyre-docs-") as directory:
        shutil.copytree(build_directory, directory, dirs_exist_ok=True)
        try:
            result = run_command(command, directory, env=environment, timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            return f"still runs after {TIMEOUT} s"
    if backend == "io_uring" and result.returncode == SKIP_STATUS:
        return None
    if result.returncode != 0:
        return f"exits with {result.returncode}:\n{result.stdout}{result.stderr}"
    if program.output not in (None, result.stdout):
        lines = (text.splitlines(keepends=True) for text in (program.output, result.stdout))
        return "output differs:\n" + "".join(difflib.unified_diff(*lines, "page", "program"))
    return None


def check_program(program, include_directory=SOURCE / "include", libraries=LIBRARIES):
    """Returns a description of the first failure of `program`, or None."""
    if not re.search(r"\bint\s+main\s*\(", program.text):
        return "has no main: every C block must be a whole program"
    with tempfile.TemporaryDirectory(prefix="gyre-docs-") as directory:
        # With #line, the compiler and the sanitizers report lines of the page.
        text = f'#line {program.line} "{program.page}"\n{program.text}'
        Path(directory, "main.c").write_text(text)
        command = [*COMPILER, *FLAGS, f"-I{include_directory}", "main.c", *libraries]
        build = run_command(command, directory)
        if build.returncode != 0:
            return f"does not compile:\n{build.stderr}"
        for backend in ("epoll", "io_uring"):
            if failure := check_run(program, directory, backend):
                return f"on {backend}, {failure}"
    return None


def list_pages(root):
    return [root / "README.md", *sorted(root.glob("docs/**/*.md"))]


def assert_programs_pass(test, root, **options):
    """Checks every program in the pages below `root`. `options` go to check_program."""
    programs = [
        program
        for page in list_pages(root)
        for program in extract_programs(str(page.relative_to(root)), page.read_text("utf-8"))
    ]
    test.assertTrue(programs, f"no C block in the pages of {root}")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = pool.map(lambda program: check_program(program, **options), programs)
        for program, failure in zip(programs, failures):
            with test.subTest(f"{program.page}:{program.line}"):
                if failure:
                    test.fail(failure)
