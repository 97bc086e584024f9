"""Keeps two runs of fixenv from changing one target at once."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from fixenv.execution.journal import store_of
from fixenv.model.errors import FixenvError


@contextlib.contextmanager
def locked(prefix: Path) -> Iterator[None]:
    """The system drops the lock when its owner dies, so a stale one cannot block."""
    try:
        store_of(prefix).mkdir(exist_ok=True)
        file = os.open(store_of(prefix) / "lock", os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise FixenvError(
            f"cannot write to {prefix}: {error.strerror}",
            "Run fixenv as the environment's owner, or repair a copy that you own.",
        ) from error
    try:
        if not _take(file):
            raise FixenvError(f"another fixenv is changing {prefix}", "Wait until it has finished.")
        yield
    finally:
        os.close(file)


def is_locked(prefix: Path) -> bool:
    try:
        with open(store_of(prefix) / "lock", "rb") as file:
            return not _take(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def _take(file: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
