from collections.abc import Iterator

from fixenv.catalog.recipes import matches
from fixenv.environment.anchor import AnchorBuild
from fixenv.environment.conda_specs import spec_name
from fixenv.environment.variants import find_variants
from fixenv.model.distribution import Distribution
from fixenv.model.findings import Finding, Solve
from fixenv.model.text import listing
from fixenv.rules.evidence import Evidence
from fixenv.rules.faults import Fault
from fixenv.rules.rebuilding import needs_another_build, symptoms_of
from fixenv.rules.rule import POSSIBLE, Rule, Sign
from fixenv.rules.wording import describe_faults


def check(evidence: Evidence) -> Iterator[Finding]:
    anchor = evidence.survey.anchor
    if anchor is None or anchor.name in evidence.culprits:
        return
    yield from _contradicting_markers(evidence, anchor)
    foreign = evidence.by_distribution(
        fault for fault in evidence.open_faults if _wants_other_backend(evidence, anchor, fault)
    )
    symptoms = symptoms_of(evidence, RULE.name)
    for distribution in evidence.environment.active.values():
        if distribution is anchor.distribution or distribution.name in evidence.culprits:
            continue
        faults = foreign.get(distribution, [])
        runtime = _other_cuda_runtime(evidence, anchor, distribution)
        is_error = bool(runtime) or distribution in symptoms or any(one.matters for one in faults)
        if not (is_error or (faults and _nothing_loads(evidence, distribution))):
            continue
        other = "CUDA version" if runtime else "backend"
        meaning, seen = symptoms.get(distribution, (f"was built for another {other}", ""))
        lines = (*describe_faults(evidence, faults), runtime, seen)
        yield needs_another_build(
            evidence,
            RULE.name,
            distribution,
            f"{distribution} {meaning}",
            (*filter(None, lines), f"this environment has {anchor}"),
            severity="error" if is_error else "warning",
        )


def _contradicting_markers(evidence: Evidence, anchor: AnchorBuild) -> Iterator[Finding]:
    """conda was asked for both the CPU and the GPU variant."""
    variants, record = find_variants(evidence.survey), anchor.distribution.conda
    if variants is None:
        return
    cpu, names = listing(map(str, variants.cpu)), tuple(one.name for one in variants.cpu)
    # A mutex has a GPU build, which the anchor depends on. The other markers simply go.
    mutexes = tuple(spec for spec in anchor.recipe.conda_gpu_markers if spec_name(spec) in names)
    if variants.is_gpu_anchor or record is None:
        summary = f"conda is told to keep {anchor.name} on the CPU, beside GPU packages"
        lines = (
            f"{cpu} would make the next solve pick a CPU build",
            f"this environment has {anchor}",
        )
        solve = Solve(mutexes, drop=names)
    else:
        summary = f"{anchor.distribution} is a CPU build, though conda was asked for a GPU one too"
        lines = (f"{cpu} won over {listing(map(str, variants.gpu))}", f"conda picked {record}")
        solve = Solve((f"{record.name} =={record.version} *cu*", *mutexes), drop=names)
    advice = f"Remove {listing(names)}, then install the GPU build of {anchor.name}."
    yield Finding(RULE.name, "warning", anchor.name, summary, lines, ((solve,),), advice)


def _wants_other_backend(evidence: Evidence, anchor: AnchorBuild, fault: Fault) -> bool:
    soname = fault.problem.soname
    if fault.problem.kind != "library" or not evidence.survey.linkage.extends_anchor(fault.user):
        return False
    if matches(soname, anchor.recipe.gpu_libraries):
        # Some releases split their CUDA library differently, which is no matter of backend.
        return not (anchor.cuda and "cuda" in soname)
    majors = {library.cuda for library in evidence.catalog.libraries_named(soname)} - {0}
    return bool(majors) and anchor.cuda_major not in majors


def _other_cuda_runtime(evidence: Evidence, anchor: AnchorBuild, distribution: Distribution) -> str:
    """Evidence that a package which compares CUDA versions at import will refuse this anchor."""
    if not (anchor.cuda and evidence.catalog.recipe(distribution.name).checks_cuda):
        return ""
    if evidence.has_passed(distribution.name):
        return ""
    for soname in sorted(evidence.survey.sonames_needed_by(distribution)):
        for library in evidence.catalog.libraries_named(soname):
            if library.is_cuda_runtime and library.cuda != anchor.cuda_major:
                return f"it is linked to {soname}, from CUDA {library.cuda}"
    return ""


def _nothing_loads(evidence: Evidence, distribution: Distribution) -> bool:
    loads = evidence.survey.linkage.loads
    return all(one.load.problems for one in loads if one.distribution is distribution)


RULE = Rule(
    "backend-mismatch",
    check,
    meaning="An extension was built for another backend than the installed torch: for CUDA beside "
    "a CPU torch, or for another CUDA version, or without the `_cpu` or `_cuda` files that it "
    "looks for. conda's CPU and GPU markers together, such as `cpuonly` and `pytorch-cuda`, are a "
    "warning.",
    symptom="OSError: libc10_cuda.so: cannot open shared object file",
    repair="Installs a build that suits torch's backend. Beside a GPU torch, a GPU extension is "
    "never replaced by a CPU build.",
    signs=(Sign(POSSIBLE, (r"Not compiled with (?:CUDA|GPU) support",)),),
)
