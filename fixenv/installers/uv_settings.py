"""Reads which indexes uv is configured to use."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from fixenv.catalog.toml_files import read_toml
from fixenv.installers.places import home_folder, without_login


@dataclass(frozen=True)
class UvIndex:
    place: str = field(repr=False)
    is_flat: bool = False
    """Whether it is one page or folder for all packages."""
    only_for: frozenset[str] = frozenset()
    """If any, the packages that the project pins to it."""


@dataclass(frozen=True)
class UvSettings:
    indexes: tuple[UvIndex, ...]
    """In uv's order: the pinned, the extra ones, then the default if the user has replaced it."""
    links: tuple[str, ...] = field(repr=False)
    replaces_default: bool


def read_uv_settings(
    folder: str,
    variables: Mapping[str, str],
    markers: Mapping[str, str],
    platform: str = sys.platform,
) -> UvSettings:
    extra = _from_variables(variables, "UV_INDEX", "UV_EXTRA_INDEX_URL")
    default = _from_variables(variables, "UV_DEFAULT_INDEX", "UV_INDEX_URL")
    links, is_off = list(filter(None, variables.get("UV_FIND_LINKS", "").split(","))), False
    pinned, is_default_off = [], False
    for base, table in _tables(Path(folder), variables, platform):
        is_off = is_off or table.get("no-index") is True
        links += _places(base, table.get("find-links"))
        for entry in (one for one in _listed(table.get("index")) if isinstance(one, dict)):
            name, is_flat = str(entry.get("name", "")), entry.get("format") == "flat"
            places = _places(base, entry.get("url"))
            found = [UvIndex(_signed(place, name, variables), is_flat) for place in places]
            if names := _pinned_to(name, table.get("sources"), markers):
                pinned += [replace(one, only_for=names) for one in found]
            if not entry.get("explicit"):
                (default if entry.get("default") else extra).extend(found)
            # Even an explicit index, if it is the default, takes the public one's place.
            is_default_off = is_default_off or bool(entry.get("default"))
        extra += map(UvIndex, _places(base, table.get("extra-index-url")))
        default += map(UvIndex, _places(base, table.get("index-url")))
    indexes = () if is_off else tuple(dict.fromkeys((*pinned, *extra, *default[:1])))
    return UvSettings(indexes, tuple(links), is_off or is_default_off or bool(default))


def _from_variables(variables: Mapping[str, str], *names: str) -> list[UvIndex]:
    text = " ".join(variables.get(name, "") for name in names)
    named = re.findall(r"(?:([\w.-]+)=)?(\S+)", text)
    return [UvIndex(_signed(place, name, variables)) for name, place in named]


def _tables(
    folder: Path, variables: Mapping[str, str], platform: str
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The nearest project's settings, then the user's, then the system's."""
    names = ("uv.toml", "pyproject.toml")
    projects = [parent / name for parent in (folder, *folder.parents) for name in names]
    groups = [projects, *_shared_files(variables, platform)]
    if named := variables.get("UV_CONFIG_FILE"):
        groups = [[folder / named]]
    elif variables.get("UV_NO_CONFIG", "").lower() in ("1", "y", "yes", "t", "true", "on"):
        return
    for group in groups:
        for path in filter(os.path.isfile, group):
            table = read_toml(path)
            table = table.get("tool", {}).get("uv") if path.name == "pyproject.toml" else table
            if isinstance(table, dict):
                yield from (
                    (path.parent, one) for one in (table.get("pip"), table) if isinstance(one, dict)
                )
                break


def _shared_files(variables: Mapping[str, str], platform: str) -> list[list[Path]]:
    """Where the user's file may be, and where the system's."""
    if platform == "win32":
        groups = [[variables.get("APPDATA", "")], [variables.get("PROGRAMDATA", "")]]
    else:
        home = os.path.join(home_folder(variables, is_windows=False), ".config")
        shared = (variables.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
        groups = [[variables.get("XDG_CONFIG_HOME") or home], [*shared, "/etc"]]
    return [[Path(one, "uv", "uv.toml") for one in group if os.path.isabs(one)] for group in groups]


def _pinned_to(index: str, sources: object, markers: Mapping[str, str]) -> frozenset[str]:
    """The packages that a table of `sources` takes from this index alone."""
    return frozenset(
        canonicalize_name(name)
        for name, choices in (sources.items() if isinstance(sources, dict) else ())
        for choice in _listed(choices)
        if isinstance(choice, dict) and choice.get("index") == index and _applies(choice, markers)
    )


def _applies(choice: Mapping[str, Any], markers: Mapping[str, str]) -> bool:
    try:
        return "marker" not in choice or Marker(str(choice["marker"])).evaluate(dict(markers))
    except (ValueError, LookupError):
        return True


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _places(base: Path, value: object) -> list[str]:
    return [one if "://" in one else str(base / one) for one in map(str, _listed(value))]


def _signed(url: str, name: str, variables: Mapping[str, str]) -> str:
    """Add the credentials that uv would take from UV_INDEX_<NAME>_USERNAME and _PASSWORD."""
    stem = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (
        quote(variables.get(f"{stem}_{part}", ""), "") for part in ("USERNAME", "PASSWORD")
    )
    if not (user or password):
        return url
    return without_login(url).replace("://", f"://{user}:{password}@", 1)
