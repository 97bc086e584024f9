"""The package that others are built against, and so must move to fit: torch."""

import re
from dataclasses import dataclass

from fixenv.catalog.recipes import Anchor, Catalog
from fixenv.model.distribution import Distribution
from fixenv.model.environment import Environment

_ASSIGNMENT = re.compile(r"""^(\w+)\s*(?::[^=\n]+)?=\s*['"]([^'"\n]*)['"]""", re.MULTILINE)
_BACKEND_LABEL = re.compile(r"cpu|xpu|cu\d+|rocm[\d.]*\d")


@dataclass(frozen=True)
class AnchorBuild:
    recipe: Anchor
    distribution: Distribution
    backend: str
    """As wheel pages spell it: "cpu", "cu118", "rocm6.1" or "xpu"."""
    cuda: str
    """Such as "11.8". Empty for other backends."""

    def __str__(self) -> str:
        backend = f"CUDA {self.cuda}" if self.cuda else self.backend.upper().replace("CM", "Cm ")
        return f"{self.name} {self.version} ({backend})"

    @property
    def name(self) -> str:
        return self.distribution.name

    @property
    def version(self) -> str:
        return self.distribution.version.partition("+")[0]

    @property
    def cuda_major(self) -> int:
        return int(self.cuda.partition(".")[0] or 0)


def find_anchor(environment: Environment, catalog: Catalog) -> AnchorBuild | None:
    for recipe in catalog.anchor:
        if distribution := environment.active.get(recipe.name):
            # The metadata often has no label, and old builds have none anywhere: ask the build.
            content = environment.files.read(distribution.path_of(recipe.version_file))
            facts = dict(_ASSIGNMENT.findall(content.decode(errors="replace")))
            cuda = re.match(r"\d+\.\d+", facts.get("cuda", ""))
            label = facts.get("__version__", distribution.version).partition("+")[2]
            backend = _backend(label, cuda[0] if cuda else "", facts.get("hip", ""))
            return AnchorBuild(recipe, distribution, backend, cuda[0] if cuda else "")
    return None


def _backend(label: str, cuda: str, hip: str) -> str:
    if cuda:
        return "cu" + cuda.replace(".", "")
    if known := _BACKEND_LABEL.match(label):
        return known[0]
    return "rocm" + ".".join(hip.split(".")[:2]) if hip else "cpu"
