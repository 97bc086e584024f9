"""Finds a wheel that fits a draft, with whatever it newly needs."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from fixenv.environment.requirements import Need, satisfies
from fixenv.installers.finder import Finder, Link, UnusableWheelError
from fixenv.installers.sources import is_local
from fixenv.installers.wheels import read_wheel
from fixenv.model.distribution import Distribution
from fixenv.model.errors import SourceUnreachableError
from fixenv.model.findings import Finding, Install, Reinstall
from fixenv.model.options import RepairOptions
from fixenv.model.plan import InstallStep
from fixenv.planning import vetting
from fixenv.planning.draft import Draft, RejectedError
from fixenv.planning.supply import Supply, nearest_first

# Above this, a wheel's requirements are read and judged before the wheel is downloaded.
_SMALL = 30_000_000
_MOST_TRIES = 40
_DEEPEST = 12


@dataclass(frozen=True)
class Quest:
    """What is being looked for, and on what terms."""

    name: str
    reason: str
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    provides: tuple[str, ...] = ()
    same_as: Distribution | None = None
    """The record that the wheel must match, for a reinstall."""
    may_move_anchor: bool = False
    pending: tuple[str, ...] = ()
    """Distributions that the same remedy changes afterwards."""
    goal: Callable[[Draft], None] | None = None
    """Raises RejectedError unless a draft cures the finding."""
    depth: int = 0


class _NotThatBuildError(RejectedError):
    pass


class _OutOfRangeError(RejectedError):
    """A release wants another version of something that stays. So will those beyond it."""

    def __init__(self, cause: RejectedError, is_too_new: bool) -> None:
        super().__init__(*cause.reasons, wants=cause.wants)
        self.is_too_new = is_too_new


@dataclass(frozen=True)
class Chooser:
    finder: Finder
    supply: Supply
    options: RepairOptions
    size_limit: int | None
    """Larger wheels are planned by their metadata alone."""
    complete: Callable[[Draft, Finding], Draft]
    """Cures a finding that a candidate brings along, such as a library it needs."""

    def install(self, draft: Draft, action: Install, terms: Quest) -> Draft:
        specifier = SpecifierSet(action.specifier)
        return self._seek(draft, replace(terms, specifier=specifier, provides=action.provides))

    def reinstall(self, draft: Draft, action: Reinstall, terms: Quest) -> Draft:
        old = action.distribution
        if old.release is None or not old.record:
            version = SpecifierSet(f"=={old.release}" if old.release else "")
            return self._seek(draft, replace(terms, specifier=version, same_as=old))
        try:
            return self._seek(
                draft, replace(terms, specifier=SpecifierSet(f"=={old.release}"), same_as=old)
            )
        except RejectedError as error:
            # The recorded build may be there and not fit. Then this is no stranger's project.
            is_known = not isinstance(error, _NotThatBuildError) or action.or_any_build
            if error.is_unreachable or not is_known:
                raise
            try:
                return self._seek(draft, terms)
            except RejectedError as other:
                raise RejectedError.joining([error, other]) from None

    def _seek(self, draft: Draft, quest: Quest) -> Draft:
        installed = draft.environment.active.get(quest.name)
        if installed and draft.installs_name(quest.name):
            if satisfies(installed, quest.specifier):
                return draft
            raise RejectedError(
                f"{quest.name}{quest.specifier} clashes with {installed}, planned above"
            )
        draft, quest = self._permitted(draft, quest, installed)
        failures: list[RejectedError] = []
        too_new, too_old, tries = list[Version](), list[Version](), 0
        for link in self._candidates(draft, quest, installed or quest.same_as, failures):
            if any(link.version > one for one in too_new) or any(
                link.version < one for one in too_old
            ):
                continue
            if (tries := tries + 1) > _MOST_TRIES:
                failures.append(
                    RejectedError(f"gave up on {quest.name} after {_MOST_TRIES} wheels")
                )
                break
            try:
                return self._try(draft, quest, link, installed)
            except RejectedError as error:
                if isinstance(error, _OutOfRangeError):
                    (too_new if error.is_too_new else too_old).append(link.version)
                tries -= isinstance(error, _NotThatBuildError)
                failures.append(error.about(f"{link.name} {link.version} from {link.origin}"))
        joined = RejectedError.joining(failures)
        if quest.same_as and not tries:
            raise _NotThatBuildError(*joined.reasons, is_unreachable=joined.is_unreachable)
        raise joined

    def _permitted(
        self, draft: Draft, quest: Quest, installed: Distribution | None
    ) -> tuple[Draft, Quest]:
        environment = draft.environment
        if installed and installed.origin == "editable":
            raise RejectedError(
                f"{installed} is an editable install: build it again from its source"
            )
        if installed and not environment.is_own(installed) and _outranks_target(draft, installed):
            raise RejectedError(f"{installed} is in {installed.location}, outside the environment")
        if installed and installed.release and quest.name in self.options.keep:
            if not satisfies(installed, quest.specifier):
                raise RejectedError(f"--keep holds {quest.name} at {installed.version}")
            quest = replace(quest, specifier=quest.specifier & f"=={installed.release.public}")
        if draft.survey.catalog.is_anchor(quest.name) and quest.same_as is None:
            if not quest.may_move_anchor:
                wanted = (
                    f"{quest.name}{quest.specifier}" if quest.specifier else f"another {quest.name}"
                )
                raise RejectedError(
                    f"{wanted} would take --allow replace-torch", wants=["replace-torch"]
                )
            draft = draft.needing("replace-torch")
        return draft, quest

    def _candidates(
        self, draft: Draft, quest: Quest, old: Distribution | None, failures: list[RejectedError]
    ) -> Iterator[Link]:
        """The installed version from every source, if it could fit. Then the others, by source."""
        survey, release = draft.survey, old.release if old else None
        paired = (
            survey.catalog.recipe(quest.name).pairs.get(survey.anchor.version, "")
            if survey.anchor
            else ""
        )
        sources = list(dict.fromkeys(self.supply.sources_for(survey, quest.name, old)))
        could_stay = (
            release and quest.specifier.contains(release, True) and paired in ("", release.public)
        )
        seen: set[str] = set()
        for only in (release.public, "") if release and could_stay else ("",):
            for source in sources:
                listing = self.finder.list_wheels(source, quest.name)
                failures += [RejectedError(one, is_unreachable=True) for one in listing.outages]
                failures += map(RejectedError, listing.refusals)
                links = [
                    link
                    for link in _in_range(draft, quest, listing.links, old)
                    if link.url not in seen
                ]
                for link in nearest_first(links, release, paired):
                    if only in ("", link.version.public):
                        seen.add(link.url)
                        yield link
        if not seen:
            places = (
                ", ".join(source.label for source in sources) or "--find-links, which is not given"
            )
            python = draft.environment.interpreter.markers["python_version"]
            failures.append(
                RejectedError(
                    f"no wheel of {quest.name}{quest.specifier} for Python {python} in {places}"
                )
            )

    def _try(self, draft: Draft, quest: Quest, link: Link, old: Distribution | None) -> Draft:
        try:
            path = self.finder.fetch(link, self.size_limit if quest.same_as else _SMALL)
            if path is None:
                sketch = self._with_dependencies(draft, self._sketched(draft, quest, link), quest)
                path = self.finder.fetch(link, self.size_limit)
                if path is None:
                    return sketch
            return self._vetted(draft, quest, link, path, old)
        except UnusableWheelError as error:
            raise (_NotThatBuildError if quest.same_as else RejectedError)(str(error)) from None
        except SourceUnreachableError as error:
            raise RejectedError(str(error), is_unreachable=True) from None

    def _sketched(self, draft: Draft, quest: Quest, link: Link) -> Draft:
        """The draft with a wheel of which only the metadata is known."""
        site = draft.environment.interpreter.sites[-1]
        outline = Distribution(
            link.name,
            str(link.version),
            site,
            os.path.join(site, link.filename),
            self.finder.requirements_of(link),
        )
        return draft.with_wheel(self._step(quest, link), outline, {})

    def _vetted(
        self, draft: Draft, quest: Quest, link: Link, path: str, old: Distribution | None
    ) -> Draft:
        wheel = read_wheel(path, draft.environment.interpreter)
        new = wheel.distribution
        if (new.name, new.release) != (link.name, link.version):
            raise UnusableWheelError(f"it holds {new}")
        if quest.same_as and not vetting.is_same_build(quest.same_as, new):
            raise _NotThatBuildError("its files are not those that the old RECORD lists")
        for soname in set(quest.provides) - {os.path.basename(file.name) for file in new.natives}:
            raise RejectedError(f"it has no {soname}")
        step = replace(
            self._step(quest, link),
            filename=os.path.basename(path),
            wheel=path,
            sha256=wheel.sha256,
        )
        after = self._with_dependencies(draft, draft.with_wheel(step, new, wheel.files), quest)
        if after.is_blind:
            return after
        after = self._without_objections(draft, after, quest)
        vetting.check_identity(draft, after, old, new)
        if (
            old
            and not quest.same_as
            and old.version == new.version
            and old.record
            and vetting.is_same_build(old, new)
        ):
            raise RejectedError("it is the build that is installed")
        if quest.goal:
            quest.goal(after)
        is_proved = quest.same_as and any(file.digest for file in quest.same_as.record)
        return after.with_check(
            new.name, "matches the old RECORD" if is_proved else vetting.proof(after, new)
        )

    def _with_dependencies(self, before: Draft, after: Draft, quest: Quest) -> Draft:
        if quest.depth > _DEEPEST:
            raise RejectedError("its dependencies go too deep")
        while unmet := [
            one for one in vetting.newly_unmet(before, after, quest.name) if _is_ours(one, quest)
        ]:
            # What can only fail, and at no cost, goes first.
            need = min(
                unmet,
                key=lambda one: (
                    not before.survey.catalog.is_anchor(one.name),
                    one.installed is None,
                ),
            )
            after = self._meet(after, need, quest)
        return after

    def _meet(self, draft: Draft, need: Need, quest: Quest) -> Draft:
        terms = Quest(
            need.name,
            f"{need.of} requires {need}",
            need.specifier,
            may_move_anchor=quest.may_move_anchor,
            depth=quest.depth + 1,
        )
        if need.name == quest.name:
            # Only a moving anchor takes along those that pin it.
            if not draft.survey.catalog.is_anchor(quest.name) or draft.installs_name(need.of.name):
                raise RejectedError(f"{need.of} requires {need}")
            return self._seek(draft, replace(terms, name=need.of.name, specifier=SpecifierSet()))
        pending = (*quest.pending, quest.name)
        try:
            return self._seek(draft, replace(terms, pending=pending))
        except RejectedError as error:
            is_anchor = draft.survey.catalog.is_anchor(need.name)
            why = (
                f"it requires {need}"
                if is_anchor
                else f"it requires {need}, but {error.reasons[0]}"
            )
            cause = RejectedError(why, wants=error.wants, is_unreachable=error.is_unreachable)
            if need.installed and need.installed.release and not error.is_unreachable:
                raise _OutOfRangeError(
                    cause, vetting.wants_newer(need.specifier, need.installed.release)
                ) from None
            raise cause from None

    def _without_objections(self, before: Draft, after: Draft, quest: Quest) -> Draft:
        handled: set[tuple[str, str]] = set()
        while not after.is_blind and (
            finding := next(vetting.objections(before, after, quest.name, quest.pending), None)
        ):
            refusal = RejectedError(next(iter(finding.evidence), finding.summary))
            if finding.key in handled:
                raise refusal
            handled.add(finding.key)
            try:
                after = self.complete(after, finding)
            except RejectedError as error:
                raise RejectedError(*refusal.reasons, is_unreachable=error.is_unreachable) from None
        return after

    def _step(self, quest: Quest, link: Link) -> InstallStep:
        return InstallStep(
            name=link.name,
            version=str(link.version),
            reason=quest.reason,
            source=link.origin,
            filename=link.filename,
            size=self.finder.size_of(link),
            is_download=not is_local(link.url),
            check="",
        )


def _is_ours(need: Need, quest: Quest) -> bool:
    """Whether this quest must see to a requirement, rather than a later step of the same remedy."""
    return need.name not in quest.pending and need.of.name not in quest.pending


def _in_range(
    draft: Draft, quest: Quest, links: Sequence[Link], old: Distribution | None
) -> list[Link]:
    """The wheels that the quest allows, and if possible only those that everyone's pins allow."""
    needs = [need for need in draft.survey.needs if need.name == quest.name]
    takes_previews = quest.specifier.prereleases or bool(
        old and old.release and old.release.is_prerelease
    )
    allowed = [
        link
        for link in links
        if quest.specifier.contains(link.version, True)
        and (takes_previews or not link.version.is_prerelease)
    ]
    if quest.same_as or draft.survey.catalog.is_anchor(quest.name):
        return allowed
    for group in (needs, [need for need in needs if need.is_met]):
        agreed = [
            one for one in allowed if all(n.specifier.contains(one.version, True) for n in group)
        ]
        if agreed:
            return agreed
    # One is tried all the same, so that the plan can say whose pin stands in the way.
    return nearest_first(allowed, old.release if old else None, "")[:1]


def _outranks_target(draft: Draft, distribution: Distribution) -> bool:
    interpreter = draft.environment.interpreter
    order = [
        one for one in interpreter.sys_path if one in (distribution.location, *interpreter.sites)
    ]
    return order[:1] == [distribution.location]
