"""Executes a saved plan: one round, on an environment in the state that it was made for."""

from dataclasses import dataclass

from fixenv.model.options import RepairOptions
from fixenv.model.plan import Plan
from fixenv.plans.fetching import Fetcher
from fixenv.plans.replay import replay
from fixenv.plans.shape import SavedPlan
from fixenv.plans.state import differences, is_applied, state_after, state_of
from fixenv.rules.judging import Diagnosis
from fixenv.workflow.agreement import Mode, Operator, Outcome
from fixenv.workflow.diagnose import Examiner
from fixenv.workflow.repair import Repair, running


@dataclass(frozen=True)
class Application(Repair):
    differences: tuple[str, ...] = ()


def apply(
    saved: SavedPlan,
    examiner: Examiner,
    diagnosis: Diagnosis,
    options: RepairOptions,
    mode: Mode,
    operator: Operator,
) -> Repair:
    environment = diagnosis.survey.environment
    now = state_of(environment)
    unlike = differences(saved.environment, now)
    found = {(one.rule, one.severity, one.distribution) for one in diagnosis.findings}
    is_faulty = any((one.rule, one.severity, one.distribution) in found for one in saved.fault)
    # A reinstall leaves the state as it was, so there only the fault tells before from after.
    if is_applied(saved, now) and (unlike or not is_faulty):
        outcome: Outcome = "broken" if diagnosis.errors else "already-applied"
        return Repair(outcome, remaining=diagnosis.findings)
    if unlike:
        # Where the plan was applied and something has moved since, that is the news.
        since = differences(state_after(saved), now)
        nearest = since if len(since) < len(unlike) else unlike
        return Application("different-state", (), diagnosis.findings, differences=tuple(nearest))
    with running(examiner, diagnosis, options, mode, operator) as run:
        negotiator = run.negotiator
        fetcher = Fetcher(
            environment, examiner.catalog, negotiator.supply, options, negotiator.scratch
        )

        def agree(diagnosis: Diagnosis) -> tuple[Plan, Outcome | None]:
            examiner.progress.working("Checking the plan")
            plan = replay(saved, diagnosis, examiner.options, fetcher)
            return plan, negotiator.offer(environment, plan)

        return run.start(diagnosis, agree, rounds=1)
