"""Turns a log of any size and encoding into blocks of plain lines."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

BLOCK_SIZE = 1 << 20
_LONGEST_LINE = 1 << 16
# Notebooks and JSON logs spell the escape character out, and GitHub's editor shows it as U+FFFD.
_ESCAPES = {
    b"\x1b": re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)?)"),
    b"\\u001b[": re.compile(rb"\\u001b\[[0-9;]*[mK]"),
    b"\xef\xbf\xbd[": re.compile(rb"\xef\xbf\xbd\[[0-9;]*[mK]"),
}
# PowerShell and rich fold a long message at a space, which they leave at the end of the line.
_FOLDED = re.compile(rb"Error: (?:[^\n]{0,300} \n(?=\S)){1,6}[^\n]{0,300}")


def blocks_of(stream: BinaryIO) -> Iterator[bytes]:
    """Whole lines without colour codes. UTF-16 becomes UTF-8, and other encodings are kept."""
    rest = b""
    for chunk in _chunks(stream):
        data = rest + chunk
        end = data.rfind(b"\n") + 1
        if len(data) - end > _LONGEST_LINE:
            end = max(data.rfind(b"\r", 0, -1) + 1, len(data) - _LONGEST_LINE)
        rest = data[end:]
        yield _plain(data[:end])
    yield _plain(rest)


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    chunk = stream.read(BLOCK_SIZE)
    encoding = _wide_encoding(chunk)
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    chunk = chunk.removeprefix(codecs.BOM_UTF8)
    while chunk:
        yield decoder.decode(chunk).encode() if decoder else chunk
        chunk = stream.read(BLOCK_SIZE)


def _wide_encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = (start[first:2000:2].count(0) for first in (0, 1))
    if abs(even - odd) * 4 > len(start[:2000]):
        return "utf-16-be" if even > odd else "utf-16-le"
    return ""


def _plain(data: bytes) -> bytes:
    # PowerShell's >> appends UTF-16 to a file of any encoding. Without its zeros, that is ASCII.
    data = data.replace(b"\0", b"").replace(b"\r\n", b"\n")
    for start, escape in _ESCAPES.items():
        if start in data:
            data = escape.sub(b"", data)
    return _FOLDED.sub(_unfolded, data) if b" \n" in data else data


def _unfolded(match: re.Match[bytes]) -> bytes:
    """As one line, with blank ones after it so that the numbering holds."""
    return match[0].replace(b"\n", b"") + b"\n" * match[0].count(b"\n")
