"""Reverses repairs, and frees the space that their backups take."""

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from fixenv.execution.journal import Journal, Move, advance, read_journals
from fixenv.execution.layout import stamps
from fixenv.execution.moves import mirror, reverse
from fixenv.host.paths import ordinary
from fixenv.host.signals import STOP_SIGNALS
from fixenv.model.errors import RollbackIncompleteError
from fixenv.model.files import is_inside

OVERWRITTEN = "overwritten"
"""The folder of a repair in which a forced undo keeps the later work that it replaces."""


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
                mirror(journal.root, journal.folder / OVERWRITTEN, changes_since(journal))
                journal = advance(_narrowed(journal), "undoing")
            for move in reversed(journal.moves):
                reverse(journal, move)
            advance(journal, outcome)
        except OSError as error:
            raise RollbackIncompleteError(
                f"cannot put back {ordinary(error.filename)}: {error.strerror or error}",
                f"The old files are safe in {ordinary(journal.folder)}. Mend that, then run "
                "`fixenv undo`.",
            ) from error
        _drop_files(journal)


def changes_since(journal: Journal) -> list[str]:
    """The paths that have changed since a repair, and that undoing it would overwrite."""
    if journal.state != "applied":
        return []
    journal = _narrowed(journal)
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
        for inner, stamp in stamps(journal.root / path)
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


def _narrowed(journal: Journal) -> Journal:
    """Leave alone what others have since put into a folder that the repair made, such as etc/."""
    stashed = {move.path for move in journal.moves if move.kind == "stash"}
    placed = {name for move in journal.moves for name in move.files}

    def own_parts(move: Move) -> Iterator[Move]:
        top = journal.root / move.path
        inside = (os.path.normpath(os.path.join(move.path, name)) for name, _ in stamps(top))
        if top.is_symlink() or not top.is_dir() or placed.issuperset(inside):
            yield move
            return
        for number, name in enumerate(sorted(os.listdir(top))):
            path = os.path.join(move.path, name)
            if files := {k: v for k, v in move.files.items() if is_inside(k, path)}:
                yield from own_parts(Move("place", path, f"{move.slot}.{number}", files))

    def is_new(move: Move) -> bool:
        return move.kind == "place" and stashed.isdisjoint(
            map(str, (move.path, *Path(move.path).parents))
        )

    parts = (own_parts(move) if is_new(move) else [move] for move in journal.moves)
    return replace(journal, moves=tuple(move for part in parts for move in part))


def _drop_files(journal: Journal) -> None:
    for name in ("old", "new"):
        shutil.rmtree(journal.folder / name, ignore_errors=True)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not stop the rollback that the first one began."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, *STOP_SIGNALS) if is_main else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
