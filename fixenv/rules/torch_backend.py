from collections.abc import Iterator

from fixenv.environment.anchor import AnchorBuild
from fixenv.model.findings import Finding
from fixenv.model.text import listing
from fixenv.rules.backends import hardware_finding
from fixenv.rules.evidence import Evidence
from fixenv.rules.rule import Rule


def check(evidence: Evidence) -> Iterator[Finding]:
    anchor, environment = evidence.survey.anchor, evidence.environment
    if anchor is None or any(
        one.is_about_gpu and one.severity == "error" for one in evidence.earlier
    ):
        return
    hardware, wanted = environment.hardware, environment.wanted_backend
    gpus = listing(dict.fromkeys(map(str, hardware.gpus)))
    if wanted not in ("", "auto", anchor.backend):
        advice = f"Give --find-links the wheels of {anchor.name} for {wanted}."
        summary = f"{anchor} is installed, and {wanted} was asked for"
        yield hardware_finding(evidence, RULE.name, "error", summary, [], advice)
    elif wanted in ("", "auto") and gpus and not hardware.gpus_for(anchor.backend):
        yield hardware_finding(
            evidence,
            RULE.name,
            "error" if wanted else "warning",
            f"{anchor} cannot use the GPU",
            [f"the machine has {gpus}"],
            f"Install a build of {anchor.name} for that GPU.",
        )
    else:
        yield from _under_rosetta(evidence, anchor)
        yield from _failed_kernel(evidence, anchor)


def _under_rosetta(evidence: Evidence, anchor: AnchorBuild) -> Iterator[Finding]:
    environment = evidence.environment
    is_apple = any(gpu.vendor == "apple" for gpu in environment.hardware.gpus)
    if is_apple and environment.interpreter.markers["platform_machine"] == "x86_64":
        yield Finding(
            RULE.name,
            "warning",
            anchor.name,
            f"{anchor.distribution} runs in an x86-64 Python, emulated on Apple silicon",
            advice="Create the environment again with an arm64 Python.",
            is_about_gpu=True,
        )


def _failed_kernel(evidence: Evidence, anchor: AnchorBuild) -> Iterator[Finding]:
    result = evidence.on_gpu
    if result and result.failed and evidence.has_passed(anchor.name):
        # A login node, or a GPU that is held by another job, is no fault of the environment.
        yield Finding(
            RULE.name,
            "error" if result.probe.is_proof else "warning",
            anchor.name,
            f"{anchor} works on the CPU, and fails on the GPU",
            (result.error,),
            advice="The build suits the GPU and its driver. Check that this user may use the GPU.",
            is_about_gpu=True,
        )


RULE = Rule(
    "torch-backend",
    check,
    meaning="torch is a build for the CPU, or for another maker's GPU, on a machine with a GPU. "
    "That is a warning, and an error if `--backend` asks for another build. A GPU build on a "
    "machine with no GPU is no fault. A kernel that fails on the GPU for no known reason is a "
    "warning too, and an error after a repair of torch.",
    symptom="AssertionError: Torch not compiled with CUDA enabled",
    repair="`fixenv repair --backend auto` moves torch, and all that is built on it, to the build "
    "that suits the GPU and its driver.",
    command="repair --backend auto",
)
