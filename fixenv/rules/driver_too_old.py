from collections.abc import Iterator

from fixenv.model.findings import Finding
from fixenv.rules.backends import hardware_finding, is_driver_older, least_driver
from fixenv.rules.evidence import Evidence
from fixenv.rules.rule import SURE, Rule, Sign


def check(evidence: Evidence) -> Iterator[Finding]:
    anchor, hardware = evidence.survey.anchor, evidence.environment.hardware
    if not (anchor and anchor.cuda and hardware.driver) or evidence.is_gpu_settled:
        return
    least, why = least_driver(evidence, anchor.cuda), f"CUDA {anchor.cuda_major}"
    if not is_driver_older(evidence, least):
        code = evidence.survey.gpu_code
        known = (gpu for gpu in hardware.gpus if gpu.capability and code.runs_on(gpu.capability))
        for gpu in (one for one in known if not code.is_native_to(one.capability)):
            least = least_driver(evidence, anchor.cuda, for_ptx=True)
            why = f"{gpu} runs this build only through PTX, and compiling that"
    if is_driver_older(evidence, least):
        place = " in Windows, and never inside WSL" if hardware.is_wsl else ""
        yield hardware_finding(
            evidence,
            RULE.name,
            "error",
            f"{anchor} needs a newer NVIDIA driver than {hardware.driver}",
            [f"{why} needs driver {least} or later"],
            f"Update the driver{place}, or run `fixenv repair --backend auto`.",
        )


RULE = Rule(
    "driver-too-old",
    check,
    meaning="The NVIDIA driver is older than torch's CUDA needs. Any driver for the same major "
    "version will do, so `nvidia-smi` showing 12.2 beside a build for 12.4 is no fault, unless the "
    "GPU depends on the build's PTX.",
    symptom="UserWarning: CUDA initialization: The NVIDIA driver on your system is too old",
    repair="With `--backend auto` or `--allow replace-torch`, moves torch to an older CUDA, at the "
    "same version if there is such a build. fixenv never touches the driver.",
    signs=(
        Sign(
            SURE,
            (
                r"driver on your system is too old",
                r"driver version is insufficient",
                r"cudaErrorInsufficientDriver",
                r"PTX was compiled with an unsupported toolchain",
                r"CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
            ),
        ),
    ),
    command="repair --backend auto",
)
