"""Lists and fetches wheels through pip, which brings the user's certificates, proxy and logins."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from fixenv.environment.tags import accepted_tags
from fixenv.installers.failures import Failure, download_failure, listing_failures
from fixenv.installers.links import Link, Listing, read_links
from fixenv.installers.pip_process import target_options
from fixenv.installers.pip_watching import Transcript, watch_pip
from fixenv.installers.places import is_local, local_path
from fixenv.installers.sources import Source, only_page
from fixenv.installers.wheel_cache import cache_key, open_wheel_cache
from fixenv.installers.wheel_metadata import metadata_of_wheel
from fixenv.model.errors import FixenvError, SourceUnreachableError
from fixenv.model.interpreter import Interpreter
from fixenv.model.progress import Progress

__all__ = ["Finder", "Link", "Listing", "UnusableWheelError"]

_PATIENCE = 300.0
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 16.0


class UnusableWheelError(FixenvError):
    """This wheel cannot be had or used, and trying again will not help."""


class Finder:
    """Remembers its answers, and hands out each wheel in a folder of its own under `folder`.

    `variables` are those of `finding_variables`. `patience` is how long pip may stay silent.
    """

    def __init__(
        self,
        interpreter: Interpreter,
        variables: Mapping[str, str],
        folder: str,
        progress: Progress,
        *,
        patience: float | None = None,
    ) -> None:
        self._interpreter = interpreter
        self._variables = {**variables, **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), folder)}
        self._folder = folder
        self._progress = progress
        self._patience = patience or max(_PATIENCE, 2 * _number(variables.get("PIP_TIMEOUT")))
        self._cache = open_wheel_cache(variables)
        self._listings: dict[tuple[Source, str], Listing] = {}
        self._files: dict[Link, Path] = {}
        self._sizes: dict[Link, int] = {}
        self._failures: dict[Link, Failure] = {}
        self._readable_in_part: set[Link] = set()
        self._requirements: dict[Link, tuple[str, ...]] = {}

    def list_wheels(self, source: Source, name: str) -> Listing:
        if not source.serves(name):
            return Listing((), (), ())
        if (source, name) not in self._listings:
            self._progress.working(f"Looking for {name} in {source.label}")
            self._listings[source, name] = self._list(source, name)
        return self._listings[source, name]

    def size_of(self, link: Link) -> int:
        """Known once `fetch` has been called, even if it stopped at its limit."""
        return self._sizes[link]

    def fetch(self, link: Link, limit: int | None = None) -> str | None:
        """Download a wheel and return its path, or None if it is remote and larger than `limit`."""
        if link not in self._files and not self._exceeds(link, limit):
            self._progress.working(f"Fetching {link.filename}")
            self._persist(link, lambda: self._download(link, limit))
        return None if self._exceeds(link, limit) else str(self._files[link])

    def requirements_of(self, link: Link) -> tuple[str, ...]:
        """What a large wheel requires, read without the rest of it where the server allows."""
        if link not in self._requirements:
            self._progress.working(f"Reading the requirements of {link.filename}")
            if link in self._readable_in_part and link not in self._files:
                self._persist(link, lambda: self._read_in_part(link))
            else:
                # pip would download all of it too, and then throw it away.
                metadata = metadata_of_wheel(self.fetch(link) or "")
                self._requirements[link] = tuple(metadata.get("requires_dist", ()))
        return self._requirements[link]

    def _list(self, source: Source, name: str) -> Listing:
        arguments = ["index", "versions", "-vv", *target_options(self._interpreter), "--", name]
        for _ in self._attempts():
            transcript = watch_pip(arguments, self._variables_for(source), self._patience)
            failures = listing_failures(transcript, source.label)
            if not any(one.kind == "hiccup" for one in failures):
                break
        # An index says 404 of a package that it lacks, and so does a recipe's source of a page.
        is_users_address = "://" in source.label
        failures = [one for one in failures if one.status != 404 or is_users_address]
        links = read_links(transcript.output, source, name, accepted_tags(self._interpreter))
        return Listing(
            tuple(link for link in links if not link.is_yanked),
            tuple(one.cause for one in failures if one.kind == "final"),
            tuple(one.cause for one in failures if one.kind != "final"),
            tuple(link for link in links if link.is_yanked),
        )

    def _download(self, link: Link, limit: int | None) -> Failure | None:
        if is_local(link.url) and not (link.listed_hash or self._variables.get("PIP_CONSTRAINT")):
            return self._copy(link)
        key = cache_key(link, None)
        path, transcript = self._receive(link, limit, key, stops_if_cached=not key)
        if transcript.was_stopped and not self._exceeds(link, limit):
            # Without a hash in the address, only the server's answer can name the entry.
            path, transcript = self._receive(link, limit, cache_key(link, transcript.wheel))
        if transcript.was_stopped:
            return None
        saved = sorted(path.parent.glob("*.whl"), key=lambda one: one == path)
        if transcript.status != 0 or not saved:
            return download_failure(transcript, is_remote=not is_local(link.url))
        if saved[1:]:
            # pip has preferred another build of this version to the cached one.
            path.unlink()
        self._files[link], self._sizes[link] = saved[0], saved[0].stat().st_size
        if transcript.wheel and saved == [path]:
            self._cache.store(cache_key(link, transcript.wheel), path)
        return None

    def _copy(self, link: Link) -> Failure | None:
        """With no hash or constraint for pip to check, starting it would only cost time."""
        path = Path(tempfile.mkdtemp(dir=self._folder), link.filename)
        if not os.access(local_path(link.url), os.R_OK):
            return Failure("it cannot be read", "final")
        shutil.copyfile(local_path(link.url), path)
        with contextlib.suppress(InvalidSpecifier):
            pythons = SpecifierSet(metadata_of_wheel(str(path)).get("requires_python", ""))
            if self._interpreter.version_text not in pythons:
                return Failure("it requires another Python", "final")
        self._files[link], self._sizes[link] = path, path.stat().st_size
        return None

    def _receive(
        self, link: Link, limit: int | None, key: str, *, stops_if_cached: bool = False
    ) -> tuple[Path, Transcript]:
        """pip checks a cached file against the source's hash and the constraints, as any other."""

        def should_stop(transcript: Transcript) -> bool:
            if (answer := transcript.wheel) is None:
                return False
            self._sizes[link] = answer.size or 0
            if transcript.has_metadata or answer.headers.get("accept-ranges") == "bytes":
                self._readable_in_part.add(link)
            if self._exceeds(link, limit):
                return True
            if transcript.received:
                self._progress.downloading(link.filename, transcript.received, answer.size or 0)
            return stops_if_cached and self._cache.has(cache_key(link, answer))

        path = Path(tempfile.mkdtemp(dir=self._folder), link.filename)
        self._cache.restore(key, path)
        arguments = ["download", "--progress-bar=raw", "--dest", str(path.parent)]
        return path, self._ask(link, arguments, should_stop)

    def _read_in_part(self, link: Link) -> Failure | None:
        # The report holds the wheel's address, tokens and all, so it must not linger.
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            report = Path(folder, "report.json")
            arguments = [
                *("install", "--dry-run", "--ignore-installed", "--use-feature=fast-deps"),
                *("--progress-bar=raw", "--no-user", "--target", folder, "--report", str(report)),
            ]
            transcript = self._ask(link, arguments, lambda _: False)
            if transcript.status != 0:
                return download_failure(transcript, is_remote=True)
            metadata = json.loads(report.read_bytes())["install"][0]["metadata"]
        self._requirements[link] = tuple(metadata.get("requires_dist", ()))
        return None

    def _ask(
        self, link: Link, arguments: Sequence[str], should_stop: Callable[[Transcript], bool]
    ) -> Transcript:
        # Asked by name, pip checks the index's hash and uses the index's credentials.
        wanted = link.url if is_local(link.url) else f"{link.name}==={link.version}"
        options = ["--no-deps", *target_options(self._interpreter, link.platforms)]
        variables = self._variables_for(link.source)
        variables.update(only_page(variables, link.page) if link.page else {})
        return watch_pip(
            [*arguments, *options, "--", wanted], variables, self._patience, should_stop
        )

    def _persist(self, link: Link, attempt: Callable[[], Failure | None]) -> None:
        """Try until it works or is hopeless. The planner asks often, so a failure is remembered."""
        failure = self._failures.get(link)
        for _ in () if failure else self._attempts():
            failure = attempt()
            if failure is None or failure.kind != "hiccup":
                break
        if failure:
            self._failures[link] = failure
            if failure.kind == "final":
                raise UnusableWheelError(failure.cause)
            raise SourceUnreachableError(f"could not download {link.filename}: {failure.cause}")

    def _attempts(self) -> Iterator[None]:
        yield
        for number in range(int(_number(self._variables.get("PIP_RETRIES")))):
            time.sleep(min(_FIRST_PAUSE * 2**number, _LONGEST_PAUSE))
            yield

    def _exceeds(self, link: Link, limit: int | None) -> bool:
        return limit is not None and not is_local(link.url) and self._sizes.get(link, 0) > limit

    def _variables_for(self, source: Source) -> dict[str, str]:
        return {**self._variables, **dict(source.settings)}


def _number(text: str | None) -> float:
    try:
        return float(text or 0)
    except ValueError:
        # pip will complain of it in its own words.
        return 0
