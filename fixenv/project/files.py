"""Finds the files in which the project around a folder says what to install."""

import os
from pathlib import Path

from fixenv.catalog.toml_files import read_toml
from fixenv.model.errors import FixenvError
from fixenv.project.declared import table_at

_PIP_FILES = ("*requirements*.txt", "*requirements*.in", "constraints*.txt", "requirements/*.txt")
_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "pylock.*.toml")


def project_folder(folder: Path) -> Path:
    """The nearest with such a file. The search ends at a repository's top, and below home."""
    for one in (folder, *folder.parents):
        if one != folder and str(one) in (os.path.expanduser("~"), one.anchor):
            break
        if any(
            os.path.exists(one / name) for name in ("pyproject.toml", "requirements.txt", ".git")
        ):
            return one
    return folder


def pip_files(project: Path) -> list[Path]:
    return _matching(project, _PIP_FILES)


def lock_files(project: Path) -> list[Path]:
    return _matching(project, _LOCK_FILES)


def file_to_pin(folder: Path) -> Path:
    project = project_folder(folder)
    pyproject, requirements = project / "pyproject.toml", project / "requirements.txt"
    content = read_toml(pyproject) if pyproject.is_file() else {}
    is_declaring = "dependencies" in table_at(content, "project")
    is_uv = (project / "uv.lock").exists() or table_at(content, "tool", "uv")
    if table_at(content, "project") and is_uv:
        return pyproject
    if table_at(content, "tool", "poetry") and not requirements.exists():
        raise FixenvError(
            f"{pyproject} is Poetry's, whose sources fixenv cannot write",
            "`fixenv pin --dry-run requirements.txt` shows what to copy.",
        )
    # pip-compile would write over a pin in its output.
    for path in (project / "requirements.in", requirements):
        if path.exists():
            return path
    return pyproject if is_declaring else requirements


def _matching(project: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted({path for one in patterns for path in project.glob(one) if os.path.isfile(path)})
