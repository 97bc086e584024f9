"""Observes a target from outside: its interpreter, distributions, native files and imports."""
