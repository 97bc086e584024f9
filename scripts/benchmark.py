"""Measures fixenv beside the commands that it replaces. `--help` lists the measurements."""

import os
import sys

import toolbox

if __name__ == "__main__":
    toolbox.prepare("test")
    # The measurements build their environments with the tests' own tools.
    os.chdir(toolbox.ROOT)
    toolbox.become(str(toolbox.PYTHON), "-m", "tests.benchmark", *sys.argv[1:])
