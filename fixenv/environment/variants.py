"""conda's marker packages, such as cpuonly, which choose between CPU and GPU builds."""

from dataclasses import dataclass

from fixenv.environment.conda_specs import admits, spec_name
from fixenv.environment.survey import Survey
from fixenv.model.conda import CondaRecord


@dataclass(frozen=True)
class Variants:
    cpu: tuple[CondaRecord, ...]
    gpu: tuple[CondaRecord, ...]
    is_gpu_anchor: bool


def find_variants(survey: Survey) -> Variants | None:
    """The markers on each side, if they contradict each other or the anchor's build."""
    state, anchor = survey.environment.conda, survey.anchor
    if not (state and anchor):
        return None
    cpu, gpu = (
        tuple(
            one
            for one in state.records
            for spec in specs
            if spec_name(spec) == one.name and admits(spec, one)
        )
        for specs in (anchor.recipe.conda_cpu_markers, anchor.recipe.conda_gpu_markers)
    )
    is_gpu_anchor = anchor.backend != "cpu"
    # Beside pip's GPU build, conda's markers describe a torch that is no longer there.
    is_contradicted = gpu or (is_gpu_anchor and anchor.distribution.conda)
    return Variants(cpu, gpu, is_gpu_anchor) if cpu and is_contradicted else None
