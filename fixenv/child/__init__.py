"""Programs that run in other interpreters. They import nothing of fixenv, and suit CPython 3.7."""
