"""Observes a target, judges it, and settles the doubts with probes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from fixenv.catalog.recipes import Catalog
from fixenv.environment.observe import observe
from fixenv.environment.probing import run_probes
from fixenv.environment.survey import Survey
from fixenv.environment.target import Target
from fixenv.model.options import DiagnosisOptions
from fixenv.model.progress import Progress
from fixenv.model.text import listing
from fixenv.rules.judging import Diagnosis, judge
from fixenv.rules.questions import bare_probes, first_probes


@dataclass(frozen=True)
class Examiner:
    target: Target
    variables: Mapping[str, str]
    catalog: Catalog
    options: DiagnosisOptions
    progress: Progress

    def survey(self) -> Survey:
        self.progress.working("Reading the environment")
        environment = observe(self.target.executable, self.variables)
        return Survey(environment, self.catalog, deep=self.options.deep)

    def diagnose(self, survey: Survey, repaired: Collection[str] = ()) -> Diagnosis:
        """`repaired` names distributions that must show that they work, however sound they look."""
        self.progress.working("Reading the binaries")
        diagnosis = judge(survey)
        if not self.options.static:
            environment, limit = survey.environment, self.options.time_limit
            probes = first_probes(diagnosis, self.options.imports, repaired)
            self.progress.working(f"Trying {listing(one.subject for one in probes) or 'nothing'}")
            results = run_probes(environment, probes, limit)
            results += run_probes(environment, bare_probes(survey, results), limit)
            diagnosis = judge(survey, results) if results else diagnosis
        kept = (finding for finding in diagnosis.findings if not self.options.ignores(finding))
        return replace(diagnosis, findings=tuple(kept))
