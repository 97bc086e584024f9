"""The places that wheels may come from, each as the settings that point pip at it."""

import ast
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from fixenv.environment.children import run_child
from fixenv.installers.pip_process import NOTHING, PIP
from fixenv.installers.uv_settings import read_uv_settings
from fixenv.model.environment import Environment

_TIME_LIMIT = 60


@dataclass(frozen=True)
class Source:
    label: str
    settings: tuple[tuple[str, str], ...] = ()
    """PIP_ variables. With none, pip's own configuration decides."""


def is_local(place: str) -> bool:
    return urlsplit(place).scheme not in ("http", "https")


def local_path(place: str) -> str:
    return url2pathname(urlsplit(place).path) if place.startswith("file:") else place


def links_source(label: str, *places: str) -> Source:
    return _source(label, (), places)


def index_source(label: str, place: str) -> Source:
    # A local copy of an index is as often a plain folder of wheels.
    return _source(label, [place], [place] if is_local(place) else [])


def configured_sources(
    environment: Environment, variables: Mapping[str, str], *, offline: bool
) -> list[Source]:
    """The user's own indexes: uv's for an environment that uv manages, and pip's."""
    sources, replaces_default = [], False
    installers = {one.installer for one in environment.distributions if environment.is_own(one)}
    if environment.interpreter.made_by_uv or "uv" in installers:
        uv = read_uv_settings(environment.working_folder, variables)
        replaces_default = uv.replaces_default
        links = [place for place in uv.links if is_local(place) or not offline]
        sources += [links_source("uv's find-links", *links)] if links else []
        indexes = (place for place in uv.indexes if is_local(place) or not offline)
        sources += [index_source("uv's index", place) for place in indexes]
    if offline or replaces_default:
        # Where uv is told to stay away from the public index, pip's default must not lead there.
        sources.append(_explicit_part(variables, offline=offline))
    else:
        sources.append(Source("your package index"))
    return sources


def _explicit_part(variables: Mapping[str, str], *, offline: bool) -> Source:
    settings: dict[str, list[str]] = {}
    for line in run_child([*PIP, "config", "list"], variables, _TIME_LIMIT).output.splitlines():
        key, _, value = line.partition("=")
        section, _, name = key.rpartition(".")
        if section == ":env:" or (section == "global" and name not in settings):
            settings[name] = str(ast.literal_eval(value)).split()

    def places(*names: str) -> list[str]:
        found = (place for name in names for place in settings.get(name, ()))
        return [place for place in found if is_local(place) or not offline]

    is_off = settings.get("no-index", ["0"])[0].lower() in ("1", "true", "yes", "on")
    indexes = [] if is_off else places("index-url", "extra-index-url")
    label = "pip's local sources" if offline else "pip's sources"
    return _source(label, indexes, places("find-links"))


def _source(label: str, indexes: Sequence[str], links: Sequence[str]) -> Source:
    # Variables, not arguments: other users can read a command line, and with it any password.
    settings = {
        "PIP_NO_INDEX": "0" if indexes else "1",
        "PIP_INDEX_URL": _address(indexes[0]) if indexes else "",
        "PIP_EXTRA_INDEX_URL": " ".join(map(_address, indexes[1:])) or NOTHING,
        "PIP_FIND_LINKS": " ".join(map(_address, links)) or NOTHING,
    }
    return Source(label, tuple(settings.items()))


def _address(place: str) -> str:
    return Path(os.path.abspath(local_path(place))).as_uri() if is_local(place) else place
