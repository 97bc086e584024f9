import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fixenv.environment.survey import Survey
from fixenv.model.files import library_name
from fixenv.model.findings import AddPreload, Finding, RemovePreload
from fixenv.model.hooks import Preload
from fixenv.rules.evidence import Evidence, grouped
from fixenv.rules.faults import Fault
from fixenv.rules.preloading import cures, preload_for, working_copy
from fixenv.rules.providers import name_libraries, providing, recipes_for
from fixenv.rules.rule import DLL_FAILED, NO_LIBRARY, POSSIBLE, Rule, Sign
from fixenv.rules.wording import describe_faults, shortened


def check(evidence: Evidence) -> Iterator[Finding]:
    absent = [fault for fault in evidence.faults if fault.problem.kind == "library"]
    located = {
        soname: libraries
        for soname, faults in grouped(absent, lambda one: one.problem.soname).items()
        if (libraries := working_copy(evidence, faults))
    }
    for faults in by_sonames(evidence, [one for one in absent if one.problem.soname in located]):
        copies = [located[name] for name in dict.fromkeys(one.problem.soname for one in faults)]
        preload = preload_for(evidence, faults, [path for copy in copies for path in copy])
        yield _finding(evidence, faults, preload, [copy[-1] for copy in copies])
    yield from _only_preloaded(evidence)
    yield from _outlived_hooks(evidence)


def by_sonames(evidence: Evidence, faults: Sequence[Fault]) -> list[list[Fault]]:
    """Gather each distribution's faults, and join those that lack the same libraries."""
    per_distribution = evidence.by_distribution(faults).values()
    joined = grouped(per_distribution, lambda own: frozenset(one.problem.soname for one in own))
    return [[fault for own in group for fault in own] for group in joined.values()]


def _finding(
    evidence: Evidence, faults: Sequence[Fault], preload: Preload, copies: Sequence[str]
) -> Finding:
    responsible = evidence.responsible_for(faults[0])
    known = recipes_for(evidence, responsible, [library_name(copy) for copy in copies])
    names = name_libraries(known)
    works_here = all(fault.launches == {"bare"} for fault in faults)
    summary = f"{responsible} cannot find {names}, though the machine has a copy"
    places = [f"there is one at {evidence.environment.shown(copy)}" for copy in copies]
    variable = evidence.survey.loader.library_path_variable
    if works_here:
        summary = f"{responsible} finds {names} only in this terminal"
        places.append("an IDE, a Jupyter kernel or cron starts Python without its library paths")
    advice = f"Put {os.path.dirname(copies[0])} on {variable} wherever Python is started."
    if evidence.environment.interpreter.is_windows:
        advice = f"Give {os.path.dirname(copies[0])} to os.add_dll_directory before the import."
    # An environment with a runtime of its own does not depend on the machine's toolkit.
    is_toolkits = any(one.holds(copy) for one in evidence.survey.toolkits for copy in copies)
    alternatives = providing(evidence, responsible, known) if is_toolkits else ()
    return Finding(
        RULE.name,
        "error",
        responsible.name,
        summary,
        (*describe_faults(evidence, faults), *shortened(places, "library")),
        remedies=((AddPreload(preload),), *alternatives),
        advice=advice,
        problems=frozenset(fault.problem for fault in faults),
    )


def _only_preloaded(evidence: Evidence) -> Iterator[Finding]:
    """Symbols that come from the caller's LD_PRELOAD, in a library that no header names."""
    forced = (
        evidence.environment.variables["caller"].get("LD_PRELOAD", "").replace(":", " ").split()
    )
    bare = [
        one for one in evidence.faults if one.problem.kind == "symbols" and one.launches == {"bare"}
    ]
    for faults in evidence.by_distribution(bare).values():
        for path in filter(os.path.isabs, forced):
            preload = replace(preload_for(evidence, faults, [path]), shared=True, intruder="")
            if cures(evidence, faults, preload):
                yield _finding(evidence, faults, preload, [path])
                break


def _outlived_hooks(evidence: Evidence) -> Iterator[Finding]:
    for preload in evidence.environment.preloads:
        if reason := _why_outlived(evidence, preload):
            library = os.path.basename(preload.libraries[-1])
            yield Finding(
                RULE.name,
                "warning",
                preload.distribution,
                f"the hook that preloads {library} has outlived its cause",
                (reason,),
                remedies=((RemovePreload(preload),),),
            )


def _why_outlived(evidence: Evidence, preload: Preload) -> str:
    environment = evidence.environment
    if preload.distribution not in environment.active:
        return f"{preload.distribution} is no longer installed"
    for path in filter(None, (*preload.libraries, preload.intruder)):
        if not environment.files.exists(path):
            return f"{path} is gone"
    if preload.intruder:
        # Another terminal may still put the intruder first.
        return ""
    others = tuple(one for one in environment.preloads if one != preload)
    unhooked = Survey(replace(environment, preloads=others), evidence.catalog)
    sonames = {library_name(path) for path in preload.libraries}
    loads = [
        native.load
        for launch in environment.variables
        for native in unhooked.linkage.loads_of(environment.active[preload.distribution], launch)
    ]
    is_found = sonames <= {library_name(path) for load in loads for path in load.files}
    has_trouble = any(
        one.soname in sonames for load in loads for one in (*load.problems, *load.assumed)
    )
    return "the loader finds the library without it" if is_found and not has_trouble else ""


RULE = Rule(
    "library-off-path",
    check,
    meaning="A needed library is on the machine, but where the loader does not look. That includes "
    "one found only through this terminal's `LD_LIBRARY_PATH` or `PATH`, which an IDE, a kernel "
    "or cron does not have. A hook that is no longer needed is a warning under this rule.",
    symptom="OSError: libcusparse.so.11: cannot open shared object file",
    repair="Writes a hook that loads the library by its full path, just before the package is "
    "imported. For a toolkit such as oneAPI, conda also gets scripts that run its `setvars`, and "
    "its runtime wheels are the alternative. `fixenv repair --all` removes hooks that are no "
    "longer needed.",
    signs=(Sign(POSSIBLE, NO_LIBRARY + DLL_FAILED),),
)
