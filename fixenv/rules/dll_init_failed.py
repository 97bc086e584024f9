import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fixenv.model.distribution import Distribution
from fixenv.model.files import library_name
from fixenv.model.findings import AddPreload, Finding
from fixenv.model.hooks import Preload
from fixenv.model.loading import windows_error
from fixenv.model.probes import ProbeResult
from fixenv.rules.dll_tracing import chain_of, to_trace, unstarted_file
from fixenv.rules.evidence import Evidence
from fixenv.rules.preloading import modules_of
from fixenv.rules.providers import name_libraries, recipes_for
from fixenv.rules.rebuilding import is_extension, needs_another_build
from fixenv.rules.remedies import another_release, conda_providers
from fixenv.rules.rule import DLL_FAILED, FAINT, SURE, Rule, Sign


def check(evidence: Evidence) -> Iterator[Finding]:
    for path, failure in to_trace(evidence.survey, evidence.failures).items():
        owner = evidence.environment.owner_of(path)
        subject = evidence.environment.active.get(failure.probe.subject)
        if user := (owner if owner and not owner.is_library_only else subject):
            alike = (one.probe.subject for one in evidence.failures if unstarted_file(one) == path)
            yield replace(_finding(evidence, user, failure), affected=tuple(alike))


def _finding(evidence: Evidence, user: Distribution, failure: ProbeResult) -> Finding:
    shown, chain = evidence.environment.shown, chain_of(evidence.survey, failure)
    asked = unstarted_file(failure)
    stopper, message = failure.stopper or (asked, dict(failure.failed_loads)[asked])
    error = f"WinError {number}" if (number := windows_error(message)) else message
    way = shown(asked) + ("" if stopper == asked else f" \u2192 {shown(stopper)}")
    lines = [f"{way} (its initialiser fails: {error})"]
    summary = f"{user} cannot start {os.path.basename(stopper)}"
    finding = Finding(RULE.name, "error", user.name, summary, tuple(lines))
    if failure.better_copy:
        return _with_better_copy(evidence, finding, user, chain, failure.better_copy)
    if runtime := _older_runtime(evidence, stopper, chain):
        return _with_newer_runtime(evidence, finding, user, stopper, runtime)
    anchor = evidence.survey.anchor
    if anchor and is_extension(evidence, user):
        label = user.version.partition("+")[2]
        lines += [f"it is labelled {label}, and this environment has {anchor}"] if label else []
        summary += f", so it is likely a build for another {anchor.name} or CUDA"
        return needs_another_build(evidence, RULE.name, user, summary, lines)
    return replace(
        finding,
        advice="fixenv knows no cause for this. A DLL may refuse to start on a processor that is "
        "too old for it, without its driver, or when security software blocks it.",
    )


def _with_better_copy(
    evidence: Evidence, finding: Finding, user: Distribution, chain: Sequence[str], copy: str
) -> Finding:
    shown, name = evidence.environment.shown, library_name(copy)
    intruder = next(path for path in chain if library_name(path) == name)
    rivals = filter(None, [evidence.environment.owner_of(intruder)])
    preload = Preload(user.name, (copy,), modules_of(evidence, user, rivals), intruder)
    return replace(
        finding,
        summary=f"{finding.summary}, because the wrong {name} is found first",
        evidence=(
            *finding.evidence,
            f"it gets {shown(intruder)}{_toolset(evidence, intruder)}",
            f"it works with {shown(copy)}{_toolset(evidence, copy)}",
        ),
        remedies=((AddPreload(preload),),),
        advice=f"Update or remove {intruder}.",
    )


def _older_runtime(evidence: Evidence, stopper: str, chain: Sequence[str]) -> str:
    """A compiler's runtime must be at least as new as whatever uses it."""
    loader = evidence.survey.loader
    wanted = loader.toolset_of(stopper) or (0, 0)
    runtimes = (
        path
        for path in chain
        if library_name(path) in loader.needed_by(stopper)
        and any(
            one.is_compiler_runtime for one in evidence.catalog.libraries_named(library_name(path))
        )
    )
    return next((path for path in runtimes if (loader.toolset_of(path) or wanted) < wanted), "")


def _with_newer_runtime(
    evidence: Evidence, finding: Finding, user: Distribution, stopper: str, runtime: str
) -> Finding:
    known = recipes_for(evidence, user, [library_name(runtime)])
    libraries, supplier = [*known.values()], evidence.environment.owner_of(runtime)
    remedies = list(conda_providers(evidence, libraries))
    if supplier and supplier.is_carrier:
        remedies = [another_release(supplier, f">{supplier.version}")]
    advice = next((one.advice for one in libraries if one), "")
    if runtime not in evidence.survey.loader.system_libraries():
        advice += " Then run fixenv again, since this copy is found before the system's."
    return replace(
        finding,
        summary=f"{finding.summary}, because {name_libraries(known)} is too old",
        evidence=(
            *finding.evidence,
            f"it was built with{_toolset(evidence, stopper, ' {}')}, and gets "
            f"{evidence.environment.shown(runtime)}{_toolset(evidence, runtime)}",
        ),
        remedies=tuple(remedies),
        advice=advice,
    )


def _toolset(evidence: Evidence, path: str, form: str = ", of {}") -> str:
    version = evidence.survey.loader.toolset_of(path)
    return form.format("Visual C++ {}.{}".format(*version)) if version else ""


RULE = Rule(
    "dll-init-failed",
    check,
    meaning="On Windows, every DLL is found, and the initialiser of one refuses or crashes. "
    "fixenv loads them one at a time to see which, and then tries the machine's other copies of "
    "the DLLs below it. A static diagnosis cannot find this.",
    symptom="OSError: [WinError 1114] A dynamic link library (DLL) initialization routine failed",
    repair="Where another copy works, such as a newer `msvcp140.dll`, writes a hook that loads it "
    "first. Where the Visual C++ runtime is too old, updates conda's, or says how to install "
    "Microsoft's. For an extension of torch, installs the build for this torch.",
    signs=(
        Sign(SURE, (r"\[WinError 1114\]", r"LoadLibrary failed with error 1114")),
        Sign(FAINT, DLL_FAILED),
    ),
)
