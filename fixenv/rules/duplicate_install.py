from collections.abc import Iterator, Sequence

from packaging.version import Version

from fixenv.model.distribution import Distribution, is_code, is_expendable
from fixenv.model.findings import Finding, Reinstall
from fixenv.model.text import listing
from fixenv.rules.evidence import Evidence, grouped
from fixenv.rules.rule import Rule
from fixenv.rules.wording import describe_failure, describe_files


def check(evidence: Evidence) -> Iterator[Finding]:
    for copies in duplicates(evidence):
        name = copies[0].name
        if name in evidence.culprits:
            continue
        winner = max(copies, key=lambda copy: _standing(evidence, copy))
        folders = listing(evidence.environment.shown(copy.metadata_path) for copy in copies)
        harms = list(_harms(evidence, winner, copies))
        yield Finding(
            RULE.name,
            "error" if harms else "warning",
            name,
            f"{name} is installed {len(copies)} times in one place",
            (f"{folders} claim the same files", *harms),
            remedies=((Reinstall(winner, or_any_build=True),),),
            advice=f"Run `pip uninstall {name}` until none is left, then install it once.",
            culprits=frozenset([name]),
        )


def duplicates(evidence: Evidence) -> Iterator[list[Distribution]]:
    readable = [one for one in evidence.environment.distributions if not one.defect]
    for copies in grouped(readable, lambda one: (one.name, one.location)).values():
        # Debian ships an egg-info beside the dist-info of the same release.
        if len({copy.version for copy in copies}) > 1:
            yield copies


def _unsound_files(evidence: Evidence, copy: Distribution) -> list[str]:
    changes = evidence.survey.changes(copy)
    names = (file.name for file in (*changes.missing, *changes.resized, *changes.altered))
    return [name for name in names if is_code(name) and not is_expendable(name)]


def _standing(evidence: Evidence, copy: Distribution) -> tuple[bool, int, Version]:
    """The copy to keep is the one whose files are on disk, and of those the newest."""
    return bool(copy.record), -len(_unsound_files(evidence, copy)), copy.release or Version("0")


def _harms(
    evidence: Evidence, winner: Distribution, copies: Sequence[Distribution]
) -> Iterator[str]:
    if unsound := _unsound_files(evidence, winner):
        yield describe_files(unsound, "missing or from another copy")
    rivals = [
        evidence.environment.shown(path)
        for copy in copies
        for module, paths in copy.modules.items()
        for path in paths
        if module in winner.modules
        and path not in winner.paths
        and evidence.environment.files.exists(path)
    ]
    if rivals:
        yield describe_files(rivals, f"left from another version, beside those of {winner}")
    if failure := evidence.failure_of(winner.name):
        yield describe_failure(failure)


RULE = Rule(
    "duplicate-install",
    check,
    meaning="Two versions of one distribution are recorded in the same site-packages. It is a "
    "warning while one copy is whole and imports, and an error once their files are mixed.",
    symptom="ImportError: cannot import name 'COMMON_SAFE_ASCII_CHARACTERS'",
    repair="Removes every copy, then installs the one whose files were on disk.",
)
