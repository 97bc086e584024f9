"""Runs fixenv's own pip, which lists and downloads for a target of any Python version."""

import configparser
import os
import re
import sys
from collections.abc import Mapping, Sequence

from fixenv.model.interpreter import Interpreter

PIP = (sys.executable, "-m", "pip")
# pip skips an empty variable, so it takes a blank to override a list in a configuration file.
NOTHING = " "
_FIXED = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_INPUT": "1",
    "PIP_NO_COLOR": "1",
    "PIP_QUIET": "0",
    "PIP_REQUIRE_HASHES": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PYTHONIOENCODING": "utf-8",
    "PYTHONUNBUFFERED": "1",
}
_PATH_SETTINGS = ("PIP_FIND_LINKS", "PIP_CONSTRAINT", "PIP_CONFIG_FILE", "PIP_CERT")


def finding_variables(interpreter: Interpreter, variables: Mapping[str, str]) -> dict[str, str]:
    """Variables under which fixenv's pip finds what the target's own pip would."""
    merged = {"PIP_RETRIES": "2", **_site_configuration(interpreter), **variables, **_FIXED}
    for name in _PATH_SETTINGS:
        # The child has another working folder.
        if name in merged and not os.path.isabs(merged[name]):
            words = merged[name].split()
            merged[name] = " ".join(os.path.abspath(w) if os.path.exists(w) else w for w in words)
    return {name: text for name, text in merged.items() if name not in ("PIP_PYTHON", "PYTHONPATH")}


def sealed_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Variables under which nothing of the user's can redirect pip."""
    kept = {k: v for k, v in variables.items() if not k.startswith("PIP_") and k != "PYTHONPATH"}
    return {**kept, **_FIXED, "PIP_CONFIG_FILE": os.devnull}


def target_options(interpreter: Interpreter, platforms: Sequence[str] = ()) -> list[str]:
    return [
        *("--python-version", interpreter.version_text, "--implementation", "cp"),
        *("--abi", interpreter.abi, "--only-binary", ":all:", "--no-cache-dir"),
        *(f"--platform={platform}" for platform in platforms or interpreter.platforms),
    ]


def complaint_in(output: str) -> str:
    """The line in which pip says what went wrong."""
    errors = re.findall(r"(?im)^(?:error: |pip: error: )(.*)", output)
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return str(next(iter(errors), lines[-1] if lines else "it said nothing")).strip()


def _site_configuration(interpreter: Interpreter) -> dict[str, str]:
    """The target's own pip.conf, as variables, since only the target's pip would read it."""
    parser = configparser.RawConfigParser()
    try:
        parser.read(os.path.join(interpreter.prefix, "pip.conf"), encoding="utf-8-sig")
    except (configparser.Error, ValueError):
        return {}
    return {
        f"PIP_{key.lstrip('-').upper().replace('-', '_')}": " ".join(value.split())
        for section in ("global", "install", "download")
        if parser.has_section(section)
        for key, value in parser.items(section)
    }
