"""Prints, as JSON, the distributions that pip sees in the folders given as arguments.

It is a program of its own because importing pip-api already runs pip, with no time limit.
"""

import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    import pip_api

    folders: list[os.PathLike[str]] = [Path(folder) for folder in sys.argv[1:]]
    seen = pip_api.installed_distributions(paths=folders)  # type: ignore[attr-defined]
    print(json.dumps({name: str(one.version) for name, one in seen.items()}))
