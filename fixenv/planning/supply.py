"""Which sources to ask for a distribution, and in what order to try their wheels."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property

from packaging.version import Version

from fixenv.catalog.recipes import Source as RecipeSource
from fixenv.environment.survey import Survey
from fixenv.installers.conda import Conda
from fixenv.installers.conda_program import find_program
from fixenv.installers.finder import Finder, Link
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
        self.conda = None
        if state and (program := find_program(state, caller)):
            self.conda = Conda(
                program, state, folder, os.path.join(cache, "conda-indexes"), progress
            )

    def sources_for(
        self, survey: Survey, name: str, installed: Distribution | None
    ) -> Iterator[Source]:
        """The user's extra wheels first. Then the kind of source that the anchor came from."""
        yield from (links_source(place, place) for place in self._options.find_links)
        if installed and installed.origin == "archive" and installed.origin_url.startswith("file:"):
            folder = os.path.dirname(local_path(installed.origin_url))
            yield from [links_source(folder, folder)] if os.path.isdir(folder) else []
        recipe = survey.catalog.recipe(name)
        if installed and installed.origin == "source" and not recipe.names:
            # An index's package of the same name may be a stranger's.
            return
        template = next((one for one in survey.catalog.source if one.name == recipe.source), None)
        published = list(self._published(survey, template, installed)) if template else []
        builds = (survey.anchor and survey.anchor.distribution, installed)
        is_labelled = any(one and "+" in one.version for one in builds)
        # Where a project publishes on pages, the index has only its source archives.
        if is_labelled or (template and template.kind == "page"):
            yield from (*published, *self.configured)
        else:
            yield from (*self.configured, *published)

    def download_pip(self) -> str:
        """The newest pip wheel that the target's Python can run."""
        listings = [self.finder.list_wheels(source, "pip") for source in self.configured]
        links = [link for listing in listings for link in listing.links]
        if newest := max(links, key=lambda link: link.version, default=None):
            return self.finder.fetch(newest) or ""
        is_outage = any(listing.outages for listing in listings)
        raise (SourceUnreachableError if is_outage else FixenvError)(
            f"no pip for Python {self._environment.interpreter.version_text} is at hand",
            "Install pip in the environment, and try again.",
        )

    @cached_property
    def configured(self) -> list[Source]:
        return configured_sources(self._environment, self._variables, offline=self._options.offline)

    def _published(
        self, survey: Survey, template: RecipeSource, installed: Distribution | None
    ) -> Iterator[Source]:
        anchor, base = survey.anchor, self._options.mirrors.get(template.name, template.base)
        if anchor is None or (self._options.offline and not is_local(base)):
            return
        # A CPU build of an extension runs beside any anchor, but must not replace a GPU build.
        is_cpu = installed is None or not survey.is_gpu_build(installed)
        backends = dict.fromkeys((anchor.backend, *(["cpu"] if is_cpu else [])))
        python = self._environment.interpreter.version_text
        paths = (
            path
            for backend in backends
            for path in paths_of(template, anchor.version, backend, python)
        )
        for path in dict.fromkeys(paths):
            place = f"{base.rstrip('/')}/{path}"
            if template.kind == "page":
                yield links_source(path.removesuffix(".html"), place)
            else:
                yield index_source(f"the {template.name} index for {path}", place)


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
