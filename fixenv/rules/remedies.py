"""Remedies that several rules offer, each through the installer that owns the package."""

from collections.abc import Iterator, Sequence

from fixenv.catalog.recipes import Library
from fixenv.environment.conda_specs import spec_name, unmet_depends
from fixenv.model.distribution import Distribution
from fixenv.model.findings import Install, Remedy, Solve
from fixenv.rules.evidence import Evidence


def another_release(distribution: Distribution, specifier: str) -> Remedy:
    if distribution.is_carrier:
        return (Solve((f"{distribution.name} {specifier}",)),)
    return (Install(distribution.name, specifier),)


def conda_dependencies(evidence: Evidence, user: Distribution, only: str = "") -> Iterator[Remedy]:
    """Give a conda package what its record asks for and lacks: all of it, or `only` one package."""
    state = evidence.environment.conda
    if state and user.conda:
        unmet = dict.fromkeys(unmet_depends(state, user.conda))
        if specs := tuple(spec for spec in unmet if only in ("", spec_name(spec))):
            yield (Solve(specs),)


def conda_providers(evidence: Evidence, libraries: Sequence[Library | None]) -> Iterator[Remedy]:
    """conda's packages for some libraries: at the anchor's CUDA version, or else at its major."""
    known = [library for library in libraries if library and library.conda]
    if evidence.environment.conda is None or len(known) < len(libraries):
        return
    anchor, major = evidence.survey.anchor, max(library.cuda for library in known)
    exact = [anchor.cuda] if anchor and anchor.cuda_major == major > 0 else []
    for version in (*exact, str(major)):
        specs = (spec.replace("{cuda}", f"{version}.*") for one in known for spec in one.conda)
        yield (Solve(tuple(dict.fromkeys(specs))),)
