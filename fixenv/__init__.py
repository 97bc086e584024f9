"""Finds out why a Python environment's compiled packages fail, and repairs it."""

__version__ = "0.1.0.dev0"
