"""Prints, as JSON, the distributions that pip sees in the folders given as arguments.

It is a program of its own because importing pip-api already runs pip, with no time limit.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

_check_output = subprocess.check_output


def only_pips_answer(*arguments: Any, **options: Any) -> bytes:
    """pip-api takes all that Python prints for pip's, but a `sitecustomize` may print too."""
    output: bytes = _check_output(*arguments, **options)
    answers = re.findall(rb"(?m)(pip \d\S* from .*|\[\{.*\}\]|^\[\])\s*$", output)
    return answers[-1] if answers else output


if __name__ == "__main__":
    vars(subprocess)["check_output"] = only_pips_answer
    import pip_api

    folders: list[os.PathLike[str]] = [Path(folder) for folder in sys.argv[1:]]
    seen = pip_api.installed_distributions(paths=folders)  # type: ignore[attr-defined]
    print("fixenv-answer " + json.dumps({name: str(one.version) for name, one in seen.items()}))
