"""What the readers of all binary formats share."""

_MAGIC = {
    b"\x7fELF": "Linux",
    b"MZ": "Windows",
    b"\xcf\xfa\xed\xfe": "macOS",
    b"\xce\xfa\xed\xfe": "macOS",
    b"\xca\xfe\xba\xbe": "macOS",
}
_CHUNK = 1 << 20


class BinaryError(ValueError):
    """A file that no loader here could use. The message completes "cannot load X: "."""

    def __init__(self, reason: str, *, is_foreign: bool = False) -> None:
        super().__init__(reason)
        self.is_foreign = is_foreign


def format_of(start: bytes) -> str | None:
    """The operating system that a file starting with these bytes is for."""
    return next((system for magic, system in _MAGIC.items() if start.startswith(magic)), None)


def markers_in(path: str, markers: tuple[bytes, ...], enough: bytes) -> set[bytes]:
    """Which of `markers` a file holds. The search ends once `enough` is found."""
    found: set[bytes] = set()
    overlap = max(len(marker) for marker in markers)
    try:
        with open(path, "rb") as file:
            window = b""
            while enough not in found and (chunk := file.read(_CHUNK)):
                window = window[-overlap:] + chunk
                found.update(marker for marker in markers if marker in window)
    except OSError:
        return set()
    return found
