"""Keeps two runs of fixenv from changing one target at once."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from fixenv.execution.journal import store_of
from fixenv.host.access import BECOME_OWNER, try_lock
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
            f"{BECOME_OWNER}, or repair a copy that you own.",
        ) from error
    try:
        if not try_lock(file):
            raise FixenvError(f"another fixenv is changing {prefix}", "Wait until it has finished.")
        yield
    finally:
        os.close(file)


def is_locked(prefix: Path) -> bool:
    try:
        with open(store_of(prefix) / "lock", "rb") as file:
            return not try_lock(file.fileno())
    except OSError:
        return False
