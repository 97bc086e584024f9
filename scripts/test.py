"""Runs the tests, after any set-up. By default, all that install no real packages."""

import argparse
import os
import shutil
import sys

import toolbox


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
    has_path = any(os.path.exists(word.partition("::")[0]) for word in others)
    return ["-n", "2", *marks, *others, *([] if has_path else [str(toolbox.ROOT / "tests")])]


if __name__ == "__main__":
    arguments = pytest_arguments(sys.argv[1:])
    if not shutil.which("cc"):
        toolbox.fail("the tests compile small libraries, and there is no `cc` on PATH.")
    toolbox.prepare("test")
    toolbox.become(str(toolbox.PYTHON), "-m", "pytest", *arguments)
