from collections.abc import Iterator

from fixenv.model.findings import Finding
from fixenv.rules.evidence import Evidence, grouped
from fixenv.rules.remedies import another_release
from fixenv.rules.rule import SURE, Rule, Sign
from fixenv.rules.wording import describe_faults


def check(evidence: Evidence) -> Iterator[Finding]:
    refused = [fault for fault in evidence.faults if fault.problem.kind == "stack"]
    owner_of = evidence.environment.owner_of
    for owner, faults in grouped(refused, lambda one: owner_of(one.problem.library)).items():
        responsible = owner or faults[0].user
        yield Finding(
            RULE.name,
            "error",
            responsible.name,
            f"{responsible} asks for an executable stack, which this system refuses",
            describe_faults(evidence, faults),
            remedies=(another_release(owner, f">{owner.version.partition('+')[0]}"),)
            if owner
            else (),
            advice=f"Install a later release of {responsible.name}. Until then, start Python with "
            "GLIBC_TUNABLES=glibc.rtld.execstack=2, which weakens that process's defences.",
            problems=frozenset(fault.problem for fault in faults),
        )


RULE = Rule(
    "executable-stack",
    check,
    meaning="A library is marked as needing an executable stack, nearly always by mistake. glibc "
    "2.41 and later refuse to load it, as do SELinux and WSL 1.",
    symptom="ImportError: libctranslate2.so.4: cannot enable executable stack as shared object "
    "requires: Invalid argument",
    repair="Installs the nearest later release without the mark. The file is never patched.",
    signs=(Sign(SURE, (r"cannot enable executable stack",)),),
)
