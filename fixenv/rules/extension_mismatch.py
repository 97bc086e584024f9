import itertools
from collections.abc import Iterator, Sequence

from fixenv.catalog.recipes import matches
from fixenv.model.distribution import Distribution
from fixenv.model.findings import Finding
from fixenv.rules.evidence import Evidence
from fixenv.rules.faults import Fault
from fixenv.rules.rebuilding import is_extension, needs_another_build, symptoms_of
from fixenv.rules.rule import DLL_FAILED, LIKELY, NO_SYMBOL, POSSIBLE, Rule, Sign
from fixenv.rules.stale_builds import stale_builds
from fixenv.rules.wording import describe_failure, describe_faults

# How std::string is mangled with the old ABI, and with the new.
_STRINGS = ("Ss", "NSt7__cxx1112basic_string")


def check(evidence: Evidence) -> Iterator[Finding]:
    mismatched = evidence.by_distribution(one for one in evidence.faults if _host(evidence, one))
    for distribution, faults in mismatched.items():
        host = _host(evidence, faults[0])
        assert host is not None
        abi = _abi_difference(evidence, faults)
        summary = (
            f"{distribution} was built for another {f'C++ ABI than {host}' if abi else host.name}"
        )
        lines = (*describe_faults(evidence, faults), *filter(None, [abi]))
        yield needs_another_build(evidence, RULE.name, distribution, summary, lines, host=host.name)
    for distribution, (meaning, seen) in {
        **_out_of_step(evidence),
        **symptoms_of(evidence, RULE.name),
    }.items():
        if distribution not in mismatched:
            yield needs_another_build(
                evidence, RULE.name, distribution, f"{distribution} {meaning}", [seen]
            )
    yield from stale_builds(evidence, RULE.name)


def _host(evidence: Evidence, fault: Fault) -> Distribution | None:
    """The other distribution whose library a file was built against, if that is the trouble."""
    problem, anchor = fault.problem, evidence.survey.anchor
    owner = evidence.environment.owner_of(problem.needed_by)
    if owner is None or owner.is_library_only or evidence.catalog.is_anchor(owner.name):
        return None
    if anchor and matches(problem.soname, anchor.recipe.libraries):
        # If the anchor itself cannot find the library, the extension is not to blame.
        users = {one.user for one in evidence.faults if one.problem.soname == problem.soname}
        return None if problem.detail or anchor.distribution in users else anchor.distribution
    if problem.kind == "library":
        return evidence.survey.ships_other_version(owner, problem.soname)
    supplier = evidence.environment.owner_of(problem.library) if problem.names else None
    if supplier is None or supplier is owner or (supplier.is_carrier and problem.kind == "version"):
        return None
    # A package of libraries that is out of range is the one to move.
    is_stray = supplier.is_library_only and any(
        need.name == supplier.name for need in evidence.survey.unmet_below(owner.name)
    )
    return None if is_stray else supplier


def _abi_difference(evidence: Evidence, faults: Sequence[Fault]) -> str:
    """libstdc++ has two string types. Does the library have the same function for the other?"""
    for problem in (fault.problem for fault in faults if fault.problem.kind == "symbols"):
        for name, (wanted, other) in itertools.product(problem.names, (_STRINGS, _STRINGS[::-1])):
            start, found, _ = name.partition(wanted)
            if found and evidence.survey.loader.mentions(problem.library, (start + other).encode()):
                abi = _STRINGS.index(wanted)
                return f"it has _GLIBCXX_USE_CXX11_ABI={abi}, and the library has {1 - abi}"
    return ""


def _out_of_step(evidence: Evidence) -> dict[Distribution, tuple[str, str]]:
    """Extensions that fail though every symbol resolves, and that ask for another anchor."""
    anchor, found = evidence.survey.anchor, {}
    for failure in evidence.failures:
        extension = evidence.environment.active.get(failure.probe.subject)
        if not (anchor and extension and is_extension(evidence, extension)):
            continue
        asks_for_other = any(
            need.of is extension and need.name == anchor.name and not need.is_met
            for need in evidence.survey.needs
        )
        has_other_cause = (
            not evidence.has_passed(anchor.name)
            or any(fault.user is extension for fault in evidence.faults)
            or evidence.failed_in(failure) not in (extension.name, anchor.name)
            or failure.missing_module.partition(".")[0] not in ("", *anchor.distribution.top_level)
        )
        if asks_for_other and not has_other_cause:
            found[extension] = (f"was built for another {anchor.name}", describe_failure(failure))
    return found


RULE = Rule(
    "extension-mismatch",
    check,
    meaning="A compiled package needs symbols or libraries that another installed package does "
    "not have, because it was built for another version of it or for another C++ ABI. This is an "
    "error even when the import succeeds, since many packages only warn and fail later. A stale "
    "build in torch's extension cache is a warning.",
    symptom="OSError: _scatter_cpu.so: undefined symbol: _ZNK2at6Tensor6deviceEv",
    repair="Installs the nearest build whose symbols all resolve, from the recipe's wheel page or "
    "your index. If none fits, `--allow` permits, best first: the nearest torch that every "
    "extension has a wheel for, a build from source, or removal where the parent package does "
    "without it.",
    signs=(
        Sign(LIKELY, NO_SYMBOL),
        Sign(POSSIBLE, DLL_FAILED),
    ),
)
