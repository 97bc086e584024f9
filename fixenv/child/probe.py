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
import time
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


def record_failure(kind: str, error: BaseException) -> None:
    frames, missing = [], ""
    cause: BaseException | None = error
    for _ in range(20):
        if cause is None:
            break
        frames += [frame.filename for frame in traceback.extract_tb(cause.__traceback__)]
        if isinstance(cause, ModuleNotFoundError):
            missing = missing or cause.name or ""
        cause = cause.__cause__ or cause.__context__
    below_probe = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, below_probe))
    record(kind, f"{type(error).__name__}: {error}".rstrip(": "), text, missing, frames)


def touch_lazy_names(module: str) -> None:
    """Many packages import nothing until one of the names that they advertise is used."""
    package, deadline = sys.modules[module], time.monotonic() + 10
    for name in list(getattr(package, "__all__", None) or dir(package))[:200]:
        if name not in vars(package) and time.monotonic() < deadline:
            try:
                getattr(package, name)
            except Exception as error:
                record_failure("lazy", error)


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

    modules, job, files, lazy = ast.literal_eval(sys.argv[2])
    del sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    watch_loads()
    try:
        for module in modules:
            __import__(module)
        exec(compile(job, "<job>", "exec"), {"__name__": "__job__"})
    except BaseException as error:
        record_failure("raised", error)
    else:
        record("passed")
        with contextlib.suppress(Exception):
            try_files(files)
            record("exploring")
            for module in modules if lazy else ():
                touch_lazy_names(module)
    record_loaded()
    with contextlib.suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    # Threads and exit handlers that a package left behind must not hold up the verdict.
    os._exit(0)


if __name__ == "__main__":
    main()
