"""Tells the binary formats apart."""

_MAGIC = {
    b"\x7fELF": "Linux",
    b"MZ": "Windows",
    b"\xcf\xfa\xed\xfe": "macOS",
    b"\xce\xfa\xed\xfe": "macOS",
    b"\xca\xfe\xba\xbe": "macOS",
    b"\xca\xfe\xba\xbf": "macOS",
}


class BinaryError(ValueError):
    """A file that no loader here could use. The message completes "cannot load X: "."""

    def __init__(self, reason: str, *, is_foreign: bool = False) -> None:
        super().__init__(reason)
        self.is_foreign = is_foreign


def format_of(start: bytes) -> str | None:
    """The operating system that a file starting with these bytes is for."""
    return next((system for magic, system in _MAGIC.items() if start.startswith(magic)), None)
