"""Tells from pip's output why a source failed, and whether that may pass."""

import http.client
import re
from dataclasses import dataclass, replace
from typing import Literal

from fixenv.installers.pip_process import complaint_in
from fixenv.installers.pip_watching import Answer, Transcript
from fixenv.model.errors import FixenvError
from fixenv.model.secrets import without_credentials
from fixenv.model.text import last_line

Kind = Literal["final", "outage", "hiccup"]
"""Outages and hiccups may pass. pip has already retried an outage, and does not retry a hiccup."""


@dataclass(frozen=True)
class Failure:
    cause: str
    kind: Kind
    status: int | None = None

    def at(self, place: str) -> "Failure":
        return replace(self, cause=f"{without_credentials(place)}: {self.cause}")


_PASSING_STATUSES = (408, 425, 429)
_ADVICE = {
    401: ", so check the login",
    403: ", so check the login and its rights",
    407: ", so check the proxy's login",
}
_STATUS = re.compile(r"\b(\d{3}) (?:Client|Server) Error|(?:HTTP error|connection failed:) (\d{3})")
_RETRIED_STATUS = re.compile(r"too many (\d{3}) error responses")
_CUT_OFF = "the download was cut off"
# The first that matches. A group holds a detail worth quoting.
_CAUSES: tuple[tuple[str, str, Kind], ...] = (
    (
        r"certificate verify failed(?:: ([^(]*))?|certificate is not|doesn't match",
        "its certificate is not trusted{}, so check pip's `cert` setting",
        "final",
    ),
    (r"suitable TLS CA|TLS certificate file", "pip's certificate file is missing", "final"),
    (r"Exceeded \d+ redirects", "it redirects without end", "final"),
    (r"JSONDecodeError", "its page is not valid JSON", "final"),
    (r"Missing dependencies for SOCKS", "pip needs PySocks for a SOCKS proxy", "final"),
    (r"ProxyError|proxy.connection.(?:error|failed)", "the proxy cannot be reached", "outage"),
    (r"incomplete-download", _CUT_OFF, "outage"),
    (r"IncompleteRead|ChunkedEncodingError|Connection broken", _CUT_OFF, "hiccup"),
    (r"timed out|didn't respond within", "it timed out", "outage"),
    (r"closed without a reply|RemoteDisconnected", "it hung up without an answer", "outage"),
    (r"\[(?:Errno|WinError) -?\d+\] ([^'\")\n]+)", "the connection failed{}", "outage"),
    (r"\[SSL[^\]]*\] ([^'\"(\n]+)", "the secure connection failed{}", "outage"),
)
_NOT_FETCHED = re.compile(r"^\s*Could not fetch URL (\S+): (.*) - skipping", re.MULTILINE)
_NOT_A_PAGE = re.compile(r"Skipping page (\S+) because the \w+ request got Content-Type: (\S+)\. ")
_INSECURE = re.compile(r"The repository located at (\S+) is not a trusted or secure host")


def listing_failures(transcript: Transcript, label: str) -> list[Failure]:
    """What went wrong with each page. Raises if pip did not even get as far as asking."""
    output = transcript.output
    if transcript.status and "location(s) to search" not in output:
        raise _misconfigured(output)
    failures = [_explain(why).at(url) for url, why in _NOT_FETCHED.findall(output)]
    failures += [
        Failure(f"it is {kind.rstrip(';')}, and no page of links", "final").at(url)
        for url, kind in _NOT_A_PAGE.findall(output)
    ]
    failures += [
        Failure("pip ignores plain HTTP unless it is set as a `trusted-host`", "final").at(host)
        for host in dict.fromkeys(_INSECURE.findall(output))
    ]
    if transcript.silence:
        failures.append(_stalled(transcript).at(label))
    elif transcript.status and "No matching distribution" not in output:
        failures.append(_explain(_last_words(output)).at(label))
    return failures


def download_failure(transcript: Transcript, *, is_remote: bool) -> Failure:
    output = transcript.output
    if re.search(r"No space left on device|Disk quota exceeded|not enough space on the", output):
        raise FixenvError(
            "there is no room for the download",
            "Free some space, or point XDG_CACHE_HOME at a larger disk.",
        )
    if transcript.silence:
        return _stalled(transcript)
    if "(constraint)" in output:
        return Failure("your pip constraints rule it out", "final")
    if re.search(r"requires? a different python", output, re.IGNORECASE):
        return Failure("it requires another Python", "final")
    if re.search(r"DO NOT MATCH THE HASHES|Wheel .* is invalid|BadZipFile", output):
        return _wrong_content(transcript.wheel, is_listed_otherwise="THE HASHES" in output)
    if is_remote and "No matching distribution" in output:
        # The page that listed it a moment ago has failed since.
        statuses = [one.status for one in transcript.answers if one.status >= 400]
        gone = Failure("its page did not list it a second time", "hiccup")
        return _of_status(max(statuses)) if statuses else gone
    failure = _explain(_last_words(output), otherwise="final")
    return failure if is_remote else Failure(f"pip cannot read it: {complaint_in(output)}", "final")


def _wrong_content(answer: Answer | None, *, is_listed_otherwise: bool) -> Failure:
    if answer and "html" in answer.headers.get("content-type", ""):
        return Failure("the server sent a web page in its place, perhaps to log in", "final")
    if answer and answer.size is None and "transfer-encoding" not in answer.headers:
        # Only the end of the connection marks the end of such a file.
        return Failure(f"{_CUT_OFF}, or the file is damaged", "hiccup")
    if is_listed_otherwise:
        return Failure("its hash is not the one that the source lists", "final")
    return Failure("it is not a readable wheel", "final")


def _explain(words: str, otherwise: Kind = "outage") -> Failure:
    if match := _RETRIED_STATUS.search(words):
        return replace(_of_status(int(match[1])), kind="outage")
    if match := _STATUS.search(words):
        return _of_status(int(match[1] or match[2]))
    for pattern, cause, kind in _CAUSES:
        if match := re.search(pattern, words):
            detail = f" ({match[1].strip(' .')})" if match.lastindex else ""
            return Failure(without_credentials(cause.format(detail)), kind)
    is_network = re.search(r"connection-(failed|timeout)|ssl-verification|Max retries", words)
    return Failure(complaint_in(words), "outage" if is_network else otherwise)


def _of_status(status: int) -> Failure:
    phrase = f"HTTP {status} {http.client.responses.get(status, '')}".strip()
    is_passing = status >= 500 or status in _PASSING_STATUSES
    return Failure(phrase + _ADVICE.get(status, ""), "hiccup" if is_passing else "final", status)


def _stalled(transcript: Transcript) -> Failure:
    return Failure(f"it stalled for {transcript.silence:g} s", "outage")


def _last_words(output: str) -> str:
    """What pip said as it gave up, without the source lines that a traceback quotes."""
    if "Traceback (most recent call last)" in output:
        return last_line(output)
    start = re.search(r"(?im)^\s*error: ", output)
    return output[start.start() if start else 0 :].strip()


def _misconfigured(output: str) -> FixenvError:
    # pip goes on to quote the faulty line, which may hold a password.
    is_unreadable = "Configuration file" in output
    file = re.search(r"""(?:errors: |file: |from |characters in )['"]?(.+?)(?:['"]|\.?$)""", output)
    complaint = complaint_in(output)
    if is_unreadable:
        complaint = f"it cannot read {file[1] if file else 'its configuration file'}"
    return FixenvError(f"pip failed: {complaint}", "Check pip's configuration.")
