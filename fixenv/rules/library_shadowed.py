import os
from collections.abc import Iterator, Sequence

from fixenv.catalog.recipes import matches
from fixenv.environment.requirements import reachable
from fixenv.environment.toolkits import InstalledToolkit
from fixenv.model.files import is_inside, library_name
from fixenv.model.findings import AddPreload, Finding
from fixenv.model.loading import Problem
from fixenv.model.probes import ProbeResult
from fixenv.rules.evidence import Evidence, grouped
from fixenv.rules.faults import Fault
from fixenv.rules.preloading import preload_for, working_copy
from fixenv.rules.rule import LIKELY, NO_SYMBOL, POSSIBLE, SURE, Rule, Sign
from fixenv.rules.wording import describe_failure, describe_faults


def check(evidence: Evidence) -> Iterator[Finding]:
    # An extension that does not fit the anchor needs another build, not another torch's libraries.
    misfits = {one.user for one in evidence.faults if _is_anchors_own(evidence, one.problem)}
    found = [
        one
        for one in evidence.faults
        if one.problem.library not in ("", one.problem.needed_by) and one.user not in misfits
    ]
    seen: set[str] = set()
    for faults in grouped(found, lambda one: one.problem.library).values():
        libraries = working_copy(evidence, faults)
        if libraries or _is_callers_doing(evidence, faults):
            seen.update(fault.user.name for fault in faults)
            yield _finding(evidence, faults, libraries, describe_faults(evidence, faults))
    for failure in evidence.failures:
        if failure.probe.subject not in seen and not evidence.faults:
            yield from _behaves_differently(evidence, failure)
    if not (evidence.faults or evidence.failures):
        yield from _needless_toolkits(evidence)


def _needless_toolkits(evidence: Evidence) -> Iterator[Finding]:
    """A toolkit that is set up over its wheels. The clash often waits for the first GPU call."""
    survey, active = evidence.survey, evidence.environment.active
    folders = survey.loader.folders_named_by(evidence.environment.variables["caller"])
    for toolkit in survey.superseded_toolkits:
        names = reachable(toolkit.recipe.wheels, survey.dependencies)
        wheels = [active[name] for name in names if name in active]
        own = {library_name(file.name): one for one in wheels for file in one.natives}
        rivals = [
            os.path.join(folder, name)
            for folder in map(os.path.realpath, folders)
            if toolkit.holds(folder)
            for name in evidence.environment.files.names_in(folder)
            if library_name(name) in own
        ]
        hooked = {library_name(p) for one in evidence.environment.preloads for p in one.libraries}
        for rival in [one for one in rivals if library_name(one) not in hooked][:1]:
            wheel = own[library_name(rival)]
            yield Finding(
                RULE.name,
                "warning",
                wheel.name,
                f"{toolkit.recipe.name} is set up in this terminal, and can shadow {wheel}",
                (f"{survey.loader.library_path_variable} leads to {rival}",),
                advice=_without_toolkit(toolkit),
            )


def _without_toolkit(toolkit: InstalledToolkit) -> str:
    script = os.path.basename(toolkit.script) or toolkit.recipe.script
    return f"This environment takes its runtime from pip. Stop calling {script} for it."


def _is_anchors_own(evidence: Evidence, problem: Problem) -> bool:
    anchor, owner = evidence.survey.anchor, evidence.environment.owner_of(problem.library)
    if not (anchor and owner and matches(problem.soname, anchor.recipe.libraries)):
        return False
    return owner is anchor.distribution or (owner.is_carrier and bool(anchor.distribution.conda))


def _finding(
    evidence: Evidence, faults: Sequence[Fault], libraries: Sequence[str], lines: Sequence[str]
) -> Finding:
    responsible, problem = evidence.responsible_for(faults[0]), faults[0].problem
    variable = _variable_naming(evidence, problem.library)
    entry = problem.library if variable == "LD_PRELOAD" else os.path.dirname(problem.library)
    lines = [*lines, *([f"{variable} puts that copy first"] if variable else [])]
    lines += [f"{evidence.environment.shown(one)} would work" for one in libraries[-1:]]
    preload = preload_for(evidence, faults, libraries)
    advice = f"Take {entry} out of {variable}." if variable else "Load the right copy first."
    for toolkit in evidence.survey.superseded_toolkits:
        if toolkit.holds(problem.library):
            advice = _without_toolkit(toolkit)
            lines += [f"that is the doing of {toolkit.script}, which these wheels do not need"]
    return Finding(
        RULE.name,
        "error",
        responsible.name,
        f"{responsible} gets the wrong {problem.soname}",
        tuple(lines),
        remedies=((AddPreload(preload),),) if libraries else (),
        advice=advice,
        problems=frozenset(fault.problem for fault in faults),
    )


def _is_callers_doing(evidence: Evidence, faults: Sequence[Fault]) -> bool:
    """Whether the files load well without the caller's variables."""
    roots = {fault.root for fault in faults}
    bare = [
        one
        for one in evidence.survey.linkage.loads
        if one.launch == "bare" and one.file.path in roots
    ]
    return bool(bare) and not any(one.load.problems for one in bare)


def _variable_naming(evidence: Evidence, library: str) -> str:
    variables, loader = evidence.environment.variables["caller"], evidence.survey.loader
    if os.path.basename(library) in variables.get("LD_PRELOAD", ""):
        return "LD_PRELOAD"
    folders = map(os.path.realpath, loader.folders_named_by(variables))
    return loader.library_path_variable if any(is_inside(library, f) for f in folders) else ""


def _behaves_differently(evidence: Evidence, failure: ProbeResult) -> Iterator[Finding]:
    """A copy with all the right symbols that still breaks the import, for the caller only."""
    user = evidence.environment.active.get(failure.probe.subject)
    passes = (one for one in evidence.results if one.probe.launch == "bare" and not one.failed)
    bare = next((one for one in passes if one.probe.subject == failure.probe.subject), None)
    if not (user and bare):
        return
    loads = [one for one in evidence.survey.linkage.loads if one.distribution is user]
    modelled = (path for one in loads if one.launch == "bare" for path in one.load.files)
    right = {library_name(path): path for path in (*sorted(bare.loaded), *modelled)}
    # What a runtime loads by name shows in no header, but the probes saw it.
    found = [(one.file.path, path) for one in loads for path in reversed(one.load.files)]
    found += [(user.metadata_path, path) for path in sorted(failure.loaded)]
    real = os.path.realpath
    faults = [
        Fault(Problem("corrupt", root, name, path), user, root, frozenset(["caller"]), True)
        for root, path in found
        if real(right.get(name := library_name(path), path)) != real(path)
    ]
    if faults:
        libraries = [right[fault.problem.soname] for fault in faults]
        lines = (describe_failure(failure), f"it loads {faults[0].problem.library}")
        yield _finding(evidence, faults, libraries, lines)


RULE = Rule(
    "library-shadowed",
    check,
    meaning="The right library is on the machine, but the loader finds another copy first, most "
    "often a system CUDA on `LD_LIBRARY_PATH`. oneAPI's `setvars` over a runtime from pip is a "
    "warning even while the import works.",
    symptom="ImportError: libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1",
    repair="Writes a hook that loads the right copy before the package is imported. A copy forced "
    "by `LD_PRELOAD` is loaded before any hook can run, so that gets advice.",
    signs=(
        Sign(SURE, (r"undefined symbol: (?P<symbol>\w+), version ",)),
        Sign(
            LIKELY,
            (
                r"version [`']?(?!GLIBC_)[A-Za-z][\w.]+'? not found",
                r"with link time reference",
                r"\[WinError 182\]",
            ),
        ),
        Sign(POSSIBLE, NO_SYMBOL),
    ),
)
