import os
from collections.abc import Iterator

from fixenv.model.distribution import NATIVE_FILE, Distribution
from fixenv.model.environment import Environment
from fixenv.model.findings import Finding, Severity
from fixenv.rules.evidence import Evidence
from fixenv.rules.rule import (
    FAINT,
    HALF_IMPORTED,
    HOLLOW_MODULE,
    LIKELY,
    NO_ATTRIBUTE,
    NO_NATIVE_MODULE,
    SURE,
    Rule,
    Sign,
)
from fixenv.rules.wording import describe_failure


def check(evidence: Evidence) -> Iterator[Finding]:
    environment = evidence.environment
    for folder in _folders_ahead(environment):
        present = {name.partition(".")[0] for name in environment.files.names_in(folder)}
        for distribution in filter(environment.is_own, environment.distributions):
            if distribution.origin == "editable" or not present & distribution.top_level:
                continue
            for module in evidence.survey.modules_of(distribution):
                if intruder := _module_in(folder, module):
                    yield _finding(evidence, distribution, module, intruder, folder)
                    break


def _finding(
    evidence: Evidence, distribution: Distribution, module: str, intruder: str, folder: str
) -> Finding:
    environment = evidence.environment
    winner = environment.owner_of(intruder) or environment.owner_of(
        os.path.join(intruder, "__init__.py")
    )
    names = {distribution.name, winner.name if winner else distribution.name}
    failure = next((one for one in evidence.failures if evidence.touched_by(one) & names), None)
    if folder == environment.working_folder:
        # Probes never run code from the working folder, so their failures have other causes.
        place, advice, failure = (
            "the working folder",
            f"Rename {intruder}, or work elsewhere.",
            None,
        )
    elif folder == environment.interpreter.user_site:
        place = "your user site"
        advice = f"Remove {intruder} with the pip that installed it, or set PYTHONNOUSERSITE=1."
    else:
        place, advice = "PYTHONPATH", f"Take {folder} off PYTHONPATH."
    lacks_natives = bool(distribution.natives) and not _has_natives(intruder)
    severity: Severity = "error" if failure or lacks_natives else "warning"
    lines = [f"`import {module}` finds {intruder} first"]
    lines += ["that copy has none of the compiled files"] if lacks_natives else []
    lines += [describe_failure(failure)] if failure else []
    return Finding(
        RULE.name,
        severity,
        distribution.name,
        f"{distribution} is hidden by another {module} in {place}",
        tuple(lines),
        advice=advice,
        culprits=frozenset(() if folder == environment.working_folder else names),
    )


def _folders_ahead(environment: Environment) -> list[str]:
    interpreter = environment.interpreter
    path = interpreter.sys_path
    first_own = min((path.index(one) for one in interpreter.sites if one in path), default=0)
    standard = os.path.realpath(interpreter.stdlib)
    # Windows has the prefix itself on sys.path.
    homes = [os.path.realpath(one) for one in (interpreter.prefix, interpreter.base_prefix)]
    ahead = (one for one in path[:first_own] if one not in homes)
    folders = dict.fromkeys((environment.working_folder, *ahead))
    return [one for one in folders if one not in interpreter.sites and not one.startswith(standard)]


def _module_in(folder: str, module: str) -> str | None:
    base = os.path.join(folder, *module.split("."))
    # A folder without __init__.py loses to a real package, wherever that is.
    if os.path.isfile(os.path.join(base, "__init__.py")):
        return base
    return next(filter(os.path.isfile, (f"{base}.py", f"{base}.so", f"{base}.pyd")), None)


def _has_natives(path: str) -> bool:
    if os.path.isfile(path):
        return not path.endswith(".py")
    return any(NATIVE_FILE.search(name) for _, _, names in os.walk(path) for name in names)


RULE = Rule(
    "module-shadowed",
    check,
    meaning="The user site, `PYTHONPATH` or the working folder has a module of the same name as "
    "an installed package, and wins the import. It is an error when the import then fails, or "
    "when the winner lacks the package's compiled files, as a source checkout does.",
    symptom="ModuleNotFoundError: No module named 'torch._C'",
    repair="Advice only, because those files are yours. Code in the working folder is never run.",
    signs=(
        Sign(SURE, (r"consider renaming .* since it has the same name",)),
        Sign(
            SURE,
            (r"No module named '(?P<module>[\w.]+)'; '[\w.]+' is not a package",),
            in_package=True,
        ),
        Sign(LIKELY, NO_NATIVE_MODULE + HOLLOW_MODULE + HALF_IMPORTED, in_package=True),
        Sign(LIKELY, (r"undefined symbol: _?Py[A-Z_]",)),
        Sign(FAINT, NO_ATTRIBUTE, in_package=True),
    ),
    command="diagnose",
)
