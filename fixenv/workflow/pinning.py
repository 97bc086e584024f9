"""Finds what the past repairs of a target did that is still in place."""

from pathlib import Path

from fixenv.execution.journal import read_journals
from fixenv.model.environment import Environment
from fixenv.model.provenance import Change
from fixenv.plans.shape import Package
from fixenv.plans.state import is_same, state_of


def standing_changes(environment: Environment) -> tuple[list[Change], list[Change]]:
    """The last change to each package: those that hold, and those that were overridden since."""
    journals = read_journals(Path(environment.interpreter.prefix))
    kept = (one for one in journals if one.state in ("applied", "cleaned"))
    latest = {change.name: change for journal in kept for change in journal.packages}
    packages = state_of(environment).packages

    def holds(change: Change) -> bool:
        copies = [one for one in packages if one.name == change.name]
        made = Package(change.name, change.version, change.build, change.fingerprint)
        return (
            any(is_same(one, made) for one in copies) if change.action == "install" else not copies
        )

    standing = list(filter(holds, latest.values()))
    return standing, [change for change in latest.values() if change not in standing]
