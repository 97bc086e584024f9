"""Pins a repair in a requirements or constraints file."""

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement

from fixenv.model.provenance import Change
from fixenv.project.declared import Line, lines_of, name_here, with_terms
from fixenv.project.text_files import TextFile

_HEADING = "# Pinned by fixenv: the builds that work together."


def pinned_text(file: TextFile, changes: Sequence[Change], markers: Mapping[str, str]) -> str:
    lines, end = list(lines_of(file.text)), file.line_end
    wanted = {change.name: change for change in changes}
    # One hash makes pip demand them of every line.
    is_hashed = any("--hash" in one.content or "--require-hashes" in one.content for one in lines)
    text, seen = "", set()
    for line in lines:
        name = name_here(line.requirement, markers)
        seen.add(name)
        text += (_edited(line, wanted[name], is_hashed) if name in wanted else line.text) + line.end
    new = [one for one in changes if one.action == "install" and one.name not in seen]
    if new and text and not lines[-1].end:
        text += end
    if new and _HEADING not in text:
        text += _HEADING + end
    return text + "".join(_pin(None, change, is_hashed) + end for change in new)


def _edited(line: Line, change: Change, is_hashed: bool) -> str:
    indent = line.text[: len(line.text) - len(line.text.lstrip())]
    if change.action == "remove":
        return f"{indent}# Removed by fixenv: {line.requirement}{line.comment}"
    pin = _pin(line.requirement, change, is_hashed)
    is_so = line.requirement == Requirement(_pin(line.requirement, change, False))
    if is_so and (not is_hashed or change.sha256 in line.content):
        return line.text
    return indent + pin + line.comment


def _pin(old: Requirement | None, change: Change, is_hashed: bool) -> str:
    # pip cannot tie a package to a source, and builds on different pages may share a version.
    terms = f" @ {change.source.url}#sha256={change.sha256}"
    pin = with_terms(old, change.name, f"=={change.version}" if change.source.configured else terms)
    return f"{pin} --hash=sha256:{change.sha256}" if is_hashed else pin
