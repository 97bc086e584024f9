"""Reads glibc's ld.so.cache."""

import os
import struct

_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("=20sI24x")
_ENTRY = struct.Struct("=4xII4xQ")
_LONGEST_PATH = 4096


def parse_ld_cache(content: bytes) -> dict[str, tuple[str, ...]]:
    """The paths listed for each soname, in the loader's order. A broken cache lists none."""
    # Before glibc 2.32 a table in an older format comes first.
    start = content.find(_MAGIC)
    if start < 0 or len(content) < start + _HEADER.size:
        return {}
    _, number = _HEADER.unpack_from(content, start)
    table = content[start + _HEADER.size :][: number * _ENTRY.size]
    if len(table) < number * _ENTRY.size:
        return {}

    def text(offset: int) -> str:
        window = content[start + offset : start + offset + _LONGEST_PATH]
        return os.fsdecode(window.partition(b"\0")[0])

    libraries: dict[str, list[str]] = {}
    # Copies tuned for a processor level export the same symbols, so the baseline copy will do.
    for name, path, _ in sorted(_ENTRY.iter_unpack(table), key=lambda entry: entry[2] != 0):
        libraries.setdefault(text(name), []).append(text(path))
    return {name: tuple(paths) for name, paths in libraries.items()}
