import os
from collections.abc import Iterator

from fixenv.model.findings import Finding, Install, Remedy
from fixenv.rules.evidence import Evidence, grouped
from fixenv.rules.faults import Fault
from fixenv.rules.rule import Rule
from fixenv.rules.wording import describe_faults


def check(evidence: Evidence) -> Iterator[Finding]:
    too_old = [fault for fault in evidence.faults if _is_from_outside(evidence, fault)]
    for library, faults in grouped(too_old, lambda one: one.problem.library).items():
        needers = list(evidence.by_distribution(faults))
        supplier, soname = evidence.environment.owner_of(library), os.path.basename(library)
        remedies: list[Remedy] = [(Install(supplier.name),)] if supplier else []
        remedies.append(tuple(Install(needer.name) for needer in needers))
        place = "environment" if supplier else "machine"
        newer = supplier.name if supplier else soname
        yield Finding(
            RULE.name,
            "error",
            needers[0].name,
            f"{needers[0]} needs a newer {soname} than this {place} has",
            describe_faults(evidence, faults),
            remedies=tuple(remedies),
            advice=f"Install a newer {newer}, or build {needers[0].name} from source here.",
            affected=tuple(needer.name for needer in needers[1:]),
            problems=frozenset(fault.problem for fault in faults),
        )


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
)
