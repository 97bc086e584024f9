import re
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fixenv.environment.requirements import Need
from fixenv.model.findings import Finding, Install
from fixenv.model.loading import Problem
from fixenv.model.probes import ProbeResult
from fixenv.model.text import listing
from fixenv.rules.evidence import Evidence, grouped
from fixenv.rules.remedies import conda_dependencies
from fixenv.rules.rule import (
    LIKELY,
    NO_ATTRIBUTE,
    NO_MODULE,
    NO_NAME,
    NO_SUBMODULE,
    POSSIBLE,
    SURE,
    Rule,
    Sign,
)
from fixenv.rules.wording import describe_failure, describe_faults


def check(evidence: Evidence) -> Iterator[Finding]:
    unmet = [
        need
        for need in evidence.survey.needs
        if not need.is_met and not {need.name, need.of.name} & evidence.culprits
    ]
    errors: dict[str, Finding] = {}
    for needs, lines, problems in (
        *_load_failures(evidence, unmet),
        *_import_failures(evidence, unmet),
    ):
        errors.setdefault(needs[0].name, _error(evidence, needs, lines, problems))
    yield from errors.values()
    explained = {name for finding in errors.values() for name in finding.broken | finding.missing}
    yield from _undeclared(evidence, explained)
    for distribution, needs in grouped(unmet, lambda need: need.of).items():
        if harmless := [need for need in needs if need.name not in errors]:
            summary = f"{distribution} has requirements that are not met"
            yield Finding(
                RULE.name, "note", distribution.name, summary, tuple(map(_state, harmless))
            )


_Cause = tuple[Sequence[Need], Sequence[str], frozenset[Problem]]


def _undeclared(evidence: Evidence, explained: set[str]) -> Iterator[Finding]:
    """Modules that packages take for granted, as many still do with setuptools."""
    failures = [one for one in evidence.failures if not evidence.touched_by(one) & explained]
    for known in evidence.catalog.undeclared:
        provider = Requirement(known.provider)
        missed = (one for one in failures if one.missing_module in known.modules)
        for failure in [one for one in missed if one.probe.subject in evidence.environment.active][
            :1
        ]:
            name = evidence.failed_in(failure)
            yield Finding(
                RULE.name,
                "error",
                name,
                f"{evidence.environment.active.get(name, name)} imports {failure.missing_module} "
                "without declaring it",
                (describe_failure(failure),),
                remedies=((Install(provider.name, str(provider.specifier)),),),
                advice=f"Install {provider}.",
                missing=frozenset([provider.name, canonicalize_name(failure.missing_module)]),
            )


def _load_failures(evidence: Evidence, unmet: Sequence[Need]) -> Iterator[_Cause]:
    """Symbols that are absent from the library of a package that is out of range."""
    short = [fault for fault in evidence.faults if fault.problem.names and fault.problem.library]
    for supplier, faults in grouped(
        short, lambda one: evidence.environment.owner_of(one.problem.library)
    ).items():
        if needs := [need for need in unmet if supplier and need.installed is supplier]:
            yield (
                needs[:1],
                describe_faults(evidence, faults),
                frozenset(one.problem for one in faults),
            )


def _import_failures(evidence: Evidence, unmet: Sequence[Need]) -> Iterator[_Cause]:
    troubled = {fault.user.name for fault in evidence.faults}
    for failure in evidence.failures:
        touched = evidence.touched_by(failure)
        needs = [need for need in unmet if need.of.name in touched]
        if not touched & troubled and (causes := _causes_of(evidence, failure, needs)):
            yield causes, [describe_failure(failure)], frozenset()
    for lazy in (failure for result in evidence.results for failure in result.lazy_failures):
        # Lazy names also fail for want of optional extras, so the error must name the requirement.
        own = [
            need for need in unmet if need.of.name == lazy.probe.subject and _is_named(need, lazy)
        ]
        if own:
            yield own[:1], [f"it imports, but using it fails: {lazy.error}"], frozenset()
    probed = {result.probe.subject for result in evidence.results}
    for need in unmet:
        if need.installed is None and need.of.name not in probed:
            module = need.name.replace("-", "_")
            if module in evidence.survey.reach(need.of).required and not _exists(evidence, module):
                yield [need], [f"importing it imports {module}"], frozenset()


def _causes_of(evidence: Evidence, failure: ProbeResult, needs: Sequence[Need]) -> list[Need]:
    """The unmet requirements that a failure points to."""
    missing = failure.missing_module.partition(".")[0]
    absent = [need for need in needs if need.installed is None]
    named = [need for need in needs if _is_named(need, failure)]
    if missing and not _exists(evidence, missing):
        namesakes = [need for need in absent if need.name == canonicalize_name(missing)]
        inner = [need for need in absent if need.of.name == evidence.failed_in(failure)]
        # A module need not be named after its distribution, as yaml and PyYAML show.
        return namesakes[:1] or [need for need in named if need in absent] or inner or absent
    touched = evidence.touched_by(failure)
    return (named or [need for need in needs if need.name in touched])[:1]


def _is_named(need: Need, failure: ProbeResult) -> bool:
    names = {need.name, *(need.installed.top_level if need.installed else ())}
    pattern = "|".join(re.escape(name).replace(r"\-", "[-_.]") for name in names)
    return re.search(rf"(?i)(?<![\w/])({pattern})\b", failure.error) is not None


def _exists(evidence: Evidence, module: str) -> bool:
    return any(module in one.top_level for one in evidence.environment.active.values())


def _error(
    evidence: Evidence, needs: Sequence[Need], lines: Sequence[str], problems: frozenset[Problem]
) -> Finding:
    first = needs[0]
    installs = {need.name: Install(need.name, str(need.specifier)) for need in needs}
    remedies = [] if first.installed else list(conda_dependencies(evidence, first.of))
    remedies.append(tuple(installs.values()))
    if first.installed:
        remedies.append((Install(first.of.name),))
    return Finding(
        RULE.name,
        "error",
        first.of.name,
        f"{first.of} {_state(first)}"
        if len(needs) == 1
        else f"{first.of} lacks {listing(map(str, needs))}",
        tuple(lines),
        remedies=tuple(remedies),
        advice=f"Install {listing(map(str, needs))}.",
        problems=problems,
        missing=frozenset(need.name for need in needs),
    )


def _state(need: Need) -> str:
    found = (
        f"but {need.installed.version} is installed" if need.installed else "which is not installed"
    )
    return f"requires {need}, {found}"


RULE = Rule(
    "requirement-unmet",
    check,
    meaning="A declared dependency, or one of an extra that another package asks for, is absent or "
    "out of range. Many working environments are like that, so it is an error only where it "
    "explains a failure, and otherwise a note.",
    symptom="ModuleNotFoundError: No module named 'sympy'",
    repair="Installs the nearest release in range. If that would break another requirement, it "
    "moves the package that asks for it instead.",
    signs=(
        Sign(
            SURE,
            (
                r"DistributionNotFound: ",
                r"VersionConflict: ",
                r"Please (?:install|upgrade to) [\w-]+ ?[<>=]=? ?\d",
                r"No package metadata was found for ",
                r"is required for a normal functioning of this module",
            ),
        ),
        # pip says these of many environments that work.
        Sign(
            POSSIBLE,
            (
                r" requires \S+.*, but you(?: have|'ll have) .*incompatible",
                r" requires \S+.*, which is not installed",
                r" has requirement \S+.*, but you",
            ),
        ),
        Sign(
            LIKELY,
            (
                *NO_MODULE,
                r"ImportError: .*\b(?:requires|needs) "
                r".*(?:>=|version|installed|or (?:newer|higher|later))",
            ),
        ),
        Sign(LIKELY, NO_NAME + NO_SUBMODULE, in_package=True),
        Sign(POSSIBLE, NO_ATTRIBUTE, in_package=True),
    ),
)
