"""The tests that a candidate must pass: its identity, its requirements and its binaries."""

from collections.abc import Iterable, Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from fixenv.environment.integrity import payload
from fixenv.environment.requirements import Need
from fixenv.model.distribution import Distribution, is_expendable, parse_version
from fixenv.model.findings import Finding
from fixenv.model.text import count
from fixenv.planning.draft import Draft, RejectedError


def is_same_build(old: Distribution, new: Distribution) -> bool:
    """Whether every file that the old RECORD has a hash for is the same in the new wheel."""
    digests = {file.name: file.digest.rstrip("=") for file in payload(new)}
    hashed = [file for file in payload(old) if file.digest and not is_expendable(file.name)]
    return all(digests.get(file.name) == file.digest.rstrip("=") for file in hashed)


def check_identity(
    before: Draft, after: Draft, old: Distribution | None, new: Distribution
) -> None:
    if old is None:
        return
    if old.top_level and new.top_level and not old.top_level & new.top_level:
        raise RejectedError("it holds other modules, so it is another project of the same name")
    anchor = before.survey.anchor
    is_gpu_in_use = anchor is None or anchor.backend != "cpu" or old is anchor.distribution
    is_in_use = is_gpu_in_use or not before.survey.linkage.extends_anchor(old)
    if is_in_use and before.survey.is_gpu_build(old) and not after.survey.is_gpu_build(new):
        raise RejectedError("it is a CPU build, and the installed one is a GPU build")


def newly_unmet(before: Draft, after: Draft, name: str) -> list[Need]:
    """What the plan's change to `name` leaves unmet, for it or for others, that was not before."""
    tolerated = {(need.of.name, str(need)) for need in before.survey.needs if not need.is_met}
    absent = {(need.of.name, need.name) for need in before.survey.needs if need.installed is None}
    pinned_before = {need.name for need in before.survey.needs if need.of.name == name}
    return [
        need
        for need in after.survey.needs
        if not need.is_met
        and (need.of.name, str(need)) not in tolerated
        # The user did without this dependency, whichever version of it was asked for.
        and not (
            need.installed is None
            and (need.of.name, need.name) in absent
            and need.name in pinned_before
        )
    ]


def wants_newer(specifier: SpecifierSet, installed: Version) -> bool:
    """Whether a specifier rules out the installed version as too old, rather than too new."""
    floors = (
        parse_version(clause.version.removesuffix(".*"))
        for clause in specifier
        if clause.operator in (">", ">=", "==", "~=") and not clause.contains(installed, True)
    )
    return any(floor is not None and floor >= installed for floor in floors)


def objections(before: Draft, after: Draft, name: str, pending: Iterable[str]) -> Iterator[Finding]:
    """The errors that the change to `name` is to blame for. `pending` will be changed next."""
    owner_of, waiting = after.environment.owner_of, set(pending)
    was_broken = before.verdict.broken | before.origin.broken
    for finding in after.verdict.errors:
        paths = (path for one in finding.problems for path in (one.needed_by, one.library) if path)
        involved = {finding.distribution, *finding.culprits}
        involved.update(owner.name for owner in map(owner_of, paths) if owner)
        if finding.distribution in waiting or finding.rule == "module-shadowed":
            continue
        if name in involved or finding.distribution not in was_broken:
            yield finding


def proof(draft: Draft, distribution: Distribution) -> str:
    """What a wheel that passed was shown to do."""
    survey = draft.survey
    optional = {
        one.file.path
        for one in survey.linkage.loads
        if one.distribution is distribution and one.load.problems
    }
    natives = [one for one in survey.linkage.natives_of(distribution) if one.path not in optional]
    symbols = sum(len(survey.loader.imports_of(file.path)) for file in natives)
    if symbols == 1:
        return "its one symbol resolves"
    return f"all {count(symbols, 'symbol')} resolve" if symbols else "its requirements fit"
