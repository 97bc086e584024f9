"""Fits tomlkit's output into a file's own layout."""

import difflib
import re

from fixenv.project.text_files import TextFile


def in_old_layout(file: TextFile, text: str) -> str:
    """Each line that stays keeps its own end, even in a file that mixes them."""
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", one) for one in (file.text, text))
    plain = [line.replace("\r\n", "\n") for line in old]
    matcher = difflib.SequenceMatcher(None, plain, new, autojunk=False)
    lines: list[str] = []
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        fresh = [line.replace("\n", file.line_end) for line in new[new_start:new_end]]
        if kind == "equal":
            lines += old[start:end]
        elif kind == "insert" and _starts_table(fresh) and _starts_table(old[start : start + 1]):
            lines = _with_tables(lines, fresh, file.line_end)
        else:
            lines += fresh
    return "".join(lines)


def _starts_table(lines: list[str]) -> bool:
    return "".join(lines).lstrip().startswith("[")


def _with_tables(lines: list[str], tables: list[str], end: str) -> list[str]:
    """tomlkit puts a new table right above the next one, and so below that one's comments."""
    top = len(lines)
    while top and lines[top - 1].startswith("#"):
        top -= 1
    gap = [end] if top and lines[top - 1].strip() else []
    return [*lines[:top], *gap, "".join(tables).strip() + end, end, *lines[top:]]
