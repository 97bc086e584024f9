from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement

from fixenv.catalog.recipes import Library, matches
from fixenv.model.distribution import Distribution
from fixenv.model.findings import Finding, Install, Remedy
from fixenv.model.text import listing
from fixenv.rules.evidence import Evidence, grouped
from fixenv.rules.faults import Fault
from fixenv.rules.library_off_path import by_sonames
from fixenv.rules.remedies import conda_dependencies, conda_providers
from fixenv.rules.rule import Rule
from fixenv.rules.wording import describe_faults


def check(evidence: Evidence) -> Iterator[Finding]:
    absent = [fault for fault in evidence.open_faults if fault.problem.kind == "library"]
    needed = [fault for fault in absent if fault.matters]
    for faults in by_sonames(evidence, needed):
        yield _error(evidence, faults)
    reported = {fault.problem for fault in needed}
    optional = [fault for fault in absent if fault.problem not in reported]
    for user, faults in grouped(optional, lambda one: one.user).items():
        yield _remark(evidence, user, faults)


def _error(evidence: Evidence, faults: Sequence[Fault]) -> Finding:
    responsible, sonames = evidence.responsible_for(faults[0]), _sonames(faults)
    known = {soname: _known(evidence, responsible, soname) for soname in sonames}
    lines = list(describe_faults(evidence, faults))
    for soname in sonames:
        lines += [f"{copy} does not fit" for copy in evidence.survey.copies_on_machine(soname)[:1]]
    return Finding(
        RULE.name,
        "error",
        responsible.name,
        f"{responsible} needs {listing(sonames, 3)}, which this machine does not have",
        tuple(lines),
        remedies=tuple(dict.fromkeys(_remedies(evidence, responsible, known))),
        advice=_advice(evidence, known),
        problems=frozenset(fault.problem for fault in faults),
    )


def _remark(evidence: Evidence, user: Distribution, faults: Sequence[Fault]) -> Finding:
    """Files that nothing depends on, or that wait for a driver."""
    failure = evidence.failure_of(user.name)
    blocking = [one for one in faults if failure and one.problem.is_named_in(failure.output)]
    drivers = [one for one in blocking if evidence.catalog.is_driver(one.problem.soname)]
    if drivers and failure and not failure.probe.is_required:
        # Images are built, and jobs prepared, on machines without a GPU.
        return Finding(
            RULE.name,
            "warning",
            user.name,
            f"{user} cannot be imported on a machine without {drivers[0].problem.soname}",
            describe_faults(evidence, drivers),
            advice=_advice(
                evidence, {one: _known(evidence, user, one) for one in _sonames(drivers)}
            ),
            problems=frozenset(fault.problem for fault in drivers),
        )
    if drivers:
        return _error(evidence, drivers)
    summary = f"{user} has optional parts that need {listing(_sonames(faults), 3)}"
    return Finding(RULE.name, "note", user.name, summary, describe_faults(evidence, faults))


def _sonames(faults: Sequence[Fault]) -> list[str]:
    return list(dict.fromkeys(fault.problem.soname for fault in faults))


def _known(evidence: Evidence, user: Distribution, soname: str) -> Library | None:
    """The recipe for a library. Where CUDA versions share a soname, the one that is in use here."""
    survey = evidence.survey
    required = {need.name for need in survey.unmet_below(user.name)}
    linked = {
        library.cuda
        for name in survey.sonames_needed_by(user)
        for library in evidence.catalog.libraries_named(name)
        if library.is_cuda_runtime
    }
    return min(
        evidence.catalog.libraries_named(soname),
        key=lambda library: (
            not (library.provider and Requirement(library.provider).name in required),
            library.cuda not in linked,
            not (survey.anchor and library.cuda == survey.anchor.cuda_major),
        ),
        default=None,
    )


def _remedies(
    evidence: Evidence, user: Distribution, known: dict[str, Library | None]
) -> Iterator[Remedy]:
    unmet = {need.name: need for need in evidence.survey.unmet_below(user.name)}
    providers = {soname: one.provider for soname, one in known.items() if one and one.provider}
    wheels: list[Remedy] = []
    if providers.keys() == known.keys():
        wheels.append(
            tuple(
                Install(Requirement(text).name, str(Requirement(text).specifier), tuple(sonames))
                for text, sonames in grouped(providers, providers.__getitem__).items()
            )
        )
    elif unmet:
        # With no recipe, the library may be in a dependency that is absent or out of range.
        installs = tuple(Install(need.name, str(need.specifier)) for need in unmet.values())
        wheels += [*((install,) for install in installs), installs]
    from_conda = [
        *conda_dependencies(evidence, user),
        *conda_providers(evidence, [*known.values()]),
    ]
    is_pinned = not user.conda and any(Requirement(one).name in unmet for one in providers.values())
    yield from (*wheels, *from_conda) if is_pinned else (*from_conda, *wheels)


def _advice(evidence: Evidence, known: dict[str, Library | None]) -> str:
    soname, library = next(iter(known.items()))
    for anchor in evidence.catalog.anchor:
        if matches(soname, anchor.libraries):
            return f"Install {anchor.name}: this library is part of it."
    if library and (library.advice or library.provider):
        return library.advice or f"Install {library.provider}, or give its wheel to --find-links."
    return (
        f"Install the system package that has it: `apt-file search {soname}` or "
        f"`dnf provides '*/{soname}'` names it."
    )


RULE = Rule(
    "library-missing",
    check,
    meaning="A library that a package's import needs is nowhere on the machine. An absent library "
    "behind an optional plugin or back end is only a note. A package that waits for the GPU "
    "driver is a warning, unless `--import` names it.",
    symptom="ImportError: libcudnn.so.8: cannot open shared object file",
    repair="Installs the wheel that provides it, at torch's own pin where there is one, and adds "
    "a hook if the loader would not look there. Otherwise it names the system package to install.",
)
