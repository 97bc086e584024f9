"""The files in which a project says what to install: pins, and what would undo a repair."""
