"""Runs fixenv from this checkout, after any set-up: `python3 scripts/run.py repair`."""

import sys

import toolbox

if __name__ == "__main__":
    toolbox.prepare()
    toolbox.become(*toolbox.FIXENV, *sys.argv[1:])
