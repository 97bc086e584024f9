"""What the rules about extensions share: the finding that asks for another build."""

import re
from collections.abc import Iterator, Sequence

from fixenv.environment.anchor import AnchorBuild
from fixenv.environment.requirements import installed_match, reachable
from fixenv.model.distribution import Distribution
from fixenv.model.findings import Compile, Finding, Install, Reinstall, Remedy, Remove, Severity
from fixenv.model.hardware import numbers_in
from fixenv.rules.evidence import Evidence
from fixenv.rules.remedies import conda_dependencies
from fixenv.rules.wording import describe_failure


def needs_another_build(
    evidence: Evidence,
    rule: str,
    distribution: Distribution,
    summary: str,
    lines: Sequence[str],
    *,
    host: str = "",
    severity: Severity = "error",
) -> Finding:
    """`host` is what it must fit: by default the anchor."""
    anchor = evidence.survey.anchor
    host = host or (anchor.name if anchor else "")
    remedies: list[Remedy] = [(Install(distribution.name),)]
    declared = [
        need
        for need in evidence.survey.needs
        if need.of is distribution and need.name == host and not need.is_met
    ]
    installed = evidence.environment.find(host)
    displaced = [one for one in evidence.environment.own_copies(host) if one.is_displaced]
    if distribution.conda and displaced and installed not in displaced:
        remedies.append((Reinstall(displaced[0]),))
        lines = [*lines, f"pip has put {installed} over conda's {displaced[0].conda}"]
    elif distribution.conda and installed and installed.conda:
        remedies += conda_dependencies(evidence, distribution, only=installed.conda.name)
    else:
        remedies += [(Install(need.name, str(need.specifier)),) for need in declared[:1]]
    if anchor and host == anchor.name:
        remedies += _last_resorts(evidence, distribution, anchor, is_pinned=bool(declared))
    fit = installed or "this environment"
    advice = f"Give --find-links a wheel of {distribution.name} that was built for {fit}."
    if distribution.conda and installed and installed.conda:
        advice = f"Add a channel that has {distribution.conda.name} for {fit}."
    return Finding(
        rule,
        severity,
        distribution.name,
        summary,
        (*lines, *(f"it requires {need}" for need in declared[:1])),
        remedies=tuple(remedies),
        advice=advice,
        culprits=frozenset([distribution.name]),
    )


def _last_resorts(
    evidence: Evidence, extension: Distribution, anchor: AnchorBuild, *, is_pinned: bool
) -> Iterator[Remedy]:
    """For when no wheel fits the installed anchor. Each takes a permission."""
    catalog, recipe = evidence.catalog, evidence.catalog.recipe(extension.name)
    has_pages = any(one.name == recipe.source and one.kind == "page" for one in catalog.source)
    # Without a page or a table to go by, only downloading each release would tell.
    if not (is_pinned or anchor.distribution.conda) and (has_pages or recipe.pairs):
        ceiling = [f"<={max(recipe.pairs, key=numbers_in)}"] if recipe.pairs else []
        release = anchor.distribution.release
        other = [f"!={release.public}"] if release else []
        yield (Install(anchor.name, ",".join((*other, *ceiling))),)
    yield (Compile(extension.name),)
    # What requires it must go too, and may only if that is just as needless.
    leaving = reachable([extension.name], evidence.survey.dependents)
    if all(_is_needless(evidence, name) for name in leaving):
        yield tuple(Remove(name, loses_capability=True) for name in reversed(leaving))


def _is_needless(evidence: Evidence, name: str) -> bool:
    parents = evidence.catalog.recipe(name).optional_for
    return any(installed_match(evidence.environment, parent) for parent in parents)


def symptoms_of(evidence: Evidence, rule: str) -> dict[Distribution, tuple[str, str]]:
    """Extensions whose failure a recipe puts down to `rule`: what it means, and what was seen."""
    found: dict[Distribution, tuple[str, str]] = {}
    troubled = {fault.user.name for fault in evidence.faults}
    for failure in evidence.failures:
        # Such messages are often only the echo of a file that did not load.
        if troubled & evidence.touched_by(failure):
            continue
        owners = filter(None, map(evidence.environment.owner_of, reversed(failure.frames)))
        extension = next((one for one in owners if is_extension(evidence, one)), None)
        for symptom in evidence.catalog.symptom:
            if extension and symptom.rule == rule and re.search(symptom.error, failure.error):
                found.setdefault(extension, (symptom.meaning, describe_failure(failure)))
    return found


def is_extension(evidence: Evidence, distribution: Distribution) -> bool:
    """Whether it is compiled against the anchor."""
    return not evidence.catalog.is_anchor(distribution.name) and bool(
        evidence.catalog.recipe(distribution.name).must_load
        or evidence.survey.linkage.extends_anchor(distribution)
    )
