"""What fixenv's own pip is told, so that it lists and downloads for a target of any Python."""

import os
import re
from collections.abc import Mapping, Sequence

from fixenv.installers.pip_settings import read_pip_settings
from fixenv.model.interpreter import Interpreter
from fixenv.model.secrets import without_credentials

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
_FILE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR", "NETRC")
# The first would let other code stand in for pip's, and the others put escapes in its output.
_UNWANTED = ("PYTHONPATH", "FORCE_COLOR", "TTY_COMPATIBLE")


def finding_variables(interpreter: Interpreter, variables: Mapping[str, str]) -> dict[str, str]:
    """Variables under which fixenv's pip finds what the target's own pip would."""
    settings = {"PIP_RETRIES": "2", **read_pip_settings(interpreter.prefix, variables)}
    # pip 25.1 resumes a download only if told to.
    settings.setdefault("PIP_RESUME_RETRIES", "0" if settings["PIP_RETRIES"] == "0" else "5")
    # The child has another working folder.
    files = (name for name in _FILE_VARIABLES if os.path.exists(variables.get(name, "")))
    settings.update({name: os.path.abspath(variables[name]) for name in files})
    return {**sealed_variables(variables), **settings}


def sealed_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Variables under which nothing of the user's can redirect pip."""
    kept = {k: v for k, v in variables.items() if not k.startswith("PIP_") and k not in _UNWANTED}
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
    complaint = next(iter(errors), lines[-1] if lines else "it said nothing")
    return without_credentials(complaint.strip())
