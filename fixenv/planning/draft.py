"""A plan in the making, together with the environment as it would then be."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from fixenv.environment.survey import Survey
from fixenv.model.distribution import Distribution
from fixenv.model.environment import Environment
from fixenv.model.files import PendingFile, is_inside
from fixenv.model.hooks import Preload
from fixenv.model.plan import InstallStep, Permission, RemoveStep
from fixenv.rules.judging import Diagnosis, judge


class RejectedError(Exception):
    """This way does not work. The planner notes why, and tries the next."""

    def __init__(
        self, *reasons: str, wants: Iterable[Permission] = (), is_unreachable: bool = False
    ) -> None:
        super().__init__(*reasons)
        self.reasons = reasons
        self.wants = frozenset(wants)
        self.is_unreachable = is_unreachable

    @classmethod
    def joining(cls, errors: Iterable["RejectedError"]) -> "RejectedError":
        each = list(errors)
        return cls(
            *dict.fromkeys(reason for error in each for reason in error.reasons),
            wants=(permission for error in each for permission in error.wants),
            is_unreachable=any(error.is_unreachable for error in each),
        )

    def about(self, subject: str) -> "RejectedError":
        reason = f"{subject}: {self.reasons[0]}"
        return RejectedError(reason, wants=self.wants, is_unreachable=self.is_unreachable)


@dataclass(frozen=True, eq=False)
class Draft:
    origin: Diagnosis
    environment: Environment
    removals: tuple[RemoveStep, ...] = ()
    installs: tuple[InstallStep, ...] = ()
    needs: frozenset[Permission] = frozenset()
    is_blind: bool = False
    """Whether it has a wheel too large to have been read, so that binaries prove nothing."""

    @cached_property
    def survey(self) -> Survey:
        if self.environment is self.origin.survey.environment:
            return self.origin.survey
        return Survey(self.environment, self.origin.survey.catalog)

    @cached_property
    def verdict(self) -> Diagnosis:
        """A static diagnosis of the environment as it would be."""
        return judge(self.survey, proven=self.origin.needed_files)

    def installs_name(self, name: str) -> bool:
        return any(step.name == name for step in self.installs)

    def without(self, name: str, reason: str) -> "Draft":
        """Remove every copy of a distribution from the target, but for files that others share."""
        environment = self.environment
        copies = environment.own_copies(name)
        staying = tuple(one for one in environment.distributions if one not in copies)
        steps = []
        for copy in copies:
            paths = set(copy.paths).difference(*(other.paths for other in staying))
            self._refuse_outside(copy, paths)
            steps.append(RemoveStep(str(copy), reason, (*sorted(paths), copy.metadata_path), copy))
        files = environment.files.changed((path for step in steps for path in step.paths), {})
        after = replace(environment, distributions=staying, files=files)
        return replace(self, environment=after, removals=(*self.removals, *steps))

    def without_leftovers(self, paths: tuple[str, ...], reason: str) -> "Draft":
        environment = self.environment
        after = replace(
            environment,
            leftovers=tuple(one for one in environment.leftovers if one.path not in paths),
            distributions=tuple(
                one for one in environment.distributions if one.metadata_path not in paths
            ),
        )
        step = RemoveStep(", ".join(map(environment.shown, paths)), reason, paths)
        return replace(self, environment=after, removals=(*self.removals, step))

    def with_wheel(
        self, step: InstallStep, distribution: Distribution, files: Mapping[str, PendingFile]
    ) -> "Draft":
        cleared = self.without(step.name, step.reason)
        after = replace(
            cleared.environment,
            distributions=(distribution, *cleared.environment.distributions),
            files=cleared.environment.files.changed((), files),
        )
        return replace(
            cleared,
            environment=after,
            installs=(*self.installs, step),
            is_blind=self.is_blind or not step.wheel,
        )

    def with_check(self, name: str, check: str) -> "Draft":
        installs = (replace(one, check=check) if one.name == name else one for one in self.installs)
        return self._same_environment(replace(self, installs=tuple(installs)))

    def needing(self, permission: Permission) -> "Draft":
        return self._same_environment(replace(self, needs=self.needs | {permission}))

    def with_preloads(self, preloads: Iterable[Preload]) -> "Draft":
        after = replace(self.environment, preloads=tuple(dict.fromkeys(preloads)))
        return replace(self, environment=after)

    def _same_environment(self, other: "Draft") -> "Draft":
        # Judging an environment is the slow part of planning, so hand on what is known of it.
        known = {name: one for name, one in vars(self).items() if name in ("survey", "verdict")}
        vars(other).update(known)
        return other

    def _refuse_outside(self, copy: Distribution, paths: Iterable[str]) -> None:
        interpreter, files = self.environment.interpreter, self.environment.files
        roots = (os.path.realpath(interpreter.prefix), *interpreter.sites)
        for path in paths:
            real = files.canonical(path)
            if not any(is_inside(real, root) for root in roots) and os.path.lexists(path):
                raise RejectedError(f"{copy} lists {real}, which is outside the environment")
