"""Imports modules, runs a job, and records each native load on the way.

Arguments: the events file, and the request as a Python literal. Events are written as they happen,
one literal a line, so that they survive a crash.
"""

from __future__ import annotations

import os
import sys

if sys.path and sys.path[0] == os.path.dirname(os.path.abspath(__file__)):
    del sys.path[0]

import contextlib
import faulthandler
import importlib.machinery
import traceback
from typing import Any, Callable

EVENTS = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
PID = os.getpid()


def record(*event: object) -> None:
    if os.getpid() == PID:
        os.write(EVENTS, (ascii(event) + "\n").encode())


def watched(load: Callable[..., Any], path_of: Callable[..., object]) -> Callable[..., Any]:
    def load_and_record(*arguments: Any, **options: Any) -> Any:
        record("loading", str(path_of(*arguments)))
        try:
            result = load(*arguments, **options)
        except (ImportError, OSError) as error:
            record("refused", str(path_of(*arguments)), str(error))
            raise
        record("loading", "")
        return result

    return load_and_record


def watch_loads() -> None:
    loader: Any = importlib.machinery.ExtensionFileLoader
    loader.create_module = watched(loader.create_module, lambda self, spec: spec.origin)
    with contextlib.suppress(ImportError):
        import ctypes

        module: Any = ctypes
        module._dlopen = watched(module._dlopen, lambda name, *_: name)


def record_failure(error: BaseException) -> None:
    frames, missing = [], ""
    cause: BaseException | None = error
    for _ in range(20):
        if cause is None:
            break
        frames += [frame.filename for frame in traceback.extract_tb(cause.__traceback__)]
        if isinstance(cause, ModuleNotFoundError):
            missing = missing or cause.name or ""
        cause = cause.__cause__ or cause.__context__
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    first = next((line for line in str(error).splitlines() if line.strip()), "")
    record("raised", f"{type(error).__name__}: {first}".rstrip(": "), text, missing, frames)


def record_loaded() -> None:
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = {line.split(None, 5)[-1].rstrip("\n") for line in maps if ".so" in line}
        record("loaded", sorted(paths))


def try_files(paths: list[str]) -> None:
    import ctypes

    for path in paths:
        with contextlib.suppress(OSError):
            ctypes.CDLL(path)


def main() -> None:
    import ast
    import resource

    modules, job, files = ast.literal_eval(sys.argv[2])
    del sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    watch_loads()
    try:
        for module in modules:
            __import__(module)
        exec(compile(job, "<job>", "exec"), {"__name__": "__job__"})
    except BaseException as error:
        record_failure(error)
    else:
        record("passed")
        with contextlib.suppress(ImportError):
            try_files(files)
    record_loaded()
    with contextlib.suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    # Threads and exit handlers that a package left behind must not hold up the verdict.
    os._exit(0)


if __name__ == "__main__":
    main()
