"""Past repairs: listing, undoing, recovering and cleaning."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fixenv.environment.interpreter import inspect_interpreter
from fixenv.environment.prefixes import prefix_holding
from fixenv.environment.target import Target
from fixenv.execution.clearance import require_idle
from fixenv.execution.journal import Journal, read_journals, store_of
from fixenv.execution.lock import is_locked, locked
from fixenv.execution.undo import changes_since, discard_backup, last_undoable, roll_back
from fixenv.model.errors import FixenvError
from fixenv.model.text import count, listing


def prefix_of(target: Target, variables: Mapping[str, str]) -> Path:
    """An undo must work even if the interpreter no longer starts."""
    try:
        return Path(inspect_interpreter(target.executable, variables).prefix)
    except FixenvError:
        guess = Path(prefix_holding(target.executable))
        if store_of(guess).is_dir():
            return guess
        raise


def interrupted_repair(prefix: Path) -> Journal | None:
    journal = last_undoable(prefix)
    return journal if journal and journal.is_interrupted and not is_locked(prefix) else None


def require_undoable(journal: Journal, *, force: bool) -> None:
    if not force and (changed := changes_since(journal)):
        raise FixenvError(
            f"{count(len(changed), 'file')} changed after repair {journal.number}, and an undo "
            f"would overwrite or mix up that work: {listing(changed, 6)}",
            "Add --force to undo all the same.",
        )


def undo(journal: Journal, *, force: bool = False) -> None:
    with locked(journal.prefix):
        if last_undoable(journal.prefix) != journal:
            raise FixenvError("another fixenv changed the environment meanwhile", "Try again.")
        require_undoable(journal, force=force)
        require_idle([str(journal.prefix / name) for move in journal.moves for name in move.files])
        roll_back(journal, "rolled-back" if journal.state == "running" else "undone")


def cleanable(prefix: Path) -> list[Journal]:
    journals = read_journals(prefix)
    if any(journal.is_interrupted for journal in journals):
        raise FixenvError(
            "a repair is unfinished, and its backup is the only copy of some files",
            "Run `fixenv undo` first.",
        )
    return [journal for journal in journals if journal.state == "applied"]


def clean(prefix: Path, journals: Sequence[Journal]) -> None:
    with locked(prefix):
        for journal in cleanable(prefix):
            if journal in journals:
                discard_backup(journal)
