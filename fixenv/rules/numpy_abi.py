import re
from collections.abc import Iterator

from fixenv.catalog.recipes import AbiBreak
from fixenv.model.distribution import Distribution
from fixenv.model.findings import Finding, Install, Remedy
from fixenv.model.text import listing
from fixenv.rules.evidence import Evidence
from fixenv.rules.rule import Rule
from fixenv.rules.wording import shortened


def check(evidence: Evidence) -> Iterator[Finding]:
    for abi in evidence.catalog.abi_break:
        base = evidence.environment.active.get(abi.name)
        if base and base.name not in evidence.culprits:
            yield from _judge(evidence, abi, base, evidence.survey.is_past(abi))


def _judge(
    evidence: Evidence, abi: AbiBreak, base: Distribution, is_new: bool
) -> Iterator[Finding]:
    active = evidence.environment.active
    marked = {
        name: f"{evidence.environment.shown(path)} looks for the C API in {abi.old_marker}, "
        f"which {base.name} {abi.since} moved"
        for name, one in active.items()
        if is_new and one is not base and name not in evidence.culprits
        if (path := evidence.survey.built_for_old_abi(one, abi))
    }
    seen = dict(_complaints(evidence, abi, base, set(marked)))
    certain = sorted({*seen, *(name for name in marked if not evidence.has_passed(name))})
    for names, is_error in ((certain, True), (sorted(marked.keys() - set(certain)), False)):
        if not names:
            continue
        rebuild: Remedy = tuple(Install(name) for name in names)
        move = Install(base.name, f"<{abi.since}" if is_new else f">{base.version}")
        verb = "were" if names[1:] else "was"
        lines = [line for name in names for line in (marked.get(name), seen.get(name)) if line]
        yield Finding(
            RULE.name,
            "error" if is_error else "warning",
            names[0],
            f"{listing(str(active[name]) for name in names)} {verb} built "
            f"for {'an older' if is_new else 'a newer'} {base.name} than {base.version}",
            shortened(lines, "sign"),
            remedies=((move,), rebuild),
            advice=f"Install {base.name}{move.specifier}, or other releases of {listing(names)}.",
            culprits=frozenset(names),
        )


def _complaints(
    evidence: Evidence, abi: AbiBreak, base: Distribution, marked: set[str]
) -> Iterator[tuple[str, str]]:
    """Who complained in a probe, and in what words. torch only warns, and then fails in use."""
    for result in evidence.results:
        complaint = re.search(f"(?m)^.*(?:{abi.error}).*$", result.output)
        if not complaint:
            continue
        frames = result.frames or re.findall(r'File "(.+?)", line', result.output)
        owners = [one.name for one in map(evidence.environment.owner_of, reversed(frames)) if one]
        suspects = [name for name in (*owners, result.probe.subject) if name != base.name]
        culprit = next((name for name in suspects if name in marked), next(iter(suspects), ""))
        if culprit in evidence.environment.active and culprit not in evidence.culprits:
            yield culprit, f"importing it says: {complaint[0].strip()}"


RULE = Rule(
    "numpy-abi",
    check,
    meaning="A package was compiled for NumPy 1 and runs on NumPy 2, or needs a newer C API than "
    "the installed NumPy has. It is a warning if the package imports without complaint.",
    symptom="ValueError: numpy.dtype size changed, may indicate binary incompatibility",
    repair="Moves NumPy, or moves the packages: whichever changes fewer and breaks no requirement.",
)
