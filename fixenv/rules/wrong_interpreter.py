import glob
import os
import shlex
from collections.abc import Iterator

from fixenv.model.environment import Launcher
from fixenv.model.findings import Finding
from fixenv.rules.evidence import Evidence
from fixenv.rules.rule import Rule
from fixenv.rules.wording import describe_failure


def check(evidence: Evidence) -> Iterator[Finding]:
    python = shlex.quote(evidence.environment.interpreter.executable)
    for launcher in evidence.environment.launchers:
        fact = f"{launcher.path} starts {launcher.python}"
        advice = f"Install packages with `{python} -m pip`, or with uv."
        if launcher.kind == "kernel":
            advice = f"Write it again with `{python} -m ipykernel install --sys-prefix`."
        misplaced = [
            failure
            for failure in evidence.failures
            if failure.missing_module and _has_module(launcher, failure.missing_module)
            if failure.probe.subject not in evidence.environment.active
        ]
        for failure in misplaced:
            summary = f"{failure.missing_module} is installed in {launcher.prefix}, not here"
            lines = (describe_failure(failure), fact)
            yield Finding(RULE.name, "error", failure.probe.subject, summary, lines, advice=advice)
        if launcher.is_in_use and not misplaced:
            what = "the `pip` command" if launcher.kind == "pip" else "the default Jupyter kernel"
            name = "pip" if launcher.kind == "pip" else "ipykernel"
            summary = f"{what} belongs to another environment"
            yield Finding(RULE.name, "warning", name, summary, (fact,), advice=advice)


def _has_module(launcher: Launcher, module: str) -> bool:
    stem = os.path.join(glob.escape(launcher.prefix), "lib", "python*", "*-packages", module)
    return bool(glob.glob(stem) or glob.glob(f"{stem}.*"))


RULE = Rule(
    "wrong-interpreter",
    check,
    meaning="The `pip` command or the default Jupyter kernel starts another environment's Python, "
    "so packages land where this one does not look. It is a warning, and an error when a module "
    "that `--import` names turns up in that other environment.",
    symptom="ModuleNotFoundError: No module named 'tensorflow'",
    repair="Advice only.",
)
