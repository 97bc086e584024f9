"""Checks the values on the command line, and turns them into options."""

import difflib
import os
from argparse import Namespace
from collections.abc import Iterable
from typing import get_args
from urllib.parse import urlsplit

from packaging.utils import InvalidName, canonicalize_name

from fixenv.catalog.recipes import Catalog
from fixenv.model.errors import FixenvError
from fixenv.model.options import DiagnosisOptions, RepairOptions
from fixenv.model.plan import Permission
from fixenv.rules.judging import RULES

_LONGEST_TIME_LIMIT = 86_400


def diagnosis_options(arguments: Namespace) -> DiagnosisOptions:
    static = getattr(arguments, "static", False)
    for module in arguments.imports:
        if not all(part.isidentifier() for part in module.split(".")):
            hint = "Give the name as `import` takes it, such as torch_scatter."
            raise FixenvError(f"--import {module} is not a module name", hint)
    if static and arguments.imports:
        raise FixenvError("--static imports nothing, so it cannot check --import", "Drop one.")
    if not 0 < arguments.timeout <= _LONGEST_TIME_LIMIT:
        raise FixenvError(f"--timeout must be above 0 and at most {_LONGEST_TIME_LIMIT} seconds")
    ignore = set()
    for rule, _, name in (text.partition(":") for text in arguments.ignore):
        _require_known("--ignore", rule, [one.name for one in RULES])
        ignore.add((rule, canonicalize_name(name)))
    imports = tuple(dict.fromkeys(arguments.imports))
    return DiagnosisOptions(static, arguments.deep, imports, frozenset(ignore), arguments.timeout)


def repair_options(arguments: Namespace, catalog: Catalog) -> RepairOptions:
    allow = [word for text in arguments.allow for word in text.split(",")]
    for word in allow:
        _require_known("--allow", word, get_args(Permission))
    mirrors = {}
    for name, equals, place in (text.partition("=") for text in arguments.mirror):
        if not (equals and place):
            raise FixenvError(
                f"--mirror {name} has no address", "Write it as NAME=DIR or NAME=URL."
            )
        _require_known("--mirror", name, [source.name for source in catalog.source])
        mirrors[name] = _place("--mirror", place)
    return RepairOptions(
        include_warnings=arguments.all,
        keep=frozenset(map(_name, arguments.keep)),
        allow=frozenset(allow),
        find_links=tuple(
            place
            for place in (_place("--find-links", text) for text in arguments.find_links)
            if os.path.isabs(place) or not arguments.offline
        ),
        mirrors=mirrors,
        offline=arguments.offline,
    )


def _require_known(flag: str, word: str, known: Iterable[str]) -> None:
    choices = sorted(known)
    if word not in choices:
        close = difflib.get_close_matches(word, choices, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(choices)}."
        raise FixenvError(f"{flag} does not know {word!r}", hint)


def _name(text: str) -> str:
    try:
        return canonicalize_name(text, validate=True)
    except InvalidName:
        hint = "Give the name alone: it is held at the installed version."
        raise FixenvError(f"--keep {text} is not a package name", hint) from None


def _place(flag: str, text: str) -> str:
    """A web address as it is, or else an absolute path that exists."""
    from fixenv.installers.sources import is_local, local_path

    try:
        is_address = not is_local(text) and urlsplit(text).hostname and urlsplit(text).port != 0
    except ValueError:
        is_address = False
    if is_address:
        return text.replace(" ", "%20")
    path = os.path.abspath(os.path.expanduser(text if "://[" in text else local_path(text)))
    if not os.path.exists(path):
        raise FixenvError(f"{flag}: {text} does not exist", "Give a folder, or an http(s) address.")
    return path
