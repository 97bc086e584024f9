"""Measures `fixenv diagnose --static` against `import torch`, in an environment that has torch."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import toolbox


class Subject(NamedTuple):
    title: str
    command: "list[str]"
    exit_codes: "tuple[int, ...]"


class Sample(NamedTuple):
    seconds: float
    megabytes: float


def measure(subject: Subject, folder: str) -> Sample:
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        child = subprocess.Popen(subject.command, cwd=folder, stdout=output, stderr=output)
        # The peak is that of the largest process: the child, or one that it waited for.
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in subject.exit_codes:
            output.seek(0)
            toolbox.fail(f"`{subject.title}` failed:\n{output.read().decode(errors='replace')}")
    return Sample(seconds, usage.ru_maxrss * 1024 / 1e6)


def compare(prefix: Path, runs: int, scratch: str) -> "dict[str, list[Sample]]":
    diagnose = [*toolbox.FIXENV, "diagnose", "--static", "--prefix", str(prefix)]
    # torch gets bytecode, as in daily use, but none is written into the environment.
    python = [str(prefix / "bin" / "python"), "-X", f"pycache_prefix={scratch}/bytecode"]
    subjects = [
        Subject("fixenv diagnose --static", diagnose, (0, 1)),
        Subject("import torch", [*python, "-E", "-c", "import torch"], (0,)),
    ]
    # They take turns, so that other load falls on both. The first round only warms the caches.
    rounds = [[measure(subject, scratch) for subject in subjects] for _ in range(runs + 1)]
    return {one.title: [row[n] for row in rounds[1:]] for n, one in enumerate(subjects)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", metavar="DIR", type=Path, required=True, help="its folder")
    parser.add_argument("--runs", metavar="N", type=int, default=7, help="of each command (7)")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if not (arguments.prefix / "bin" / "python").exists():
        parser.error(f"{arguments.prefix} has no bin/python")
    toolbox.prepare()
    with tempfile.TemporaryDirectory(prefix="fixenv-benchmark-") as scratch:
        results = compare(arguments.prefix.resolve(), arguments.runs, scratch)
    print(f"| Command | Median of {arguments.runs} | Range | Peak RSS |\n|---|---|---|---|")
    for title, samples in results.items():
        times = [sample.seconds for sample in samples]
        peak = max(sample.megabytes for sample in samples)
        print(
            f"| `{title}` | {statistics.median(times):.2f} s "
            f"| {min(times):.2f} to {max(times):.2f} s | {peak:.0f} MB |"
        )


if __name__ == "__main__":
    main()
