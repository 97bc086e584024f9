"""Starts a process so that it can be ended together with all that it starts."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Process = subprocess.Popen[bytes]
_DYING_TIME_LIMIT = 3

if sys.platform == "win32":
    from fixenv.host import win32

    @contextlib.contextmanager
    def process_group(
        command: Sequence[str], **options: Any
    ) -> Iterator[tuple[Process, Callable[[], None]]]:
        flags = win32.CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP
        with subprocess.Popen(command, creationflags=flags, **options) as process:
            job = win32.Job(int(vars(process)["_handle"]))
            try:
                yield process, job.end
            finally:
                job.end()
                job.close()
                process.kill()

else:

    @contextlib.contextmanager
    def process_group(
        command: Sequence[str], **options: Any
    ) -> Iterator[tuple[Process, Callable[[], None]]]:
        """Gives the process, and a function that ends its group. Leaving ends it too."""
        process = subprocess.Popen(command, start_new_session=True, **options)

        def end() -> None:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)

        try:
            yield process, end
        finally:
            end()
            # A process that is stuck inside a GPU's driver outlives even SIGKILL.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_DYING_TIME_LIMIT)
                if process.stdout:
                    process.stdout.close()
