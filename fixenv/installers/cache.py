"""Where downloads go."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_ABANDONED_AFTER = 2 * 24 * 3600


@contextlib.contextmanager
def download_folders() -> Iterator[tuple[str, str]]:
    """A scratch folder, and the user's cache that it is in: /tmp is often too small for CUDA."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = os.path.abspath(os.path.join(home, "fixenv"))
    try:
        os.makedirs(cache, exist_ok=True)
        for old in Path(cache).glob("run-*"):
            # A run that was killed could not clear up after itself.
            if time.time() - old.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(old, ignore_errors=True)
        scratch = tempfile.TemporaryDirectory(prefix="run-", dir=cache)
    except OSError:
        scratch = tempfile.TemporaryDirectory(prefix="fixenv-")
        cache = scratch.name
    with scratch as folder:
        yield folder, cache
