"""One repair: up to three rounds of plan, confirm, execute and verify, under one journal."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from fixenv.environment.children import meanwhile
from fixenv.execution.clearance import require_permission, require_space
from fixenv.execution.lock import locked
from fixenv.execution.transaction import Transaction
from fixenv.execution.undo import discard_backup, roll_back
from fixenv.host.signals import interrupted_once
from fixenv.installers.cache import download_folders
from fixenv.installers.pip_install import find_pip
from fixenv.model.environment import Environment
from fixenv.model.errors import FixenvError
from fixenv.model.findings import Finding
from fixenv.model.options import RepairOptions
from fixenv.model.plan import Plan, VerifyStep, describe_step
from fixenv.model.provenance import Change
from fixenv.planning.planner import Planner
from fixenv.planning.supply import Supply
from fixenv.plans.capture import capture, changes_of, files_of
from fixenv.rules.judging import Diagnosis
from fixenv.workflow import verify
from fixenv.workflow.diagnose import Examiner
from fixenv.workflow.history import require_all_finished
from fixenv.workflow.staleness import baseline_of, require_unchanged

MOST_ROUNDS = 3
# Larger wheels are not downloaded until the user has agreed to the plan.
LARGEST_CHECKED_EARLY = 100_000_000

Mode = Literal["ask", "yes", "dry-run", "no-terminal"]
Outcome = Literal[
    "healthy",
    "repaired",
    "already-applied",
    "different-state",
    "broken",
    "partial",
    "no-repair",
    "dry-run",
    "declined",
    "unconfirmed",
    "unreachable",
    "rolled-back",
    "interrupted",
]
Agreement = Callable[[Diagnosis], tuple[Plan, Outcome | None]]
"""Makes a plan and gets it confirmed. If there is none to execute, it also says why."""


class Operator(Protocol):
    """Whoever is shown the plans, and decides."""

    def show_plan(self, plan: Plan) -> None: ...

    def show_uncovered(self, findings: Sequence[Finding]) -> None: ...

    def choose(self, plans: Sequence[Plan]) -> int | None:
        """Show the plans, best first. Returns which one to execute, if any."""

    def confirm_shown(self) -> bool:
        """Ask whether to execute the plan that was shown last."""

    def show_saved(self, options: RepairOptions, files: int, size: int) -> None: ...


@dataclass(frozen=True)
class Repair:
    outcome: Outcome
    plans: tuple[Plan, ...] = ()
    """One for each round, the last of which may not have been executed."""
    remaining: tuple[Finding, ...] = ()
    failure: str = ""
    seconds: float = 0.0
    changes: tuple[Change, ...] = ()
    """To packages, by the rounds that were kept."""

    @property
    def changed(self) -> bool:
        return self.outcome in ("repaired", "partial")


def repair(
    examiner: Examiner, diagnosis: Diagnosis, options: RepairOptions, mode: Mode, operator: Operator
) -> Repair:
    is_wanted = options.include_warnings and any(
        finding.severity == "warning" and finding.remedies for finding in diagnosis.findings
    )
    if not (diagnosis.errors or is_wanted):
        return Repair("healthy", remaining=diagnosis.findings)
    with running(examiner, diagnosis, options, mode, operator) as run:
        if options.plan_file:
            # What ran must be what the file says, so there is no second round.
            return run.start(diagnosis, run.agree_and_save, rounds=1)
        return run.start(diagnosis, run.agree, MOST_ROUNDS)


@contextlib.contextmanager
def running(
    examiner: Examiner, diagnosis: Diagnosis, options: RepairOptions, mode: Mode, operator: Operator
) -> Iterator["Run"]:
    environment = diagnosis.survey.environment
    if mode != "dry-run":
        _require_thawed(environment)
        require_permission(environment.interpreter)
    with interrupted_once() as deafen, download_folders() as (folder, cache):
        supply = Supply(environment, options, folder, cache, examiner.progress)
        yield Run(examiner, options, mode, operator, supply, folder, deafen)


class Run:
    """`deafen` is called once the outcome is settled, and Ctrl-C could only misreport it."""

    def __init__(
        self,
        examiner: Examiner,
        options: RepairOptions,
        mode: Mode,
        operator: Operator,
        supply: Supply,
        scratch: str,
        deafen: Callable[[], None],
    ) -> None:
        self._examiner = examiner
        self._options = options
        self._mode = mode
        self._operator = operator
        self.supply = supply
        self.scratch = scratch
        self._deafen = deafen
        self._changes: list[Change] = []
        self._plans: list[Plan] = []
        self._seconds = 0.0

    def start(self, diagnosis: Diagnosis, agree: Agreement, rounds: int) -> Repair:
        environment = diagnosis.survey.environment
        baseline, prefix = baseline_of(environment), Path(environment.interpreter.prefix)
        plan, refusal = agree(diagnosis)
        if refusal:
            is_fine = refusal == "no-repair" and not diagnosis.errors
            return Repair("healthy" if is_fine else refusal, (plan,), diagnosis.findings)
        require_permission(environment.interpreter, plan)
        require_space(environment.interpreter, plan)
        pip = self._pip_for(environment, plan)
        with locked(prefix):
            require_all_finished(prefix)
            require_unchanged(baseline)
            transaction = Transaction(
                environment.interpreter, self.supply.conda, self._examiner.progress
            )
            try:
                after = self._rounds(transaction, diagnosis, plan, pip, rounds)
                self._deafen()
                transaction.journal = replace(transaction.journal, packages=tuple(self._changes))
                transaction.commit()
            except BaseException as error:
                self._deafen()
                roll_back(transaction.journal, "rolled-back")
                if not isinstance(error, FixenvError | OSError | KeyboardInterrupt):
                    raise
                outcome: Outcome = "rolled-back" if isinstance(error, Exception) else "interrupted"
                return Repair(outcome, tuple(self._plans), diagnosis.findings, str(error))
            if self._options.discard_backup:
                discard_backup(transaction.journal)
        outcome = "partial" if after.errors else "repaired"
        return Repair(
            outcome, tuple(self._plans), after.findings, "", self._seconds, tuple(self._changes)
        )

    def _rounds(
        self, transaction: Transaction, first: Diagnosis, plan: Plan, pip: str, rounds: int
    ) -> Diagnosis:
        diagnosis, cures = first, list[Finding]()
        for number in range(1, rounds + 1):
            started = time.monotonic()
            self._plans.append(plan)
            self._changes += changes_of(plan)
            cures += plan.cures
            diagnosis = self._execute(transaction, first, diagnosis, plan, pip)
            self._seconds += time.monotonic() - started
            given_up = (obstacle.finding for one in self._plans for obstacle in one.obstacles)
            tried = (*cures, *given_up)
            uncovered = [one for one in diagnosis.errors if not any(map(one.is_like, tried))]
            if not uncovered or number == rounds:
                break
            self._operator.show_uncovered(uncovered)
            baseline = baseline_of(diagnosis.survey.environment)
            plan, refusal = self.agree(replace(diagnosis, findings=tuple(uncovered)))
            if refusal:
                self._plans.append(plan)
                break
            require_unchanged(baseline)
            require_space(baseline.environment.interpreter, plan)
            # The last round may have replaced the pip that it ran.
            pip = self._pip_for(baseline.environment, plan)
        verify.check_it_helped(first, diagnosis, cures)
        return diagnosis

    def _execute(
        self, transaction: Transaction, first: Diagnosis, before: Diagnosis, plan: Plan, pip: str
    ) -> Diagnosis:
        examiner, limit = self._examiner, self._examiner.options.time_limit
        examiner.progress.working("Noting what works today")
        witnesses = verify.find_witnesses(before, plan, limit)
        transaction.execute(plan, before.survey.environment, pip)
        survey = examiner.survey()
        proofs = [step for step in plan.steps if isinstance(step, VerifyStep)]
        named = {probe.subject for step in proofs for probe in step.probes}
        failed = {one.probe.subject for one in (*first.results, *before.results) if one.failed}
        with meanwhile(lambda: verify.check_pip_agrees(survey.environment, plan)) as pips_view:
            after = examiner.diagnose(survey, named | (failed & (first.broken | before.broken)))
            pips_view()
        verify.check_no_new_errors(first, after)
        verify.check_witnesses(survey.environment, witnesses, limit)
        if not named & after.broken:
            examiner.progress.finished(describe_step(proofs[0]))
        return after

    def agree(self, diagnosis: Diagnosis) -> tuple[Plan, Outcome | None]:
        limit = None if self._mode == "yes" else LARGEST_CHECKED_EARLY
        planner = Planner(diagnosis, self._examiner.options, self._options, self.supply, limit)
        while True:
            self._examiner.progress.working("Planning")
            plan = planner.plan()
            if any(obstacle.is_unreachable for obstacle in plan.obstacles):
                return plan, "unreachable"
            if self._mode != "ask":
                return plan, self._unattended(plan)
            offers = [one for one in (planner, *planner.alternatives()) if one.plan().steps]
            if not offers:
                return plan, "no-repair"
            choice = self._operator.choose([offer.plan() for offer in offers])
            if choice is None:
                return plan if plan.steps else offers[0].plan(), "declined"
            confirmed, planner = offers[choice].plan(), replace(offers[choice], size_limit=None)
            # Checking the large wheels may rule one out. What takes its place is a new plan.
            if confirmed.is_checked:
                return confirmed, None
            if planner.plan().changes == confirmed.changes:
                return planner.plan(), None

    def agree_and_save(self, diagnosis: Diagnosis) -> tuple[Plan, Outcome | None]:
        """A saved plan needs every hash, so even the largest wheels are fetched before asking."""
        self._examiner.progress.working("Planning")
        plan = Planner(diagnosis, self._examiner.options, self._options, self.supply, None).plan()
        if any(obstacle.is_unreachable for obstacle in plan.obstacles):
            return plan, "unreachable"
        if not plan.steps:
            return plan, "no-repair"
        return plan, self.offer(diagnosis.survey.environment, plan)

    def offer(self, environment: Environment, plan: Plan) -> Outcome | None:
        """Show a checked plan that has no alternatives, save it if that is wanted, and ask."""
        self._operator.show_plan(plan)
        if self._options.plan_file or self._options.wheel_folder:
            self._save(environment, plan)
        if self._mode == "ask":
            return None if self._operator.confirm_shown() else "declined"
        return self._refusal(plan)

    def _save(self, environment: Environment, plan: Plan) -> None:
        # tomlkit is slow to import.
        from fixenv.plans.writing import gather, write_plan

        files = files_of(plan, self.supply.conda)
        paths = list(files.values())
        if folder := self._options.wheel_folder:
            # A target that has no usable pip needs that wheel too.
            if (pip := self._pip_for(environment, plan)).startswith(self.scratch):
                paths.append(Path(pip).parent)
            gather(paths, folder)
        if path := self._options.plan_file:
            write_plan(capture(plan, environment, self._examiner.options, files), path)
        size = sum(path.stat().st_size for path in paths)
        self._operator.show_saved(self._options, len(paths), size)

    def _unattended(self, plan: Plan) -> Outcome | None:
        if not plan.steps:
            return "no-repair"
        self._operator.show_plan(plan)
        return self._refusal(plan)

    def _refusal(self, plan: Plan) -> Outcome | None:
        if self._mode == "dry-run":
            return "dry-run"
        if "system" in plan.needs - self._options.allow:
            raise FixenvError(
                "this Python is managed by the operating system (PEP 668), so it was left alone",
                "Use a virtual environment, or add --allow system if you mean to change it.",
            )
        if lacking := sorted(plan.needs - self._options.allow):
            raise FixenvError(
                f"the plan needs --allow {','.join(lacking)}, so nothing was changed",
                "Add that if you have reviewed the plan and mean it.",
            )
        return "unconfirmed" if self._mode == "no-terminal" else None

    def _pip_for(self, environment: Environment, plan: Plan) -> str:
        has_wheels = any(not step.conda for step in plan.installs)
        return find_pip(environment, self.supply.download_pip) if has_wheels else ""


def _require_thawed(environment: Environment) -> None:
    if environment.conda and environment.conda.is_frozen:
        raise FixenvError(
            "this conda environment is marked as frozen, so it was left alone",
            f"If it is yours to change, delete {environment.conda.path_of('conda-meta/frozen')}.",
        )
