"""Extensions that the anchor compiled on demand for an earlier release, and still loads."""

import os
from collections.abc import Iterator

from fixenv.catalog.recipes import matches
from fixenv.environment.toolkits import expand_folders
from fixenv.model.distribution import NATIVE_FILE
from fixenv.model.findings import Finding
from fixenv.rules.evidence import Evidence
from fixenv.rules.wording import describe_problem


def stale_builds(evidence: Evidence, rule: str) -> Iterator[Finding]:
    anchor, environment = evidence.survey.anchor, evidence.environment
    if anchor is None or anchor.name in evidence.culprits:
        return
    build = "py{}{}_{}".format(*environment.interpreter.version[:2], anchor.backend)
    variables = {**environment.variables["caller"], "BUILD": build}
    files = environment.files
    for folder in dict.fromkeys(expand_folders(anchor.recipe.extension_caches, variables)):
        paths = (os.path.join(folder, name) for name in files.names_in(folder))
        problems = [
            problem
            for path in filter(NATIVE_FILE.search, paths)
            for problem in evidence.survey.linkage.load_after_anchor(path).problems
            if problem.needed_by == files.canonical(path)
            and matches(problem.soname, anchor.recipe.libraries)
        ]
        if problems:
            yield Finding(
                rule,
                "warning",
                os.path.basename(folder),
                f"{anchor.name}'s extension cache holds a build for another {anchor.name}",
                (describe_problem(environment, problems[0]),),
                advice=f"Delete {folder}. It is compiled again when it is next used.",
            )
