"""The shape of a rule."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fixenv.model.findings import Finding
from fixenv.rules.evidence import Evidence


@dataclass(frozen=True)
class Rule:
    name: str
    check: Callable[[Evidence], Iterable[Finding]]
    meaning: str
    """The manual page, in three parts: what is wrong, what the user sees, what fixenv does."""
    symptom: str
    repair: str
