"""Decides which probes a diagnosis needs."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from fixenv.environment.requirements import reachable
from fixenv.environment.survey import Survey
from fixenv.model.distribution import Distribution, module_name
from fixenv.model.files import is_inside
from fixenv.model.probes import Probe, ProbeResult
from fixenv.rules.faults import stem_of
from fixenv.rules.judging import Diagnosis

_MOST_FILES = 20


def first_probes(
    static: Diagnosis, imports: Sequence[str], repaired: Collection[str] = ()
) -> list[Probe]:
    """Probe what has a recipe, is under suspicion, was just repaired, or is named by the user."""
    survey = static.survey
    suspects = {name for one in static.findings for name in (one.distribution, *one.culprits)}
    suspects.update(one.distribution.name for one in survey.linkage.loads if one.load.assumed)
    suspects.update(repaired)
    asked: dict[str, list[str]] = {}
    for module in imports:
        asked.setdefault(_provider_of(survey, module), []).append(module)
    probes = []
    for name, distribution in survey.environment.active.items():
        if name in suspects or name in asked or survey.catalog.recipe(name).modules:
            probe = probe_of(survey, distribution, asked.pop(name, ()))
            files = _doubtful_files(static, distribution)
            probes += (
                [replace(probe, files=files, is_proof=name in repaired)] if probe.modules else []
            )
    probes += [Probe(name, tuple(modules), is_required=True) for name, modules in asked.items()]
    return probes


def routine_probes(survey: Survey, repaired: Collection[str]) -> list[Probe]:
    """Those that are run whatever the files show, and that all begin by importing the anchor."""
    anchor, active = survey.anchor, survey.environment.active
    names = [anchor.name, *survey.dependents.get(anchor.name, ())] if anchor else []
    known = [name for name in names if survey.catalog.recipe(name).modules]
    # What was repaired comes next after the anchor, where no other import can help it along.
    known[1:] = sorted(known[1:], key=lambda name: name not in repaired)
    return [replace(probe_of(survey, active[n]), is_proof=n in repaired) for n in known]


def trusted(survey: Survey, shared: Sequence[ProbeResult]) -> list[ProbeResult]:
    """The results of one process that another's import can neither have caused nor hidden."""
    failed = {one.probe.subject for one in shared if one.failed}
    tainted = reachable(failed, survey.dependents)
    return [*shared[:1], *(one for one in shared[1:] if one.probe.subject not in tainted)]


def needs_own_process(static: Diagnosis, probe: Probe) -> bool:
    """Whether a doubt hangs over it that another package's import might hide."""
    survey = static.survey
    if survey.catalog.is_anchor(probe.subject):
        return False
    owners = (
        survey.environment.owner_of(problem.needed_by)
        for one in survey.linkage.loads
        for problem in one.load.assumed
    )
    doubted = {one.distribution for one in static.findings if one.severity != "note"}
    return probe.subject in doubted.union(owner.name for owner in owners if owner)


def bare_probes(survey: Survey, results: Sequence[ProbeResult]) -> list[Probe]:
    """Repeat, without the caller's loader variables, each probe that they may have swayed."""
    variables = survey.environment.variables
    if "bare" not in variables:
        return []
    named, kept = (survey.loader.folders_named_by(variables[one]) for one in variables)
    folders = [os.path.realpath(one) for one in named if one not in kept]
    return [
        replace(result.probe, launch="bare")
        for result in results
        if result.failed
        or result.failed_loads
        or "LD_PRELOAD" in variables["caller"]
        or any(is_inside(path, folder) for path in result.loaded for folder in folders)
    ]


def gpu_probes(survey: Survey, *, is_proof: bool) -> list[Probe]:
    """A kernel on the GPU, if the machine has one that the anchor is built for."""
    anchor, hardware = survey.anchor, survey.environment.hardware
    if not (anchor and anchor.recipe.gpu_job and hardware.gpus_for(anchor.backend)):
        return []
    probe = Probe(
        anchor.name,
        survey.modules_of(anchor.distribution),
        job=anchor.recipe.gpu_job,
        job_name="a kernel on the GPU",
        uses_gpu=True,
        is_proof=is_proof,
    )
    return [] if hardware.is_described else [probe]


def probe_of(survey: Survey, distribution: Distribution, asked: Sequence[str] = ()) -> Probe:
    recipe, anchor = survey.catalog.recipe(distribution.name), survey.anchor
    modules = () if distribution.is_library_only else survey.modules_of(distribution)
    if modules and anchor and not recipe.modules and survey.linkage.extends_anchor(distribution):
        # An extension has no path to the anchor's libraries: its users import the anchor first.
        modules = (*survey.modules_of(anchor.distribution), *modules)
    if not recipe.modules:
        modules = (*modules, *_old_abi_modules(survey, distribution)) if modules else ()
    return Probe(
        distribution.name,
        tuple(dict.fromkeys((*modules, *asked))),
        job=recipe.job,
        touches_lazy_names=any(
            need.of is distribution and not need.is_met for need in survey.needs
        ),
        job_name=recipe.job_name,
        is_required=bool(recipe.modules or asked),
    )


def _old_abi_modules(survey: Survey, distribution: Distribution) -> list[str]:
    """A module built for an old C API complains when it is imported, which may be late."""
    paths = {
        survey.built_for_old_abi(distribution, abi)
        for abi in survey.catalog.abi_break
        if survey.is_past(abi)
    }
    files = [file for file in distribution.natives if file.path in paths]
    names = (module_name(file.name) for file in files if survey.loader.is_extension(file.path))
    return [name for name in names if name]


def _provider_of(survey: Survey, module: str) -> str:
    """The distribution behind a module, or else the module's own top-level name."""
    parts = module.split(".")
    for length in range(len(parts), 0, -1):
        for distribution in survey.environment.active.values():
            if ".".join(parts[:length]) in distribution.modules:
                return distribution.name
    return parts[0]


def _doubtful_files(static: Diagnosis, distribution: Distribution) -> tuple[str, ...]:
    """The files that the model says cannot load, for the real loader to try after the import."""
    paths = (
        one.file.path
        for one in static.survey.linkage.loads
        if one.distribution is distribution and stem_of(one.file.path) in static.needed_files
    )
    return tuple(dict.fromkeys(paths))[:_MOST_FILES]
