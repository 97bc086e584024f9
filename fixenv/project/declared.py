"""Reads the requirements that a project declares, in pip's files and in pyproject.toml."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fixenv.model.distribution import parse_requirement

# A line, with those that a backslash joins to it. A comment is never continued.
_LOGICAL_LINE = re.compile(r"((?:(?![ \t]*#)[^\r\n]*\\(?:\r\n|\r|\n))*[^\r\n]*)(\r\n|\r|\n|\Z)")
_COMMENT = re.compile(r"(?:^|\s+)#.*", re.DOTALL)
_INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[=\s]\s*)(\S.*)")
_WHEEL = re.compile(r"\S*?([A-Za-z0-9_.]+)-[^/\\]*\.whl(?:#\S*)?")


@dataclass(frozen=True)
class Line:
    text: str
    """As it is in the file, without its last line end."""
    end: str
    number: int

    @property
    def comment(self) -> str:
        """With the space before it."""
        found = _COMMENT.search(self._joined)
        return found[0] if found else ""

    @property
    def content(self) -> str:
        return _COMMENT.sub("", self._joined).strip()

    @property
    def included(self) -> str:
        found = _INCLUDE.fullmatch(self.content)
        return found[1].strip("\"'") if found else ""

    @property
    def requirement(self) -> Requirement | None:
        words = re.split(r"\s+--", self.content, maxsplit=1)[0]
        # pip also takes a wheel's bare path or address.
        place, semicolon, marker = words.partition(";")
        if wheel := _WHEEL.fullmatch(place.strip()):
            url = place.strip() if "://" in place else f"file:{place.strip()}"
            return parse_requirement(f"{wheel[1]} @ {url} {semicolon}{marker}")
        return parse_requirement(words)

    @property
    def _joined(self) -> str:
        return re.sub(r"\\(?:\r\n|\r|\n)", "", self.text)


def lines_of(text: str) -> Iterator[Line]:
    number = 1
    for found in _LOGICAL_LINE.finditer(text):
        if found[0]:
            yield Line(found[1], found[2], number)
        number += len(re.findall(r"\r\n|\r|\n", found[0]))


def requirement_lists(project: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """Each list of requirements in a pyproject.toml, with its key."""
    uv = table_at(project, "tool", "uv")
    lists = [
        ("dependencies", table_at(project, "project").get("dependencies")),
        *(
            (f"extra {k}", v)
            for k, v in table_at(project, "project", "optional-dependencies").items()
        ),
        *((f"group {k}", v) for k, v in table_at(project, "dependency-groups").items()),
        *((key, uv.get(f"{key}-dependencies")) for key in ("dev", "constraint", "override")),
    ]
    return ((key, one) for key, one in lists if isinstance(one, list))


def table_at(table: Any, *keys: str) -> Mapping[str, Any]:
    for key in keys:
        table = table.get(key) if isinstance(table, Mapping) else None
    return table if isinstance(table, Mapping) else {}


def name_here(requirement: Requirement | None, markers: Mapping[str, str]) -> str:
    """The package that a requirement is for. Empty if it is meant for other machines."""
    if requirement is None:
        return ""
    try:
        applies = not requirement.marker or requirement.marker.evaluate({**markers, "extra": ""})
    except (ValueError, LookupError):
        applies = True
    return canonicalize_name(requirement.name) if applies else ""


def with_terms(old: Requirement | None, name: str, terms: str) -> str:
    """A requirement with other `terms`, such as "==1.0", and its own name, extras and marker."""
    if old is None:
        return name + terms
    extras = f"[{','.join(sorted(old.extras))}]" if old.extras else ""
    return f"{old.name}{extras}{terms}" + (f" ; {old.marker}" if old.marker else "")
