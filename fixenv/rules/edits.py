"""Tells files that someone patched or stripped from those of another release."""

import os
import re
from collections.abc import Iterator, Sequence

from fixenv.environment.survey import Survey
from fixenv.model.distribution import Distribution, is_code, module_name
from fixenv.model.loading import Problem
from fixenv.model.probes import ProbeResult

_MOST_PATCHED = 2
# auditwheel and delvewheel give such a name to a library that only one wheel carries.
_VENDORED = re.compile(r"-[0-9a-f]{8,}\.")


def edited_code(survey: Survey, distribution: Distribution) -> list[str]:
    changes = survey.changes(distribution)
    return [file.name for file in (*changes.resized, *changes.altered) if is_code(file.name)]


def is_overwritten(survey: Survey, distribution: Distribution) -> bool:
    """Whether more of its Python code has changed than a patch would explain."""
    count = sum(name.endswith(".py") for name in edited_code(survey, distribution))
    return count > _MOST_PATCHED or count * 2 > len(distribution.modules) > 0


def replaced_binaries(survey: Survey, distribution: Distribution) -> list[str]:
    """The paths of its changed native files, unless a pass of `strip` explains them."""
    names = [name for name in edited_code(survey, distribution) if not name.endswith(".py")]
    if names and _only_shrank(survey, distribution):
        others = (one for one in survey.environment.active.values() if one is not distribution)
        if any(_only_shrank(survey, one) for one in others):
            return []
    return [distribution.path_of(name) for name in names]


def _only_shrank(survey: Survey, distribution: Distribution) -> bool:
    size_of = survey.environment.files.size
    shrunk = [
        (size_of(distribution.path_of(file.name)) or 0) < (file.size or 0)
        for file in survey.changes(distribution).resized
        if is_code(file.name) and not file.name.endswith(".py")
    ]
    return bool(shrunk) and all(shrunk)


def splits_a_wheel(distribution: Distribution, problem: Problem) -> bool:
    """Whether files that were built together no longer fit, which no optional plugin explains."""
    if problem.kind == "library":
        return bool(_VENDORED.search(problem.soname))
    return bool(problem.names) and {problem.needed_by, problem.library} <= distribution.paths


def points_at(failure: ProbeResult, distribution: Distribution, paths: Sequence[str]) -> bool:
    """Whether a failure arose in one of a distribution's `paths`, or names one."""
    if set(paths).intersection(failure.frames[-1:]) or any(one in failure.error for one in paths):
        return True
    quoted = re.findall(r"'([\w.]+)'", failure.error)
    return any(set(paths).intersection(distribution.modules.get(name, ())) for name in quoted)


def disowns(survey: Survey, failure: ProbeResult, distribution: Distribution) -> bool:
    """Whether a package that pins this very release says that the code is another's."""
    is_pinned = any(
        need.of.name == failure.probe.subject and need.is_met and "==" in str(need.specifier)
        for need in survey.needs
        if need.installed is distribution
    )
    is_named = distribution.name in failure.error.lower().replace("_", "-")
    return (is_pinned and is_named and distribution.version in failure.error) and (
        is_overwritten(survey, distribution) or bool(replaced_binaries(survey, distribution))
    )


def intruders(survey: Survey, distribution: Distribution) -> Iterator[str]:
    """Files of no distribution that an import takes in place of this one's modules."""
    environment = survey.environment
    order = ("/__init__.py", *environment.interpreter.extension_suffixes, ".py")
    for file in distribution.code:
        if not module_name(file.name):
            continue
        folder, name = os.path.split(file.path)
        for suffix in order:
            path = os.path.normpath(os.path.join(folder, name.partition(".")[0] + suffix))
            if path in distribution.paths:
                break
            if environment.files.exists(path) and not environment.owner_of(path):
                yield path
