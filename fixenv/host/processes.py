"""Starts a process so that it can be ended together with all that it starts."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Process = subprocess.Popen[bytes]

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
        with subprocess.Popen(command, start_new_session=True, **options) as process:

            def end() -> None:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)

            try:
                yield process, end
            finally:
                end()
