"""Carries out and reverses moves. Each can be cut short at any point and reversed again.

Nothing is ever written in place: uv and conda hard-link files to caches that others share.
"""

import contextlib
import errno
import glob
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from fixenv.execution.journal import Journal, Move


def perform(journal: Journal, move: Move) -> None:
    path, slot = journal.root / move.path, journal.folder / move.slot
    if move.kind == "place":
        if not _renamed(slot, path):
            # The empty slot is what tells an undo that the path may hold something new.
            _copy(slot.rename(_beside(slot, "taken")), path)
        return
    slot.parent.mkdir(parents=True, exist_ok=True)
    if not _renamed(path, slot):
        _copy(path, _beside(slot, "part"))
        _beside(slot, "part").rename(slot)
        delete(path)


def reverse(journal: Journal, move: Move) -> None:
    """Undo a move if it happened. Moves must be reversed last to first."""
    path, slot = journal.root / move.path, journal.folder / move.slot
    if move.kind == "place" and not os.path.lexists(slot):
        if not (os.path.lexists(path) and _renamed(path, slot)):
            delete(path)
            slot.touch()
        _forget_bytecode(path)
    elif move.kind == "stash" and os.path.lexists(slot):
        delete(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not _renamed(slot, path):
            _copy(slot, path)
            slot.rename(_beside(slot, "returned"))


def mirror(source: Path, destination: Path, names: Sequence[str]) -> list[str]:
    """Copy those of `names` that exist, and return them."""
    copied = []
    for name in names:
        if (source / name).is_symlink() or (source / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, destination / name, follow_symlinks=False)
            copied.append(name)
    return copied


def delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _renamed(source: Path, destination: Path) -> bool:
    """False across file systems, and for the folders of a container image's lower layers."""
    try:
        os.rename(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _copy(source: Path, destination: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, destination, symlinks=True)
    else:
        shutil.copy2(source, destination, follow_symlinks=False)


def _beside(slot: Path, mark: str) -> Path:
    return slot.with_name(f"{slot.name}.{mark}")


def _forget_bytecode(path: Path) -> None:
    if path.suffix == ".py":
        cache = path.parent / "__pycache__"
        with contextlib.suppress(OSError):
            for compiled in cache.glob(f"{glob.escape(path.stem)}.*.pyc"):
                compiled.unlink()
            cache.rmdir()
