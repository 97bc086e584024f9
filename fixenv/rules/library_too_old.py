from collections.abc import Iterator

from fixenv.model.distribution import Distribution
from fixenv.model.findings import Finding, Install, Remedy
from fixenv.rules.evidence import Evidence, grouped
from fixenv.rules.faults import Fault
from fixenv.rules.providers import name_libraries, recipes_for, wheel_providers
from fixenv.rules.remedies import another_release, conda_dependencies, conda_providers
from fixenv.rules.rule import FAINT, LIKELY, NO_SYMBOL, NO_VERSION, SURE, Rule, Sign
from fixenv.rules.wording import describe_faults


def check(evidence: Evidence) -> Iterator[Finding]:
    too_old = [fault for fault in evidence.faults if _is_from_outside(evidence, fault)]
    for library, faults in grouped(too_old, lambda one: one.problem.library).items():
        needers = list(evidence.by_distribution(faults))
        supplier, soname = evidence.environment.owner_of(library), faults[0].problem.soname
        remedies = list(_newer_library(evidence, faults[0], supplier))
        remedies.append(tuple(Install(needer.name) for needer in needers))
        place = "environment" if supplier else "machine"
        known = recipes_for(evidence, needers[0], [soname])
        newer, recipe = supplier.name if supplier else soname, known[soname]
        advice = f"Install a newer {newer}, or build {needers[0].name} from source here."
        wanted = f"a newer {soname}"
        if recipe and recipe.part_of:
            wanted, advice = f"another version of {name_libraries(known)}", recipe.advice or advice
        yield Finding(
            RULE.name,
            "error",
            needers[0].name,
            f"{needers[0]} needs {wanted} than this {place} has",
            describe_faults(evidence, faults),
            remedies=tuple(dict.fromkeys(remedies)),
            advice=advice,
            affected=tuple(needer.name for needer in needers[1:]),
            problems=frozenset(fault.problem for fault in faults),
        )


def _newer_library(
    evidence: Evidence, fault: Fault, supplier: Distribution | None
) -> Iterator[Remedy]:
    if supplier is None:
        known = recipes_for(evidence, fault.user, [fault.problem.soname])
        yield from conda_providers(evidence, [*known.values()])
        yield from filter(None, [wheel_providers(evidence, known)])
    elif evidence.environment.is_own(supplier) or not supplier.is_carrier:
        yield from conda_dependencies(evidence, fault.user, only=supplier.name)
        yield another_release(supplier, f">{supplier.version}")


def _is_from_outside(evidence: Evidence, fault: Fault) -> bool:
    problem, owner_of = fault.problem, evidence.environment.owner_of
    return bool(problem.names and problem.library) and (
        owner_of(problem.library) is not owner_of(problem.needed_by)
    )


RULE = Rule(
    "library-too-old",
    check,
    meaning="A library is found, but lacks a version such as `GLIBCXX_3.4.30` or `GLIBC_2.32`, or "
    "a symbol, and no better copy is on the machine.",
    symptom="ImportError: libstdc++.so.6: version `GLIBCXX_3.4.30' not found",
    repair="Installs a newer release of the library if a package supplies it, or else the nearest "
    "build that gets by with the one here. The system's own libraries are never touched.",
    signs=(
        Sign(
            SURE, (*NO_VERSION, r"undefined symbol: (?P<symbol>_Z(?:T[VIST])?N?K?St\w+|__cxa_\w+)")
        ),
        Sign(LIKELY, (r"undefined symbol: \w+, version ",)),
        Sign(FAINT, NO_SYMBOL),
    ),
)
