"""Which sources to ask for a distribution, and in what order to try their wheels."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.version import Version

from fixenv.catalog.recipes import Source as RecipeSource
from fixenv.environment.survey import Survey
from fixenv.installers.building import Builder
from fixenv.installers.conda import Conda
from fixenv.installers.conda_program import find_program
from fixenv.installers.finder import Finder, Link, UnusableWheelError
from fixenv.installers.pip_process import finding_variables
from fixenv.installers.sources import (
    Source,
    configured_sources,
    index_source,
    is_local,
    links_source,
    local_path,
)
from fixenv.model.distribution import Distribution, parse_version
from fixenv.model.environment import Environment
from fixenv.model.errors import FixenvError, SourceUnreachableError
from fixenv.model.options import RepairOptions
from fixenv.model.progress import Progress


class Supply:
    """The installers of one repair. `folder` is scratch space, and `cache` outlives the run."""

    def __init__(
        self,
        environment: Environment,
        options: RepairOptions,
        folder: str,
        cache: str,
        progress: Progress,
    ) -> None:
        self._environment = environment
        self._options = options
        caller, state = environment.variables["caller"], environment.conda
        self._variables = finding_variables(environment.interpreter, caller)
        self.finder = Finder(environment.interpreter, self._variables, folder, progress)
        self.builder = Builder(environment.interpreter, self._variables, folder, progress)
        self.conda = None
        if state and (program := find_program(state, caller)):
            self.conda = Conda(
                program, state, folder, os.path.join(cache, "conda-indexes"), progress
            )

    def sources_for(
        self, survey: Survey, name: str, installed: Distribution | None, backend: str = ""
    ) -> Iterator[Source]:
        """The user's extra wheels first. Then the kind of source that the anchor came from."""
        yield from self.extra
        if installed and installed.origin == "archive" and installed.origin_url.startswith("file:"):
            folder = os.path.dirname(local_path(installed.origin_url))
            yield from [links_source(folder, folder)] if os.path.isdir(folder) else []
        if installed and installed.origin == "source" and not survey.catalog.recipe(name).names:
            # An index's package of the same name may be a stranger's.
            return
        template, anchor, published = _template(survey, name), survey.anchor, []
        # Pages are for releases. A nightly or a source build only looks like its neighbour.
        is_preview = (
            anchor and anchor.distribution.release and anchor.distribution.release.is_prerelease
        )
        if template and anchor and not (is_preview and template.kind == "page"):
            backends = [backend] if backend else _backends(survey, installed, anchor.backend)
            published = list(self._published(template, anchor.version, backends))
        builds = (anchor and anchor.distribution, installed)
        is_labelled = any(one and "+" in one.version for one in builds)
        # Where a project publishes on pages, the index has only its source archives.
        if is_labelled or (template and template.kind == "page"):
            yield from (*published, *self.configured)
        else:
            yield from (*self.configured, *published)

    def pages_for(
        self, survey: Survey, extension: Distribution, version: str, backend: str
    ) -> list[Source]:
        """The pages that have an extension's wheels for another build of the anchor, if any do."""
        template = _template(survey, extension.name)
        if template is None or template.kind != "page":
            return []
        return list(self._published(template, version, _backends(survey, extension, backend)))

    def download_pip(self) -> str:
        return self.download_newest(Requirement("pip"))

    def download_newest(self, tool: Requirement) -> str:
        """The newest wheel of a tool that the target's Python can run."""
        sources = (*self.extra, *self.configured)
        listings = [self.finder.list_wheels(source, tool.name) for source in sources]
        links = [
            one for listing in listings for one in listing.links if one.version in tool.specifier
        ]
        # Some indexes do not say which Pythons a wheel is for, so only fetching it tells.
        for link in sorted(links, key=lambda link: link.version, reverse=True):
            with contextlib.suppress(UnusableWheelError):
                return self.finder.fetch(link) or ""
        is_outage = any(listing.outages for listing in listings)
        raise (SourceUnreachableError if is_outage else FixenvError)(
            f"no {tool} for Python {self._environment.interpreter.version_text} is at hand",
            f"Install {tool} in the environment, and try again.",
        )

    @property
    def extra(self) -> list[Source]:
        return [links_source(place, place) for place in self._options.find_links]

    @cached_property
    def configured(self) -> list[Source]:
        return configured_sources(self._environment, self._variables, offline=self._options.offline)

    def _published(
        self, template: RecipeSource, version: str, backends: Sequence[str]
    ) -> Iterator[Source]:
        base = self._options.mirrors.get(template.name, template.base)
        if self._options.offline and not is_local(base):
            return
        python = self._environment.interpreter.version_text
        paths = (path for one in backends for path in paths_of(template, version, one, python))
        for path in dict.fromkeys(paths):
            address, mark, query = (base, "", "") if is_local(base) else base.partition("?")
            place = f"{address.rstrip('/')}/{path}{mark}{query}"
            if template.kind == "page":
                source = links_source(path.removesuffix(".html"), place)
            else:
                source = index_source(f"the {template.name} index for {path}", place)
            yield replace(source, mirror=f"{template.name}/{path}")


def _template(survey: Survey, name: str) -> RecipeSource | None:
    wanted = survey.catalog.recipe(name).source
    return next((one for one in survey.catalog.source if one.name == wanted), None)


def _backends(survey: Survey, installed: Distribution | None, backend: str) -> list[str]:
    """A CPU build of an extension runs beside any anchor, but must not replace a GPU build."""
    is_cpu = installed is None or not survey.is_gpu_build(installed)
    return list(dict.fromkeys((backend, *(["cpu"] if is_cpu else []))))


def paths_of(template: RecipeSource, version: str, backend: str, python: str) -> list[str]:
    """The places under a publisher's address for one build of the anchor, and one Python."""
    words = {
        "version": version,
        "minor": ".".join(version.split(".")[:2]),
        "digits": version.replace(".", ""),
        "backend": backend,
        "python": "".join(python.split(".")[:2]),
    }
    return [path.format(**words) for path in template.paths]


def nearest_first(links: Sequence[Link], installed: Version | None, paired: str) -> list[Link]:
    """Order by the number of releases between each and the installed one, the newer on a tie.

    `paired` is the version that a recipe expects to fit, which takes its place.
    """
    home = parse_version(paired) or (Version(installed.public) if installed else None)
    steps = sorted({Version(link.version.public) for link in links} | ({home} if home else set()))
    place = {version: number for number, version in enumerate(steps)}
    start = place[home] if home else len(steps)

    def distance(link: Link) -> tuple[int, int]:
        offset = place[Version(link.version.public)] - start
        return abs(offset), -offset

    return sorted(links, key=distance)
