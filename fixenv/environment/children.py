"""Runs child processes: in an empty folder, with no input, and under a time limit."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, TypeVar

_MOST_OUTPUT = 32 << 20
_MOST_AT_ONCE = 4
_running: set["subprocess.Popen[bytes]"] = set()

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Finished:
    status: int | None
    """None if the time limit ended it. Negative for a signal."""
    output: str
    errors: str


def child_program(name: str) -> str:
    return os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "child", name)


def run_child(command: Sequence[str], variables: Mapping[str, str], time_limit: float) -> Finished:
    # Files, not pipes: a daemon that the child leaves behind would hold a pipe open for ever.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        with started(command, variables, output, errors) as process:
            try:
                status = process.wait(time_limit)
            except subprocess.TimeoutExpired:
                status = None
        return Finished(status, _tail(output), _tail(errors))


@contextlib.contextmanager
def started(
    command: Sequence[str],
    variables: Mapping[str, str],
    output: IO[bytes] | int,
    errors: IO[bytes] | int,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a child, and end it and all that it started on the way out."""
    # The user's working folder may hold a pip.py or a torch.py, which must not run.
    with (
        tempfile.TemporaryDirectory(prefix="fixenv-") as folder,
        subprocess.Popen(
            command,
            cwd=folder,
            env={**variables, "PYTHONDONTWRITEBYTECODE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        ) as process,
    ):
        _running.add(process)
        try:
            yield process
        finally:
            _running.discard(process)
            _end(process)


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map `work`, which runs children, over `items`. An interruption ends all the children."""
    pool = ThreadPoolExecutor(min(_MOST_AT_ONCE, os.cpu_count() or 1))
    try:
        return list(pool.map(work, items))
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        for process in list(_running):
            _end(process)
        raise
    finally:
        pool.shutdown()


def _end(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _MOST_OUTPUT))
    return file.read().decode(errors="replace")
