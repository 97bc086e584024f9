"""The wheels that a source offers, read from pip's debug log: no command of pip's lists files."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from fixenv.installers.places import is_local, local_path
from fixenv.installers.sources import Source

_EVENT = re.compile(
    r"^\s*(?:Fetching project page and analyzing links: (?P<page>\S+)"
    r"|Found link (?P<found>\S+?),? (?:.*, hash: (?P<hash>\w+=\w+)$)?"
    # The reason is the publisher's own text, and may run over several lines.
    r"|Skipping link: yanked for reason: (?s:.*?): (?P<yanked>\w+://\S+) \(from )",
    re.MULTILINE,
)
_FOUND_LOCALLY = re.compile(r"^\s*Local files found: (.*)", re.MULTILINE)
_HASH = re.compile(r"[#&]((?:sha\d+|md5)=[0-9a-fA-F]+)")


@dataclass(frozen=True)
class Link:
    name: str
    version: Version
    filename: str
    url: str = field(repr=False)
    source: Source
    origin: str
    """Where it is from, as a plan shows it."""
    platforms: tuple[str, ...]
    page: str = field(default="", repr=False)
    """The address under which pip asked for the page that lists it."""
    is_yanked: bool = False

    @property
    def listed_hash(self) -> str:
        """As in "sha256=...". Empty if the source lists none."""
        match = _HASH.search(f"#{urlsplit(self.url).fragment}")
        return match[1] if match else ""


@dataclass(frozen=True)
class Listing:
    links: tuple[Link, ...]
    """Wheels for this interpreter. For each version, the best suited comes first."""
    refusals: tuple[str, ...]
    outages: tuple[str, ...]
    yanked: tuple[Link, ...] = ()
    """Those that their publisher has withdrawn. They are not among `links`."""


def read_links(log: str, source: Source, name: str, accepted: Mapping[str, int]) -> list[Link]:
    """The wheels whose tags are accepted, the best suited first."""
    ranked = []
    for url, page, is_yanked in _addresses(log):
        filename = unquote(urlsplit(url).path.rpartition("/")[2])
        try:
            project, version, build, tags = parse_wheel_filename(filename)
        except InvalidWheelFilename:
            continue
        ranks = [accepted[str(tag)] for tag in tags if str(tag) in accepted]
        if ranks and project == canonicalize_name(name):
            # pip takes the wheel that suits the first platform, and one release may have several.
            best = sorted(tags, key=lambda tag: (accepted.get(str(tag), len(accepted)), str(tag)))
            platforms = tuple(dict.fromkeys(tag.platform for tag in best if tag.platform != "any"))
            origin = _origin(source, url, page)
            link = Link(name, version, filename, url, source, origin, platforms, page, is_yanked)
            ranked.append(((-min(ranks), build, is_local(url)), link))
    links: dict[str, Link] = {}
    for _, link in sorted(ranked, key=lambda one: one[0], reverse=True):
        links.setdefault(link.url, link)
    return list(links.values())


def _addresses(log: str) -> Iterator[tuple[str, str, bool]]:
    page = ""
    for event in _EVENT.finditer(log):
        if event["page"]:
            page = event["page"]
        else:
            url = event["found"] or event["yanked"]
            url += f"#{event['hash']}" if event["hash"] and "#" not in url else ""
            yield url, page, not event["found"]
    for path in re.findall(r"(.+?\.whl)(?:, |$)", ", ".join(_FOUND_LOCALLY.findall(log))):
        if os.path.isabs(path):
            yield Path(path).as_uri(), "", False


def _origin(source: Source, url: str, page: str) -> str:
    if not source.is_configured:
        return source.label
    if is_local(url):
        return os.path.dirname(local_path(url))
    return urlsplit(url if is_local(page) else page).netloc.rpartition("@")[2]
