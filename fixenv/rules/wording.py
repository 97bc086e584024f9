"""Lines of evidence that several rules show."""

import os
from collections.abc import Sequence

from fixenv.binaries.demangle import demangle
from fixenv.model.environment import Environment
from fixenv.model.loading import Problem
from fixenv.model.probes import ProbeResult
from fixenv.model.text import count, listing
from fixenv.rules.evidence import Evidence, grouped
from fixenv.rules.faults import Fault

_MOST_LINES = 3
_LONGEST_NAME = 160


def describe_faults(evidence: Evidence, faults: Sequence[Fault]) -> tuple[str, ...]:
    """One line for each library at fault, with the first file that needs it."""
    lines = []
    for group in grouped(faults, lambda one: (one.problem.kind, one.problem.soname)).values():
        others = len({one.problem.needed_by for one in group}) - 1
        line = describe_problem(evidence.environment, group[0].problem)
        lines.append(f"{line}; {count(others, 'more file')} alike" if others else line)
    return shortened(lines, "library problem")


def describe_problem(environment: Environment, problem: Problem) -> str:
    file = environment.shown(problem.needed_by)
    if problem.kind == "library":
        other = f" ({problem.detail} is for another platform)" if problem.detail else ""
        return f"{file} needs {problem.soname}, which the loader does not find{other}"
    if problem.kind in ("foreign", "corrupt"):
        return f"{environment.shown(problem.library)} cannot be loaded: {problem.detail}"
    noun = "symbol" if problem.kind == "symbols" else "version"
    name = _readable(problem.names[0]) if noun == "symbol" else f"version {problem.names[-1]}"
    more = f" (and {count(len(problem.names) - 1, f'more {noun}')})" if problem.names[1:] else ""
    if not (problem.library or problem.soname):
        return f"{file} needs {name}, which no library that it loads has{more}"
    return f"{file} needs {name}, which {_library(environment, problem)} does not have{more}"


def describe_failure(result: ProbeResult) -> str:
    started = " without this terminal's library paths" if result.probe.launch == "bare" else ""
    return f"{result.probe.description} fails{started}: {result.error}"


def describe_files(names: Sequence[str], state: str) -> str:
    return f"{listing(names, 3)} {'is' if len(names) == 1 else 'are'} {state}"


def shortened(lines: Sequence[str], noun: str) -> tuple[str, ...]:
    if len(lines) <= _MOST_LINES + 1:
        return tuple(lines)
    return *lines[:_MOST_LINES], f"and {count(len(lines) - _MOST_LINES, f'more {noun}')}"


def _readable(symbol: str) -> str:
    name = demangle(symbol)
    return name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME].partition("(")[0] + "(...)"


def _library(environment: Environment, problem: Problem) -> str:
    if owner := problem.library and environment.owner_of(problem.library):
        return f"{os.path.basename(problem.library)} of {owner}"
    return problem.library or problem.soname
