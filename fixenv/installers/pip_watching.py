"""Runs pip against a source, follows what it does, and ends it if it falls silent."""

import json
import queue
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fixenv.child import pip_launcher
from fixenv.environment.children import started

_PROGRESS = re.compile(r"Progress (\d+) of (\d+)")
_DOWNLOADING = re.compile(r"\s*Downloading (\S+)")


@dataclass(frozen=True)
class Answer:
    """The head of an HTTP response."""

    status: int
    headers: Mapping[str, str]

    @property
    def size(self) -> int | None:
        text = self.headers.get("content-length", "")
        return int(text) if text.isdecimal() else None

    @property
    def fingerprint(self) -> str:
        """Changes whenever the file does. Empty if the server promises no such thing."""
        tag, modified = self.headers.get("etag", ""), self.headers.get("last-modified", "")
        # A file that was written in this very second may be written again within it.
        is_dated = modified not in ("", self.headers.get("date"))
        is_tagged = tag and not tag.startswith("W/")
        return f"{tag} {modified} {self.size}" if is_tagged or is_dated else ""


@dataclass
class Transcript:
    """What one run of pip has done so far."""

    lines: list[str] = field(default_factory=list, repr=False)
    answers: list[Answer] = field(default_factory=list)
    wheel: Answer | None = None
    """The answer whose body pip takes for the wheel."""
    received: int = 0
    has_metadata: bool = False
    """Whether the index serves the wheel's metadata as a file of its own."""
    status: int | None = None
    """None unless pip came to its own end."""
    silence: float = 0
    """The seconds after which it was ended, if it was for that."""

    @property
    def was_stopped(self) -> bool:
        return self.status is None and not self.silence

    @property
    def output(self) -> str:
        return "\n".join(self.lines)

    def note(self, line: str) -> None:
        if line.startswith(pip_launcher.MARK):
            self.answers.append(Answer(*json.loads(line.removeprefix(pip_launcher.MARK))))
        elif progress := _PROGRESS.match(line):
            self.received = int(progress[1])
        elif (download := _DOWNLOADING.match(line)) and self.answers:
            if ".metadata" in download[1].rpartition(".whl")[2]:
                self.has_metadata = True
            else:
                self.wheel = self.answers[-1]
        else:
            self.lines.append(line)


def watch_pip(
    arguments: Sequence[str],
    variables: Mapping[str, str],
    patience: float,
    should_stop: Callable[[Transcript], bool] = lambda _: False,
) -> Transcript:
    """pip's own time limit is for one read, so a server that sends a trickle never reaches it."""
    transcript, lines = Transcript(), queue.SimpleQueue[bytes]()
    command = [sys.executable, pip_launcher.__file__, *arguments]
    with started(command, variables, subprocess.PIPE, subprocess.STDOUT) as process:
        # A thread, because Windows cannot wait on a pipe with a time limit.
        threading.Thread(target=_relay, args=(process.stdout, lines), daemon=True).start()
        try:
            while line := lines.get(timeout=patience):
                transcript.note(line.decode(errors="replace").rstrip())
                if should_stop(transcript):
                    return transcript
            transcript.status = process.wait(patience)
        except (queue.Empty, subprocess.TimeoutExpired):
            transcript.silence = patience
    return transcript


def _relay(stream: Iterable[bytes], lines: "queue.SimpleQueue[bytes]") -> None:
    try:
        for line in stream:
            lines.put(line)
    except (OSError, ValueError):
        pass  # The pipe was closed, as pip is no longer wanted.
    finally:
        lines.put(b"")
