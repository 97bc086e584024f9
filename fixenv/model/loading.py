"""Why a native file cannot be loaded."""

import os
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Problem:
    kind: Literal["library", "version", "symbols", "foreign", "corrupt"]
    """A library is not found; a version or symbols are absent; or a file is unusable."""
    needed_by: str
    """The file with the unmet need. For an unusable file, whatever asked for it, or itself."""
    soname: str = ""
    library: str = ""
    """The file that was found and falls short. Empty if there is none."""
    names: tuple[str, ...] = ()
    """The versions or symbols that are absent."""
    detail: str = ""

    def is_named_in(self, output: str) -> bool:
        """Whether a real loader's message is about this problem."""
        if self.kind == "library":
            return f"{self.soname}: cannot open" in output
        if self.kind in ("version", "symbols"):
            return any(name in output for name in self.names)
        return f"{os.path.basename(self.library)}:" in output


@dataclass(frozen=True)
class Load:
    """The outcome of loading one file and all that it needs."""

    files: tuple[str, ...]
    """Everything that the file needs, directly or not, starting with itself."""
    problems: tuple[Problem, ...]
    assumed: tuple[Problem, ...] = ()
    """Problems that arise unless the package loads a neighbouring library first."""
    guessed: tuple[Problem, ...] = ()
    """Absent symbols that a library which was not found might hold after all."""
