"""The places that wheels may come from, each as the settings that point pip at it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fixenv.installers.places import as_address, is_local, local_path, without_login
from fixenv.installers.uv_settings import UvIndex, read_uv_settings
from fixenv.model.environment import Environment
from fixenv.model.secrets import without_credentials

__all__ = [
    "Source",
    "configured_sources",
    "index_source",
    "is_local",
    "links_source",
    "local_path",
    "only_page",
]


@dataclass(frozen=True)
class Source:
    label: str
    settings: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """PIP_ variables, which may hold credentials. With none, pip's own configuration decides."""
    is_configured: bool = False
    """Whether it is from pip's or uv's settings, and not from the command line or a recipe."""
    only_for: frozenset[str] = frozenset()
    """If any, the packages that uv's settings pin to it. It is asked for no other."""
    not_for: frozenset[str] = frozenset()
    """The packages that are pinned elsewhere."""
    mirror: str = ""
    """For a recipe's source: its name and the place under it, by which --mirror replaces it."""

    def serves(self, name: str) -> bool:
        return name in self.only_for if self.only_for else name not in self.not_for


def links_source(label: str, *places: str) -> Source:
    return _source(label, (), places)


def index_source(label: str, place: str) -> Source:
    # A local copy of an index is as often a plain folder of wheels.
    return _source(label, [place], [place] if is_local(place) else [])


def configured_sources(
    environment: Environment, variables: Mapping[str, str], *, offline: bool
) -> list[Source]:
    """The user's own indexes: uv's for an environment that uv manages, and pip's."""
    sources, replaces_default, pinned = [], False, frozenset[str]()
    installers = {one.installer for one in environment.distributions if environment.is_own(one)}
    if environment.interpreter.made_by_uv or "uv" in installers:
        markers = environment.interpreter.markers
        uv = read_uv_settings(environment.working_folder, variables, markers)
        replaces_default = uv.replaces_default
        links = [place for place in uv.links if is_local(place) or not offline]
        sources += [links_source("uv's find-links", *links)] if links else []
        indexes = [one for one in uv.indexes if is_local(one.place) or not offline]
        sources += map(_uv_source, indexes)
        pinned = pinned.union(*(one.only_for for one in indexes))
    if offline or replaces_default:
        # Where uv is told to stay away from the public index, pip's default must not lead there.
        sources.append(_explicit_part(variables, offline=offline))
    else:
        sources.append(Source("your package index"))
    return [replace(one, is_configured=True, not_for=pinned) for one in sources]


def only_page(variables: Mapping[str, str], page: str) -> dict[str, str]:
    """Settings that leave pip just the one of its places that `page` belongs to.

    pip ranks its places as equals, so it could fetch another's wheel of the same name.
    """
    page = without_login(page).rstrip("/")
    for place in _places(variables, "PIP_FIND_LINKS"):
        # A folder may hold pages.
        folder = page.rpartition("/")[0] if is_local(page) else page
        if without_login(place).rstrip("/") in (page, folder):
            # Under no-index pip asks no extra index, but still takes its login for that host.
            logins = " ".join(_places(variables, "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"))
            return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": place, "PIP_EXTRA_INDEX_URL": logins}
    alone = {"PIP_FIND_LINKS": "", "PIP_EXTRA_INDEX_URL": ""}
    for place in _places(variables, "PIP_EXTRA_INDEX_URL"):
        if without_login(place).rstrip("/") == page.rpartition("/")[0]:
            return {**alone, "PIP_INDEX_URL": place}
    return {} if _is_index_off(variables) else alone


def _uv_source(index: UvIndex) -> Source:
    make = links_source if index.is_flat else index_source
    return replace(make("uv's index", index.place), only_for=index.only_for)


def _explicit_part(variables: Mapping[str, str], *, offline: bool) -> Source:
    def places(*names: str) -> list[str]:
        return [place for place in _places(variables, *names) if is_local(place) or not offline]

    indexes = [] if _is_index_off(variables) else places("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")
    label = "pip's local sources" if offline else "pip's sources"
    return _source(label, indexes, places("PIP_FIND_LINKS"))


def _places(variables: Mapping[str, str], *names: str) -> list[str]:
    return [place for name in names for place in variables.get(name, "").split()]


def _is_index_off(variables: Mapping[str, str]) -> bool:
    return variables.get("PIP_NO_INDEX", "").lower() in ("1", "y", "yes", "t", "true", "on")


def _source(label: str, indexes: Sequence[str], links: Sequence[str]) -> Source:
    # Variables, not arguments: other users can read a command line, and with it any password.
    settings = {
        "PIP_NO_INDEX": "0" if indexes else "1",
        "PIP_INDEX_URL": as_address(indexes[0]) if indexes else "",
        "PIP_EXTRA_INDEX_URL": " ".join(map(as_address, indexes[1:])),
        "PIP_FIND_LINKS": " ".join(map(as_address, links)),
    }
    return Source(without_credentials(label), tuple(settings.items()))
