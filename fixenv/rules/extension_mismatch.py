from collections.abc import Iterator, Sequence

from fixenv.catalog.recipes import matches
from fixenv.model.distribution import Distribution
from fixenv.model.findings import Finding
from fixenv.rules.evidence import Evidence
from fixenv.rules.faults import Fault
from fixenv.rules.rebuilding import is_extension, needs_another_build, symptoms_of
from fixenv.rules.rule import Rule
from fixenv.rules.wording import describe_failure, describe_faults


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


def _host(evidence: Evidence, fault: Fault) -> Distribution | None:
    """The other distribution whose library a file was built against, if that is the trouble."""
    problem, anchor = fault.problem, evidence.survey.anchor
    owner = evidence.environment.owner_of(problem.needed_by)
    if owner is None or owner.is_library_only or evidence.catalog.is_anchor(owner.name):
        return None
    if problem.kind == "library":
        if anchor and matches(problem.soname, anchor.recipe.libraries):
            return anchor.distribution
        return _owner_of_successor(evidence, owner, problem.soname)
    supplier = evidence.environment.owner_of(problem.library) if problem.names else None
    if supplier is None or supplier is owner:
        return None
    # A package of libraries that is out of range is the one to move.
    is_stray = supplier.is_library_only and any(
        need.name == supplier.name for need in evidence.survey.unmet_below(owner.name)
    )
    return None if is_stray else supplier


def _owner_of_successor(
    evidence: Evidence, owner: Distribution, soname: str
) -> Distribution | None:
    """A dependency that has libfoo.so.2 where libfoo.so.1 is wanted."""
    stem = soname.partition(".so")[0] + ".so"
    if evidence.survey.copies_on_machine(soname):
        return None
    for name in evidence.survey.dependencies.get(owner.name, ()):
        other = evidence.environment.active.get(name)
        if other and not other.is_library_only:
            names = (file.name.rpartition("/")[2] for file in other.natives)
            if any(one.startswith(stem) for one in names):
                return other
    return None


def _abi_difference(evidence: Evidence, faults: Sequence[Fault]) -> str:
    """libstdc++ has two string types, and each leaves its mark on the names that use it."""
    loader = evidence.survey.loader
    for problem in (fault.problem for fault in faults if fault.problem.kind == "symbols"):
        has_new = loader.mentions(problem.library, b"St7__cxx11")
        wants_new = any("St7__cxx11" in name for name in problem.names)
        wants_old = any(name.endswith("Ss") or "KSs" in name for name in problem.names)
        if (wants_new and not has_new) or (wants_old and has_new):
            return f"it has _GLIBCXX_USE_CXX11_ABI={wants_new:d}, and the library has {has_new:d}"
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
    "error even when the import succeeds, since many packages only warn and fail later.",
    symptom="OSError: _scatter_cpu.so: undefined symbol: _ZNK2at6Tensor6deviceEv",
    repair="Installs the nearest build whose symbols all resolve, from the recipe's wheel page or "
    "your index. torch stays as it is, unless nothing fits and you allow `replace-torch`.",
)
