"""Readable C++ names, from the C++ runtime's own demangler."""

import ctypes
import functools
import re
from collections.abc import Callable

_LONGEST = 1024
_STRING = re.compile(r"basic_string<char, std::char_traits<char>, std::allocator<char> ?>")


def demangle(symbol: str) -> str:
    """The source-level name of a symbol, or the symbol itself if it has none."""
    demangler = _demangler()
    if not symbol.startswith("_Z") or len(symbol) > _LONGEST or demangler is None:
        return symbol
    return _STRING.sub("string", demangler(symbol.encode(errors="replace"))) or symbol


@functools.cache
def _demangler() -> Callable[[bytes], str] | None:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    function.restype = ctypes.c_void_p
    free = ctypes.CDLL(None).free

    def call(symbol: bytes) -> str:
        address = function(symbol, None, None, None)
        if not address:
            return ""
        text = ctypes.string_at(address).decode(errors="replace")
        free(ctypes.c_void_p(address))
        return text

    return call
