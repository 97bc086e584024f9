"""The packages that matter in a bug report, and what each really is."""

from dataclasses import dataclass

from fixenv.environment.survey import Survey
from fixenv.model.distribution import Distribution
from fixenv.rules.judging import Diagnosis

_ORIGINS = {"archive": "a file", "source": "source", "editable": "an editable folder"}


@dataclass(frozen=True)
class Entry:
    name: str
    version: str
    build: str
    installer: str


def inventory(diagnosis: Diagnosis, *, with_all: bool) -> list[Entry]:
    """The anchor first. Then what has a recipe, is built on or for the anchor, or is at fault."""
    survey = diagnosis.survey
    environment, anchor = survey.environment, survey.anchor
    findings = [one for one in diagnosis.findings if one.severity != "note"]
    named = {name for one in findings for name in (one.distribution, *one.broken, *one.missing)}
    named.update(result.probe.subject for result in diagnosis.results)

    def matters(one: Distribution) -> bool:
        return (
            one.name in named
            or bool(survey.catalog.recipe(one.name).names)
            or (one.is_library_only and not one.is_carrier)
            or survey.linkage.extends_anchor(one)
            or survey.is_gpu_build(one)
        )

    chosen = [
        one
        for one in (*environment.distributions, *environment.carriers)
        if with_all or matters(one)
    ]
    chosen.sort(key=lambda one: (not (anchor and one.name == anchor.name), one.name))
    return [
        Entry(one.name, one.version, _build(survey, one), _installer(survey, one)) for one in chosen
    ]


def _build(survey: Survey, distribution: Distribution) -> str:
    """From the files, since a version's label is often absent or wrong."""
    anchor, facts = survey.anchor, []
    if anchor and distribution is anchor.distribution:
        facts.append(
            anchor.backend + (f" for {survey.gpu_code}" if anchor.cuda and survey.gpu_code else "")
        )
    elif distribution.natives and not distribution.is_library_only:
        needed = survey.sonames_needed_by(distribution)
        libraries = (one for name in needed for one in survey.catalog.libraries_named(name))
        majors = sorted({one.cuda for one in libraries if one.is_cuda_runtime})
        is_extension = survey.linkage.extends_anchor(distribution)
        if majors:
            facts.append("CUDA " + " and ".join(map(str, majors)))
        elif survey.is_gpu_build(distribution):
            facts.append("GPU")
        elif is_extension:
            facts.append("CPU")
        facts += [f"links to {anchor.name}"] if anchor and is_extension else []
    facts += [distribution.conda.build] if distribution.conda else distribution.tags[:1]
    return ", ".join(facts)


def _installer(survey: Survey, distribution: Distribution) -> str:
    if distribution.conda:
        channel = distribution.conda.channel.rpartition("/")[2]
        # A private channel may end in its token.
        is_shown = channel and "/t/" not in distribution.conda.channel
        facts = [f"conda, from {channel}" if is_shown else "conda"]
    else:
        facts = [distribution.installer or "unknown"]
        facts += (
            [f"from {_ORIGINS[distribution.origin]}"] if distribution.origin in _ORIGINS else []
        )
    if distribution.is_displaced:
        facts.append("since replaced")
    elif not survey.environment.is_own(distribution):
        facts.append(f"in {distribution.location}")
    return ", ".join(facts)
