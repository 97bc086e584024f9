from collections.abc import Iterator

from fixenv.model.findings import Finding
from fixenv.model.text import listing
from fixenv.rules.backends import hardware_finding
from fixenv.rules.evidence import Evidence
from fixenv.rules.rule import LIKELY, SURE, Rule, Sign


def check(evidence: Evidence) -> Iterator[Finding]:
    anchor = evidence.survey.anchor
    gpus = [gpu for gpu in evidence.environment.hardware.gpus if gpu.capability]
    if not (anchor and anchor.cuda and gpus) or evidence.is_gpu_settled:
        return
    code = evidence.survey.gpu_code
    unusable = [gpu for gpu in gpus if code and not code.runs_on(gpu.capability)]
    if unusable:
        is_new = unusable[0].capability > max(code.native | code.portable)
        is_old = unusable[0].capability < min(code.native | code.portable)
        verdict = ", which is too new" if is_new else ", which is too old" if is_old else ""
        yield hardware_finding(
            evidence,
            RULE.name,
            # An old card often just drives the screen, beside the one that computes.
            "error" if len(unusable) == len(gpus) else "warning",
            f"{anchor} has no code for {listing(dict.fromkeys(map(str, unusable)))}{verdict}",
            [f"it was compiled for {code}"],
            "Run `fixenv repair --backend auto`, or build torch from source for this GPU.",
        )


RULE = Rule(
    "gpu-unsupported",
    check,
    meaning="The installed torch has neither code nor PTX that an NVIDIA GPU can run, because the "
    "GPU is too new or too old for it. Code for sm_86 runs on sm_89. It is a warning if another "
    "of the machine's GPUs can be used.",
    symptom="RuntimeError: CUDA error: no kernel image is available for execution on the device",
    repair="With `--backend auto` or `--allow replace-torch`, moves to the nearest torch that has "
    "code for the GPU and suits its driver.",
    signs=(
        Sign(
            SURE,
            (
                r"no kernel image is available",
                r"cudaErrorNoKernelImageForDevice",
                r"_ERROR_NO_BINARY_FOR_GPU",
                r"hipErrorNoBinaryForGpu",
            ),
        ),
        Sign(LIKELY, (r"error: invalid device function",)),
    ),
    command="repair --backend auto",
)
