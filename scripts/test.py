"""Runs the tests, after any set-up. By default, all that install no real packages."""

import argparse
import os
import shutil
import sys
from pathlib import Path

import toolbox

TESTS = toolbox.ROOT / "tests"


def pytest_arguments(words: "list[str]") -> "list[str]":
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other arguments go to pytest.", allow_abbrev=False
    )
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--real", action="store_true", help="all tests: gigabytes of downloads")
    scope.add_argument("--ci", action="store_true", help="add the real tests that CI runs")
    options, others = parser.parse_known_args(words)
    marks = [] if options.real else ["-m", "not real or ci" if options.ci else "not real"]
    # With no path, pytest would collect whichever folder the caller is in.
    has_path = any(
        _is_test_path(word) and before not in ("--deselect", "--ignore")
        for before, word in zip(["", *others], others)
    )
    return ["-n", "2", *marks, *others, *([] if has_path else [str(TESTS)])]


def _is_test_path(word: str) -> bool:
    path = Path(word.partition("::")[0]).resolve()
    return os.path.exists(path) and TESTS in (path, *path.parents)


if __name__ == "__main__":
    arguments = pytest_arguments(sys.argv[1:])
    if not (shutil.which("cc") or shutil.which("gcc")):
        toolbox.fail("the tests compile small libraries, and there is no `cc` on PATH.")
    toolbox.prepare("test")
    toolbox.become(str(toolbox.PYTHON), "-m", "pytest", *arguments)
