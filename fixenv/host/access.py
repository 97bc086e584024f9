"""Whether files may be changed, and who is in the way."""

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from fixenv.host.paths import unlimited

if sys.platform == "win32":
    import msvcrt

    from fixenv.host import win32

    BECOME_OWNER = "Run fixenv from a terminal started with 'Run as administrator'"

    def try_lock(descriptor: int) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError:
            return False
        return True

    def may_move(path: str) -> bool:
        # Under ProgramData, anyone may add a file, and only an administrator may move one.
        return win32.refusal_of(str(unlimited(path)), win32.DELETE) != win32.ACCESS_DENIED

    def may_add_to(folder: str) -> bool:
        return win32.refusal_of(str(unlimited(folder)), win32.WRITE_DATA) != win32.ACCESS_DENIED

    def give_same_owner(original: Path, copy: Path) -> None:
        """A copy inherits its folder's rights."""

    def in_use(paths: Iterable[str]) -> tuple[list[str], list[str]]:
        held = [
            path
            for path in paths
            if win32.refusal_of(str(unlimited(path)), win32.WRITE_DATA) == win32.SHARING_VIOLATION
        ]
        users = list(win32.processes_using(held)) if held else []
        # A hard link is held when another environment runs the same file, which stops no rename.
        return [one for one in held if users or os.stat(unlimited(one)).st_nlink == 1], users

else:
    import fcntl

    BECOME_OWNER = "Run fixenv as the environment's owner"

    def try_lock(descriptor: int) -> bool:
        """The system drops the lock when the file is closed, or its owner dies."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def may_move(path: str) -> bool:
        return may_add_to(os.path.dirname(unlimited(path)))

    def may_add_to(folder: str) -> bool:
        return os.access(folder, os.W_OK | os.X_OK) or not os.path.exists(folder)

    def give_same_owner(original: Path, copy: Path) -> None:
        status = original.lstat()
        with contextlib.suppress(OSError):
            os.chown(copy, status.st_uid, status.st_gid, follow_symlinks=False)

    def in_use(paths: Iterable[str]) -> tuple[list[str], list[str]]:
        """The files that running programs keep from being moved, and those programs."""
        return [], []
