"""Tells where installing from a project's own files would undo a repair."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fixenv.catalog.toml_files import read_toml
from fixenv.model.distribution import parse_requirement, parse_version
from fixenv.model.errors import FixenvError
from fixenv.model.provenance import Change
from fixenv.project.declared import lines_of, name_here, requirement_lists, table_at
from fixenv.project.files import lock_files, pip_files, project_folder
from fixenv.project.text_files import read_text


@dataclass(frozen=True)
class Threat:
    path: Path
    line: int | None
    distribution: str
    cause: str
    """What the file does, as in "requires numpy>=2"."""


def threats(
    folder: Path, changes: Sequence[Change], markers: Mapping[str, str], prefix: str = ""
) -> list[Threat]:
    """A file that cannot be read is passed over: it is no reason to hold up a repair."""
    project, found = project_folder(folder), list[Threat]()
    wanted = {one.name: one for one in changes if one.installer == "pip"}
    check = _Check(wanted, markers, is_own_environment=Path(prefix).parent == project)
    for read, paths in (
        (check.pyproject, [project / "pyproject.toml"]),
        (check.pip_file, pip_files(project)),
        (check.lock_file, lock_files(project)),
    ):
        for path in paths if wanted else ():
            with contextlib.suppress(FixenvError, OSError):
                found += read(path)
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class _Check:
    changes: Mapping[str, Change]
    markers: Mapping[str, str]
    is_own_environment: bool
    """Whether the target is the project's, from which a sync removes all that is not locked."""

    def pip_file(self, path: Path) -> Iterator[Threat]:
        texts = _with_included(path, {})
        for file, text in texts.items():
            for line in lines_of(text):
                if threat := self._threat(file, line.number, line.requirement, *texts.values()):
                    yield threat

    def pyproject(self, path: Path) -> Iterator[Threat]:
        content = read_toml(path)
        uv = table_at(content, "tool", "uv")
        indexes = [one for one in _tables(uv.get("index")) if isinstance(one.get("url"), str)]
        # A folder may be named relative to the file.
        places = [(path.parent / one["url"]).as_uri() for one in indexes if "://" not in one["url"]]
        for _, entries in requirement_lists(content):
            for entry in (one for one in entries if isinstance(one, str)):
                if threat := self._threat(path, None, parse_requirement(entry), str(uv), *places):
                    yield threat

    def lock_file(self, path: Path) -> Iterator[Threat]:
        content = read_toml(path)
        packages = _tables(content.get("package") or content.get("packages"))
        for name, change in self.changes.items():
            locked = [one for one in packages if canonicalize_name(str(one.get("name"))) == name]
            versions = [str(one.get("version")) for one in locked]
            same = [str(one) for one in locked if _is_version(str(one.get("version")), change)]
            if change.action == "remove":
                cause = f"locks {name}, which the repair removes" if locked else ""
            elif not locked:
                cause = f"lacks {name}" if self.is_own_environment else ""
            elif not same:
                cause = f"locks {name} {' and '.join(versions)}"
            else:
                is_ours = any(change.sha256 in one or _names_source(change, one) for one in same)
                cause = "" if is_ours else f"locks another build of {name} {change.version}"
            if cause:
                yield Threat(path, None, name, cause)

    def _threat(
        self, path: Path, line: int | None, wanted: Requirement | None, *settings: str
    ) -> Threat | None:
        change = self.changes.get(name_here(wanted, self.markers))
        if change is None or wanted is None:
            return None
        is_excluded = not wanted.specifier.contains(change.version, prereleases=True)
        is_elsewhere = wanted.url and not _names_source(change, wanted.url, exactly=True)
        if change.action == "remove" or is_excluded or is_elsewhere:
            return Threat(path, line, change.name, f"requires {wanted}")
        if not any(_names_source(change, text) for text in settings):
            cause = f"does not say where this build of {change.name} is"
            return Threat(path, line, change.name, cause)
        return None


def _with_included(path: Path, texts: dict[Path, str]) -> dict[Path, str]:
    if path.resolve() not in (one.resolve() for one in texts):
        texts[path] = read_text(path).text
        for line in lines_of(texts[path]):
            if line.included and "://" not in line.included:
                _with_included(path.parent / line.included, texts)
    return texts


def _names_source(change: Change, text: str, *, exactly: bool = False) -> bool:
    source, text = change.source, unquote(text)
    if exactly:
        return bool(source.url) and unquote(source.url) in text
    places = (source.url, source.address, source.address.removeprefix("file://"))
    return source.configured or any(one and unquote(one) in text for one in places)


def _is_version(text: str, change: Change) -> bool:
    return parse_version(text) == parse_version(change.version)


def _tables(value: object) -> list[dict[str, str]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []
