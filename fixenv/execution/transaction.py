"""Executes plans under one journal, so that one undo reverses them all."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fixenv.environment.children import in_parallel
from fixenv.environment.hooks import hook_files
from fixenv.environment.integrity import hash_file
from fixenv.execution import journal as journals
from fixenv.execution.journal import Move
from fixenv.execution.layout import placing_moves, removal_moves
from fixenv.execution.moves import perform
from fixenv.installers.pip_install import stage_wheel
from fixenv.model.environment import Environment
from fixenv.model.errors import StepFailedError
from fixenv.model.plan import HookStep, InstallStep, Plan, RemoveStep, describe_step
from fixenv.model.progress import Progress


class Transaction:
    """The caller holds the lock, and ends it with `commit` or with a rollback of `journal`."""

    def __init__(self, prefix: Path, progress: Progress) -> None:
        self.journal = journals.begin(prefix)
        self._progress = progress
        self._stages = 0

    def execute(self, plan: Plan, environment: Environment, pip: str) -> None:
        try:
            self._execute(plan, environment, pip)
        except OSError as error:
            raise StepFailedError(
                f"cannot change {error.filename or 'the environment'}: {error.strerror or error}"
            ) from error

    def commit(self) -> None:
        self.journal = journals.advance(self.journal, "applied")

    def _execute(self, plan: Plan, environment: Environment, pip: str) -> None:
        interpreter = environment.interpreter
        roots = {step: self._new_stage() for step in plan.installs}

        def stage(step: InstallStep) -> None:
            self._progress.working(f"Unpacking {step.name} {step.version}")
            if hash_file(step.wheel).hex() != step.sha256:
                raise StepFailedError(f"{step.filename} has changed since it was checked")
            stage_wheel(environment, pip, step, str(roots[step]))

        # All the slow and fallible work is done before the first change.
        in_parallel(stage, plan.installs)
        for step in plan.steps:
            if isinstance(step, RemoveStep):
                moves = removal_moves(self.journal, interpreter, step.paths)
            elif isinstance(step, InstallStep):
                moves = placing_moves(self.journal, interpreter, roots[step])
            elif isinstance(step, HookStep):
                moves = self._hook_moves(step, environment)
            else:
                continue
            self._move(describe_step(step), moves)

    def _hook_moves(self, step: HookStep, environment: Environment) -> list[Move]:
        interpreter = environment.interpreter
        site, files = interpreter.sites[0], hook_files(interpreter, step.preloads)
        if not step.preloads:
            return removal_moves(
                self.journal, interpreter, [os.path.join(site, name) for name in files]
            )
        root = self._new_stage()
        folder = root / site.lstrip(os.sep)
        folder.mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="ascii")
        return placing_moves(self.journal, interpreter, root)

    def _move(self, description: str, moves: Sequence[Move]) -> None:
        journal = self.journal
        # Until the longer journal is safely on disk, a rollback must go by the shorter one.
        self.journal = journals.save(
            replace(journal, steps=(*journal.steps, description), moves=(*journal.moves, *moves))
        )
        for move in moves:
            perform(self.journal, move)
        self._progress.finished(description)

    def _new_stage(self) -> Path:
        self._stages += 1
        root = self.journal.folder / "new" / str(self._stages)
        root.mkdir(parents=True)
        return root
