"""Checks that a plan can be carried out, before its first change."""

import os

from fixenv.host.access import BECOME_OWNER, in_use, may_add_to, may_move
from fixenv.model.distribution import NATIVE_FILE
from fixenv.model.errors import FixenvError, StepFailedError
from fixenv.model.interpreter import Interpreter
from fixenv.model.plan import Plan
from fixenv.model.text import listing


def require_permission(interpreter: Interpreter, plan: Plan | None = None) -> None:
    """With no plan, check only the folders that every repair writes to."""
    folders = (interpreter.prefix, *interpreter.sites)
    refused = [folder for folder in folders if not may_add_to(folder)]
    # Permissions seldom differ within a folder, so one path stands for each.
    paths = (path for step in (plan.removals if plan else ()) for path in step.paths)
    samples = {os.path.dirname(path): path for path in paths if os.path.lexists(path)}
    refused += [path for path in samples.values() if not may_move(path)]
    if refused:
        raise FixenvError(
            f"you may not change {refused[0]}, so nothing was changed",
            f"{BECOME_OWNER}, or repair a copy that you own.",
        )


def require_idle(paths: list[str]) -> None:
    """Windows does not let a folder be moved while a program runs a file in it."""
    binaries = (one for one in paths if NATIVE_FILE.search(one) or one.lower().endswith(".exe"))
    held, programs = in_use(binaries)
    if held:
        raise StepFailedError(
            f"{held[0]} is in use by {listing(programs) or 'a running program'}. Close whatever "
            "runs in this environment, such as Jupyter kernels and editors, and try again."
        )
