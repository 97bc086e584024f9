"""Parses the text of metadata files. Any bytes give a result."""

import csv
import io
import json
import re
from collections.abc import Iterator

from fixenv.model.distribution import Origin, RecordedFile

_HEADERS_END = re.compile(rb"\r?\n\r?\n")
_HEADER = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n[ \t].*)*)", re.MULTILINE)


def parse_headers(content: bytes) -> dict[str, list[str]]:
    """The fields of a METADATA, PKG-INFO or WHEEL file, by their lower-case names."""
    # The email parser gives the same fields, but takes longer than the rest of a static diagnosis.
    head = _HEADERS_END.split(content, maxsplit=1)[0].decode("utf-8-sig", errors="replace")
    fields: dict[str, list[str]] = {}
    for name, value in _HEADER.findall(head):
        fields.setdefault(name.lower(), []).append(" ".join(value.split()))
    return fields


def parse_record(content: bytes) -> tuple[RecordedFile, ...]:
    text = content.decode(errors="surrogateescape").replace("\0", "")
    files = []
    try:
        for row in csv.reader(io.StringIO(text, newline="")):
            name, digest, size = (*row, "", "", "")[:3]
            # Older installers on Windows wrote its own separator.
            name = name.replace("\\", "/")
            if name and not name.endswith("/"):
                is_number = size.isdecimal() and len(size) < 20
                files.append(RecordedFile(name, digest, int(size) if is_number else None))
    except csv.Error:
        return tuple(files)
    return tuple(files)


def parse_egg_requirements(content: bytes) -> Iterator[str]:
    """Turn the sections of a requires.txt into ordinary requirements with markers."""
    marker = ""
    for line in lines_of(content):
        if line.startswith("["):
            extra, _, condition = line.strip("[]").partition(":")
            parts = (condition and f"({condition})", extra and f'extra == "{extra}"')
            marker = " and ".join(filter(None, parts))
        else:
            yield f"{line}; {marker}" if marker else line


def parse_origin(content: bytes) -> tuple[Origin, str]:
    """Where direct_url.json says that a distribution came from."""
    try:
        origin = json.loads(content)
        url = str(origin["url"])
        if origin.get("dir_info", {}).get("editable"):
            return "editable", url
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return "index", ""
    return ("archive" if url.partition("?")[0].endswith(".whl") else "source"), url


def lines_of(content: bytes) -> list[str]:
    text = content.decode(errors="surrogateescape").replace("\0", "")
    return [line.strip() for line in text.splitlines() if line.strip() and line[0] != "#"]
