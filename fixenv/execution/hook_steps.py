"""Lays out the hooks' files."""

import os
from collections.abc import Sequence
from pathlib import Path

from fixenv.environment.activation import LINKS_FOLDER, activation_files, can_be_on_library_path
from fixenv.environment.children import run_child
from fixenv.environment.hooks import hook_files
from fixenv.model.environment import Environment
from fixenv.model.files import is_inside
from fixenv.model.hooks import HOOK_MODULE, Preload

_TIME_LIMIT = 60


def hook_paths(environment: Environment) -> list[str]:
    """Every path that is fixenv's own. Users' activation scripts have other names."""
    links = [os.path.join(environment.conda.prefix, LINKS_FOLDER)] if environment.conda else []
    return [*_texts(environment, ()), *links]


def stage_hooks(environment: Environment, preloads: Sequence[Preload], root: Path) -> Path:
    """Write the hooks under `root`, which mirrors the file system."""
    for path, text in _texts(environment, preloads).items() if preloads else ():
        _staged(root, path).write_bytes(os.fsencode(text))
    if preloads:
        # Every start of Python imports the module, so spare each one the compiling.
        module = _staged(root, os.path.join(environment.interpreter.sites[0], HOOK_MODULE))
        command = [environment.interpreter.executable, "-I", "-S", "-B", "-m", "py_compile"]
        run_child([*command, str(module)], environment.variables["caller"], _TIME_LIMIT)
    if state := environment.conda:
        folder = os.path.join(state.prefix, LINKS_FOLDER)
        libraries = {
            os.path.basename(one): one for preload in preloads for one in preload.libraries
        }
        for name, library in libraries.items():
            target = (
                os.path.relpath(library, folder) if is_inside(library, state.prefix) else library
            )
            _staged(root, os.path.join(folder, name)).symlink_to(target)
    return root


def _texts(environment: Environment, preloads: Sequence[Preload]) -> dict[str, str]:
    site, state = environment.interpreter.sites[0], environment.conda
    texts = {
        os.path.join(site, name): text
        for name, text in hook_files(environment.interpreter, preloads).items()
    }
    if state and can_be_on_library_path(state.prefix):
        scripts = activation_files(state.prefix)
        texts.update((os.path.join(state.prefix, name), text) for name, text in scripts.items())
    return texts


def _staged(root: Path, path: str) -> Path:
    staged = root / path.lstrip(os.sep)
    staged.parent.mkdir(parents=True, exist_ok=True)
    return staged
