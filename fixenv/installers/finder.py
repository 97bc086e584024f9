"""Lists and fetches wheels through pip, which brings the user's certificates, proxy and logins."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from fixenv.environment.children import run_child, started
from fixenv.environment.tags import accepted_tags
from fixenv.installers.pip_process import PIP, complaint_in, target_options
from fixenv.installers.sources import Source, is_local, local_path
from fixenv.model.errors import FixenvError, SourceUnreachableError
from fixenv.model.interpreter import Interpreter
from fixenv.model.progress import Progress

_TIME_LIMIT = 900
# pip has no command that lists files, but its debug log has long had these lines.
_FOUND = re.compile(r"^\s*Found link (\S+)(?: \(from (\S+)\))?", re.MULTILINE)
_FOUND_LOCALLY = re.compile(r"^\s*Local files found: (.*)", re.MULTILINE)
_NOT_FETCHED = re.compile(r"^\s*Could not fetch URL (\S+): (.*) - skipping", re.MULTILINE)
_PROGRESS = re.compile(r"Progress (\d+) of (\d+)")
_FINAL_ANSWER = re.compile(
    r"\b(40[134]|410)\b.*(Client Error|while getting)|HTTP error (40[134]|410)"
)


class UnusableWheelError(FixenvError):
    """This wheel cannot be had or used, and trying again will not help."""


@dataclass(frozen=True)
class Link:
    name: str
    version: Version
    filename: str
    url: str
    source: Source
    origin: str
    """Where it is from, as a plan shows it."""
    platforms: tuple[str, ...]


@dataclass(frozen=True)
class Listing:
    links: tuple[Link, ...]
    """Wheels for this interpreter. For each version, the best suited comes first."""
    refusals: tuple[str, ...]
    outages: tuple[str, ...]


class Finder:
    """Remembers its answers, and keeps what it downloads in `folder`."""

    def __init__(
        self,
        interpreter: Interpreter,
        variables: Mapping[str, str],
        folder: str,
        progress: Progress,
    ) -> None:
        self._interpreter = interpreter
        self._variables = variables
        self._folder = folder
        self._progress = progress
        self._listings: dict[tuple[Source, str], Listing] = {}
        self._files: dict[Link, str] = {}
        self._sizes: dict[Link, int] = {}
        self._requirements: dict[Link, tuple[str, ...]] = {}

    def list_wheels(self, source: Source, name: str) -> Listing:
        if (source, name) not in self._listings:
            self._progress.working(f"Looking for {name} in {source.label}")
            command = [
                *PIP,
                "index",
                "versions",
                "-vv",
                *target_options(self._interpreter),
                "--",
                name,
            ]
            finished = run_child(command, self._variables_for(source), _TIME_LIMIT)
            output = finished.output + finished.errors
            if finished.status and "location(s) to search" not in output:
                raise FixenvError(
                    f"pip failed: {complaint_in(output)}", "Check pip's configuration."
                )
            self._listings[source, name] = self._parse(
                source, name, output, finished.status is None
            )
        return self._listings[source, name]

    def size_of(self, link: Link) -> int:
        """Known once `fetch` has been called, even if it stopped at its limit."""
        return self._sizes[link]

    def fetch(self, link: Link, limit: int | None = None) -> str | None:
        """Download a wheel and return its path, or None if it is larger than `limit`."""
        is_remote = not is_local(link.url)
        if link in self._files or (limit is not None and self._sizes.get(link, 0) > limit):
            return self._files.get(link)
        self._progress.working(f"Fetching {link.filename}")
        folder = tempfile.mkdtemp(dir=self._folder)
        command = [*PIP, "download", "--progress-bar=raw", "--dest", folder, *self._request(link)]
        lines = []
        variables = {**self._variables_for(link.source), "TMPDIR": self._folder}
        with started(command, variables, subprocess.PIPE, subprocess.STDOUT) as process:
            for raw in process.stdout or ():
                line = raw.decode(errors="replace")
                if not (is_remote and (progress := _PROGRESS.match(line))):
                    lines.append(line)
                    continue
                done, total = int(progress[1]), int(progress[2])
                self._sizes[link] = total
                if limit is not None and total > limit:
                    return None
                self._progress.downloading(link.filename, done, total)
            process.wait()
        saved = list(Path(folder).glob("*.whl"))
        if process.returncode or not saved:
            raise _failure(link, "".join(lines))
        self._files[link], self._sizes[link] = str(saved[0]), saved[0].stat().st_size
        return self._files[link]

    def requirements_of(self, link: Link) -> tuple[str, ...]:
        """What a large wheel requires, read by range requests where the server allows."""
        if link not in self._requirements:
            self._progress.working(f"Reading the requirements of {link.filename}")
            folder = tempfile.mkdtemp(dir=self._folder)
            report = Path(folder, "report.json")
            command = [
                *(*PIP, "install", "--dry-run", "--ignore-installed", "--use-feature=fast-deps"),
                *("--no-user", "--target", folder, "--report", str(report), *self._request(link)),
            ]
            finished = run_child(command, self._variables_for(link.source), _TIME_LIMIT)
            if finished.status != 0:
                raise _failure(link, finished.output + finished.errors)
            metadata = json.loads(report.read_bytes())["install"][0]["metadata"]
            self._requirements[link] = tuple(metadata.get("requires_dist", ()))
        return self._requirements[link]

    def _request(self, link: Link) -> list[str]:
        # Asked by name, pip checks the index's hash and uses the index's credentials.
        wanted = local_path(link.url) if is_local(link.url) else f"{link.name}==={link.version}"
        return ["--no-deps", *target_options(self._interpreter, link.platforms), "--", wanted]

    def _variables_for(self, source: Source) -> dict[str, str]:
        return {**self._variables, **dict(source.settings)}

    def _parse(self, source: Source, name: str, output: str, timed_out: bool) -> Listing:
        accepted, ranked = accepted_tags(self._interpreter), []
        paths = re.findall(r"(.+?\.whl)(?:, |$)", ", ".join(_FOUND_LOCALLY.findall(output)))
        local = [(Path(path).as_uri(), "") for path in paths if os.path.isabs(path)]
        for url, page in (*_FOUND.findall(output), *local):
            filename = unquote(urlsplit(url).path.rpartition("/")[2])
            try:
                project, version, _, tags = parse_wheel_filename(filename)
            except InvalidWheelFilename:
                continue
            ranks = [accepted[str(tag)] for tag in tags if str(tag) in accepted]
            if ranks and project == canonicalize_name(name):
                platforms = tuple(sorted({tag.platform for tag in tags} - {"any"}))
                origin = _origin(source, url, page)
                link = Link(name, version, filename, url, source, origin, platforms)
                ranked.append((min(ranks), not is_local(url), link))
        links = {link.url: link for *_, link in sorted(ranked, key=lambda one: one[:2])}
        failures = [f"{url}: {_brief(why)}" for url, why in _NOT_FETCHED.findall(output)]
        failures += [f"{source.label} did not answer within {_TIME_LIMIT} s"] if timed_out else []
        refusals = [one for one in failures if _FINAL_ANSWER.search(one)]
        return Listing(
            tuple(links.values()),
            tuple(one for one in refusals if ": 404 " not in one),
            tuple(one for one in failures if one not in refusals),
        )


def _origin(source: Source, url: str, page: str) -> str:
    if source.settings and not source.label.startswith(("uv's", "pip's")):
        return source.label
    if is_local(url):
        return os.path.dirname(local_path(url))
    return urlsplit(page or url).netloc.rpartition("@")[2]


def _brief(reason: str) -> str:
    """The heart of a nested urllib3 message."""
    inner = re.search(r"\[Errno -?\d+\] ([^'\")]+)|\[SSL[^\]]*\] ([^'\"(]+)", reason)
    return (inner[1] or inner[2]).strip() if inner else reason.partition(" for url:")[0]


def _failure(link: Link, output: str) -> FixenvError:
    if "(constraint)" in output:
        return UnusableWheelError("your pip constraints rule it out")
    if "DO NOT MATCH THE HASHES" in output:
        return UnusableWheelError("its hash is not the one that the source lists")
    complaint = _brief(complaint_in(output))
    if is_local(link.url) or _FINAL_ANSWER.search(output) or "is invalid" in complaint:
        return UnusableWheelError(f"pip could not fetch it: {complaint}")
    return SourceUnreachableError(f"could not download {link.filename}: {complaint}")
