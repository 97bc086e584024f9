"""Which sources to ask for a distribution, and in what order to try their wheels."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from packaging.version import Version

from fixenv.catalog.recipes import Source as RecipeSource
from fixenv.environment.survey import Survey
from fixenv.installers.finder import Link
from fixenv.installers.sources import (
    Source,
    configured_sources,
    index_source,
    is_local,
    links_source,
    local_path,
)
from fixenv.model.distribution import Distribution
from fixenv.model.environment import Environment
from fixenv.model.options import RepairOptions


class Supply:
    def __init__(
        self, environment: Environment, options: RepairOptions, variables: Mapping[str, str]
    ) -> None:
        self._environment = environment
        self._options = options
        self._variables = variables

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
        published = [
            source
            for template in survey.catalog.source
            if template.name == recipe.source
            for source in self._published(survey, template, installed)
        ]
        labelled = [survey.anchor.distribution if survey.anchor else None, installed]
        is_page = any(
            one.kind == "page" and one.name == recipe.source for one in survey.catalog.source
        )
        if (
            recipe.source in self._options.mirrors
            or is_page
            or any(one and "+" in one.version for one in labelled)
        ):
            yield from (*published, *self.configured)
        else:
            yield from (*self.configured, *published)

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
        minor = ".".join(anchor.version.split(".")[:2])
        paths = (
            path.format(version=anchor.version, minor=minor, backend=backend)
            for backend in backends
            for path in template.paths
        )
        for path in dict.fromkeys(paths):
            place = f"{base.rstrip('/')}/{path}"
            if template.kind == "page":
                yield links_source(path.removesuffix(".html"), place)
            else:
                yield index_source(f"the {template.name} index for {path}", place)


def nearest_first(links: Sequence[Link], installed: Version | None, paired: str) -> list[Link]:
    """Order by the number of releases between each and the installed one, the newer on a tie.

    `paired` is the version that a recipe expects to fit, which goes first.
    """
    home = Version(installed.public) if installed else None
    steps = sorted({Version(link.version.public) for link in links} | ({home} if home else set()))
    place = {version: number for number, version in enumerate(steps)}
    start = place[home] if home else len(steps)

    def distance(link: Link) -> tuple[bool, int, int]:
        offset = place[Version(link.version.public)] - start
        return link.version.public != paired, abs(offset), -offset

    return sorted(links, key=distance)
