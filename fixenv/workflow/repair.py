"""One repair: up to three rounds of plan, confirm, execute and verify, under one journal."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from fixenv.execution.clearance import require_permission, require_space
from fixenv.execution.lock import locked
from fixenv.execution.transaction import Transaction
from fixenv.execution.undo import roll_back
from fixenv.host.signals import interrupted_once
from fixenv.installers.cache import download_folders
from fixenv.installers.pip_install import find_pip
from fixenv.model.environment import Environment
from fixenv.model.errors import FixenvError
from fixenv.model.findings import Finding
from fixenv.model.options import RepairOptions
from fixenv.model.plan import Plan, VerifyStep, describe_step
from fixenv.planning.planner import Planner
from fixenv.planning.supply import Supply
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
    "partial",
    "no-repair",
    "dry-run",
    "declined",
    "unconfirmed",
    "unreachable",
    "rolled-back",
    "interrupted",
]


class Operator(Protocol):
    """Whoever is shown the plans, and decides."""

    def show_plan(self, plan: Plan) -> None: ...

    def show_uncovered(self, findings: Sequence[Finding]) -> None: ...

    def choose(self, plans: Sequence[Plan]) -> int | None:
        """Show the plans, best first. Returns which one to execute, if any."""


@dataclass(frozen=True)
class Repair:
    outcome: Outcome
    plans: tuple[Plan, ...] = ()
    """One for each round, the last of which may not have been executed."""
    remaining: tuple[Finding, ...] = ()
    failure: str = ""
    seconds: float = 0.0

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
    if mode != "dry-run":
        _require_thawed(diagnosis.survey.environment)
        require_permission(diagnosis.survey.environment.interpreter)
    with interrupted_once() as deafen, download_folders() as (folder, cache):
        supply = Supply(diagnosis.survey.environment, options, folder, cache, examiner.progress)
        return _Run(examiner, options, mode, operator, supply).start(diagnosis, deafen)


class _Run:
    def __init__(
        self,
        examiner: Examiner,
        options: RepairOptions,
        mode: Mode,
        operator: Operator,
        supply: Supply,
    ) -> None:
        self._examiner = examiner
        self._options = options
        self._mode = mode
        self._operator = operator
        self._supply = supply
        self._plans: list[Plan] = []
        self._seconds = 0.0

    def start(self, diagnosis: Diagnosis, deafen: Callable[[], None]) -> Repair:
        """`deafen` is called once the outcome is settled, and Ctrl-C could only misreport it."""
        environment = diagnosis.survey.environment
        baseline, prefix = baseline_of(environment), Path(environment.interpreter.prefix)
        plan, refusal = self._agree(diagnosis)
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
                environment.interpreter, self._supply.conda, self._examiner.progress
            )
            try:
                after = self._rounds(transaction, diagnosis, plan, pip)
                deafen()
                transaction.commit()
            except BaseException as error:
                deafen()
                roll_back(transaction.journal, "rolled-back")
                if not isinstance(error, FixenvError | OSError | KeyboardInterrupt):
                    raise
                outcome: Outcome = "rolled-back" if isinstance(error, Exception) else "interrupted"
                return Repair(outcome, tuple(self._plans), diagnosis.findings, str(error))
        outcome = "partial" if after.errors else "repaired"
        return Repair(outcome, tuple(self._plans), after.findings, seconds=self._seconds)

    def _rounds(
        self, transaction: Transaction, first: Diagnosis, plan: Plan, pip: str
    ) -> Diagnosis:
        diagnosis, cures = first, list[Finding]()
        for number in range(1, MOST_ROUNDS + 1):
            started = time.monotonic()
            self._plans.append(plan)
            cures += plan.cures
            diagnosis = self._execute(transaction, first, diagnosis, plan, pip)
            self._seconds += time.monotonic() - started
            tried = {one.key for one in cures} | {
                o.finding.key for p in self._plans for o in p.obstacles
            }
            uncovered = [finding for finding in diagnosis.errors if finding.key not in tried]
            if not uncovered or number == MOST_ROUNDS:
                break
            self._operator.show_uncovered(uncovered)
            baseline = baseline_of(diagnosis.survey.environment)
            plan, refusal = self._agree(replace(diagnosis, findings=tuple(uncovered)))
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
        verify.check_pip_agrees(survey.environment, plan)
        proofs = [step for step in plan.steps if isinstance(step, VerifyStep)]
        named = {probe.subject for step in proofs for probe in step.probes}
        failed = {one.probe.subject for one in (*first.results, *before.results) if one.failed}
        after = examiner.diagnose(
            survey, repaired=named | (failed & (first.broken | before.broken))
        )
        verify.check_no_new_errors(first, after)
        verify.check_witnesses(survey.environment, witnesses, limit)
        if not named & after.broken:
            examiner.progress.finished(describe_step(proofs[0]))
        return after

    def _agree(self, diagnosis: Diagnosis) -> tuple[Plan, Outcome | None]:
        """Make a plan and get it confirmed. If there is none to execute, also say why."""
        limit = None if self._mode == "yes" else LARGEST_CHECKED_EARLY
        planner = Planner(diagnosis, self._examiner.options, self._options, self._supply, limit)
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

    def _unattended(self, plan: Plan) -> Outcome | None:
        if not plan.steps:
            return "no-repair"
        self._operator.show_plan(plan)
        if self._mode == "dry-run":
            return "dry-run"
        if "system" in plan.needs - self._options.allow:
            raise FixenvError(
                "this Python is managed by the operating system (PEP 668), so it was left alone",
                "Use a virtual environment, or add --allow system if you mean to change it.",
            )
        return "unconfirmed" if self._mode == "no-terminal" else None

    def _pip_for(self, environment: Environment, plan: Plan) -> str:
        has_wheels = any(not step.conda for step in plan.installs)
        return find_pip(environment, self._supply.download_pip) if has_wheels else ""


def _require_thawed(environment: Environment) -> None:
    if environment.conda and environment.conda.is_frozen:
        raise FixenvError(
            "this conda environment is marked as frozen, so it was left alone",
            f"If it is yours to change, delete {environment.conda.path_of('conda-meta/frozen')}.",
        )
