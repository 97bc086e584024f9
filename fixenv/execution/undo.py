"""Reverses repairs, and frees the space that their backups take."""

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from fixenv.execution.journal import Journal, advance, read_journals
from fixenv.execution.layout import stamps
from fixenv.execution.moves import reverse
from fixenv.model.errors import RollbackIncompleteError


def last_undoable(prefix: Path) -> Journal | None:
    """Repairs come off in the reverse of their order, and none past one whose backup is gone."""
    for journal in reversed(read_journals(prefix)):
        if journal.state not in ("undone", "rolled-back"):
            return None if journal.state == "cleaned" else journal
    return None


def roll_back(journal: Journal, outcome: Literal["undone", "rolled-back"]) -> None:
    with _uninterrupted():
        try:
            if journal.state == "applied":
                journal = advance(journal, "undoing")
            for move in reversed(journal.moves):
                reverse(journal, move)
            advance(journal, outcome)
        except OSError as error:
            raise RollbackIncompleteError(
                f"cannot put back {error.filename}: {error.strerror or error}",
                f"The old files are safe in {journal.folder}. Mend that, then run `fixenv undo`.",
            ) from error
        _drop_files(journal)


def changes_since(journal: Journal) -> list[str]:
    """The paths that have changed since a repair, and that undoing it would overwrite."""
    if journal.state != "applied":
        return []
    expected: dict[str, list[int]] = {}
    for move in journal.moves:
        if move.kind == "place":
            expected.update(move.files)
        elif expected:
            inside = os.path.join(move.path, "")
            expected = {
                k: v for k, v in expected.items() if k != move.path and not k.startswith(inside)
            }
    found = {
        os.path.normpath(os.path.join(path, inner)): stamp
        for path in {move.path for move in journal.moves}
        for inner, stamp in stamps(journal.prefix / path)
    }
    return sorted(
        name for name in expected.keys() | found.keys() if expected.get(name) != found.get(name)
    )


def backup_size(journal: Journal) -> int:
    folders = os.walk(journal.folder / "old")
    return sum(
        os.lstat(os.path.join(folder, name)).st_size
        for folder, _, names in folders
        for name in names
    )


def discard_backup(journal: Journal) -> None:
    _drop_files(advance(journal, "cleaned"))


def _drop_files(journal: Journal) -> None:
    for name in ("old", "new"):
        shutil.rmtree(journal.folder / name, ignore_errors=True)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not stop the rollback that the first one began."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
