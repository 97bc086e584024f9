"""Has pip compile a source release into a wheel, with the target's Python and its own packages."""

import os
import re
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from fixenv.environment.children import run_child
from fixenv.installers.failures import listing_failures
from fixenv.installers.finder import UnusableWheelError
from fixenv.installers.pip_watching import watch_pip
from fixenv.installers.sources import Source
from fixenv.model.distribution import parse_version
from fixenv.model.errors import SourceUnreachableError
from fixenv.model.interpreter import Interpreter
from fixenv.model.progress import Progress
from fixenv.model.secrets import without_credentials
from fixenv.model.text import last_line

# flash-attn takes hours.
_BUILD_TIME_LIMIT = 12 * 3600
_LIST_TIME_LIMIT = 300
_COMPLAINT = re.compile(r"(?m)^.*(?:\berror: (?!subprocess-exited)|Error: ).*")


@dataclass(frozen=True)
class Build:
    name: str
    version: Version
    source: Source
    pip: str
    tools: Sequence[str]
    """Wheels of build tools that the target lacks. They are lent to the build, not installed."""
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Builder:
    interpreter: Interpreter
    variables: Mapping[str, str]
    folder: str
    progress: Progress

    def versions(self, source: Source, name: str) -> list[Version]:
        """The source releases on offer."""
        arguments = ["index", "versions", "-vv", "--no-binary", ":all:", "--", name]
        transcript = watch_pip(arguments, self._variables_for(source), _LIST_TIME_LIMIT)
        listed = re.findall(r"(?m)^Available versions: (.*)", transcript.output)
        for failure in () if listed else listing_failures(transcript, source.label):
            if failure.kind != "final":
                raise SourceUnreachableError(failure.cause)
        return [one for one in map(parse_version, "".join(listed).split(", ")) if one]

    def build(self, build: Build) -> str:
        self.progress.working(f"Compiling {build.name} {build.version}, which takes minutes")
        wheels, tools = (tempfile.mkdtemp(dir=self.folder) for _ in range(2))
        for tool in build.tools:
            with zipfile.ZipFile(tool) as archive:
                archive.extractall(tools)
        # Isolation would compile against another torch, and the cache holds builds for others.
        command = [
            *(self.interpreter.executable, "-B", build.pip, "wheel", "--wheel-dir", wheels),
            *("--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-binary", ":all:"),
            f"{build.name}=={build.version}",
        ]
        variables = {**build.variables, **self._variables_for(build.source), "PYTHONPATH": tools}
        variables["PATH"] = os.pathsep.join(
            (self.interpreter.scheme["scripts"], variables.get("PATH", ""))
        )
        finished = run_child(command, variables, _BUILD_TIME_LIMIT)
        built = list(Path(wheels).glob("*.whl"))
        if finished.status != 0 or not built:
            output = finished.output + finished.errors
            complaint = _COMPLAINT.search(output)
            reason = complaint[0].strip() if complaint else last_line(output)
            raise UnusableWheelError(f"it does not compile: {without_credentials(reason)[:400]}")
        return str(built[0])

    def _variables_for(self, source: Source) -> dict[str, str]:
        scratch = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), self.folder)
        return {**self.variables, **dict(source.settings), **scratch}
