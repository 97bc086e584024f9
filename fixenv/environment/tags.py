"""Which wheels an interpreter accepts."""

import functools

from packaging import tags

from fixenv.model.interpreter import Interpreter


@functools.cache
def accepted_tags(interpreter: Interpreter) -> dict[str, int]:
    """Each tag that it accepts, with its rank: the lower, the better."""
    version, platforms = interpreter.version[:2], interpreter.platforms
    name = f"cp{version[0]}{version[1]}"
    accepted = [
        *tags.cpython_tags(version, [interpreter.abi], platforms),
        *tags.compatible_tags(version, name, platforms),
    ]
    return {str(tag): rank for rank, tag in enumerate(accepted)}


def expand_tag(text: str) -> tuple[str, ...]:
    """The single tags in a compressed one such as "py2.py3-none-any"."""
    try:
        return tuple(sorted(str(tag) for tag in tags.parse_tag(text)))
    except ValueError:
        return ()
