"""Reads which indexes uv is configured to use."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fixenv.catalog.loading import read_toml


@dataclass(frozen=True)
class UvSettings:
    indexes: tuple[str, ...]
    """In uv's order: the extra ones, then the default if the user has replaced it."""
    links: tuple[str, ...]
    replaces_default: bool


def read_uv_settings(folder: str, variables: Mapping[str, str]) -> UvSettings:
    def words(*names: str) -> list[str]:
        text = " ".join(variables.get(name, "") for name in names)
        return [re.sub(r"^[\w.-]+=", "", word) for word in text.split()]

    extra, default = (
        words("UV_INDEX", "UV_EXTRA_INDEX_URL"),
        words("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    )
    links, is_off = list(filter(None, variables.get("UV_FIND_LINKS", "").split(","))), False
    for base, table in _tables(Path(folder), variables):
        is_off = is_off or table.get("no-index") is True
        links += _places(base, table.get("find-links"))
        for index in _listed(table.get("index")):
            if isinstance(index, dict) and not index.get("explicit"):
                urls = [_signed(url, index, variables) for url in _places(base, index.get("url"))]
                (default if index.get("default") else extra).extend(urls)
        extra += _places(base, table.get("extra-index-url"))
        default += _places(base, table.get("index-url"))
    indexes = () if is_off else tuple(dict.fromkeys((*extra, *default[:1])))
    return UvSettings(indexes, tuple(links), is_off or bool(default))


def _tables(folder: Path, variables: Mapping[str, str]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The nearest project's settings, then the user's, then the system's."""
    if variables.get("UV_NO_CONFIG", "0").lower() not in ("", "0", "false"):
        return
    home = variables.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    names = ("uv.toml", "pyproject.toml")
    projects = [parent / name for parent in (folder, *folder.parents) for name in names]
    groups = [projects, [Path(home, "uv", "uv.toml")], [Path("/etc/uv/uv.toml")]]
    if named := variables.get("UV_CONFIG_FILE"):
        groups = [[Path(named)]]
    for group in groups:
        for path in filter(os.path.isfile, group):
            table = read_toml(path)
            table = table.get("tool", {}).get("uv") if path.name == "pyproject.toml" else table
            if isinstance(table, dict):
                yield from (
                    (path.parent, one) for one in (table.get("pip"), table) if isinstance(one, dict)
                )
                break


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _places(base: Path, value: object) -> list[str]:
    return [one if "://" in one else str(base / one) for one in map(str, _listed(value))]


def _signed(url: str, index: Mapping[str, Any], variables: Mapping[str, str]) -> str:
    """Add the credentials that uv would take from UV_INDEX_<NAME>_USERNAME and _PASSWORD."""
    stem = "UV_INDEX_" + re.sub(r"\W", "_", str(index.get("name", ""))).upper()
    user, password = (
        quote(variables.get(f"{stem}_{part}", ""), "") for part in ("USERNAME", "PASSWORD")
    )
    return url.replace("://", f"://{user}:{password}@", 1) if user or password else url
