"""Looks for copies of a library in places that the loader does not search."""

import glob
import os
import string
from collections.abc import Iterator, Mapping

from fixenv.binaries.loader import Loader
from fixenv.catalog.recipes import Catalog
from fixenv.environment.activation import LINKS_FOLDER
from fixenv.environment.conda_places import active_roots, base_of
from fixenv.model.distribution import NATIVE_FILE
from fixenv.model.environment import Environment

# Caches and backups come and go, other environments are not ours, and stubs only satisfy linkers.
_NEVER_SEARCHED = {".fixenv", "pkgs", "envs", "stubs", "sysroot", "include", "__pycache__"}
_NEVER_USED = {"stubs", os.path.basename(LINKS_FOLDER)}


def index_libraries(
    environment: Environment, catalog: Catalog, loader: Loader
) -> dict[str, list[str]]:
    """Every library in the places worth searching, by file name, nearest place first."""
    variables = environment.variables["caller"]
    folders = [*loader.folders_named_by(variables), *_usual_folders(catalog, variables)]
    bases = filter(None, (base_of(environment.interpreter.base_prefix), *active_roots(variables)))
    folders += [os.path.join(base, "lib") for base in bases]
    paths = [
        *(
            file.path
            for one in (*environment.active.values(), *environment.carriers)
            for file in one.natives
        ),
        *_in_prefix(environment),
        *variables.get("LD_PRELOAD", "").replace(":", " ").split(),
        *(path for folder in folders for path in glob.glob(os.path.join(glob.escape(folder), "*"))),
    ]
    index: dict[str, list[str]] = {}
    for path in dict.fromkeys(map(environment.files.canonical, filter(NATIVE_FILE.search, paths))):
        if environment.files.exists(path) and _NEVER_USED.isdisjoint(path.split(os.sep)[-2:-1]):
            index.setdefault(os.path.basename(path), []).append(path)
    return index


def _in_prefix(environment: Environment) -> Iterator[str]:
    interpreter = environment.interpreter
    # A system Python's prefix is all of /usr, which the loader already searches.
    roots = interpreter.sites if interpreter.kind == "system" else (interpreter.prefix,)
    for root in roots:
        for folder, folders, files in os.walk(root):
            folders[:] = sorted(f for f in folders if f not in _NEVER_SEARCHED and f[0] != "~")
            yield from (os.path.join(folder, file) for file in files if ".so" in file)
    for prefix in (interpreter.prefix, interpreter.base_prefix):
        if prefix != "/usr":
            yield from glob.glob(os.path.join(glob.escape(prefix), "lib", "*"))


def _usual_folders(catalog: Catalog, variables: Mapping[str, str]) -> Iterator[str]:
    values = {name: glob.escape(text) for name, text in variables.items() if text}
    for search in catalog.search:
        for template in search.folders:
            try:
                pattern = string.Template(template).substitute(values)
            except KeyError:
                continue
            yield from sorted(glob.glob(pattern), reverse=True)
