"""A view of the disk, optionally with the changes that a plan would make."""

import functools
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

_MOST_LINKS = 40


@dataclass(frozen=True)
class PendingFile:
    """A file that a plan would install. `extract` puts it on disk and returns where."""

    size: int
    extract: Callable[[], str]
    link: str = ""
    """Where it points, if it is a symbolic link."""


@dataclass(frozen=True, eq=False)
class Files:
    removed: frozenset[str] = frozenset()
    added: Mapping[str, PendingFile] = field(default_factory=dict)

    def changed(self, removed: Iterable[str], added: Mapping[str, PendingFile]) -> "Files":
        gone = frozenset(removed)
        kept = {path: file for path, file in self.added.items() if path not in gone}
        return Files(self.removed | gone, {**kept, **added})

    def size(self, path: str) -> int | None:
        """The size of a regular file, or None if there is none."""
        path = self._followed(path)
        if path in self.added:
            return self.added[path].size
        if path in self.removed:
            return None
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    def exists(self, path: str) -> bool:
        return self.size(path) is not None

    def locate(self, path: str) -> str:
        """Where the bytes of `path` can be read now."""
        target = self._followed(path)
        return self.added[target].extract() if target in self.added else target

    def has_entry(self, path: str) -> bool:
        """Whether anything is there, even a folder or a link that leads nowhere."""
        return path in self.added or (path not in self.removed and os.path.lexists(path))

    def read(self, path: str) -> bytes:
        """The content of a file. One that is absent or unreadable is empty."""
        if not self.exists(path):
            return b""
        try:
            with open(self.locate(path), "rb") as file:
                return file.read()
        except OSError:
            return b""

    def canonical(self, path: str) -> str:
        """`path` with the links and `..` in its folders resolved."""
        folder, name = os.path.split(path)
        return os.path.join(self._real_folder(folder), name)

    def _followed(self, path: str) -> str:
        """Where a link leads. With changes pending, the disk alone cannot tell."""
        for _ in range(_MOST_LINKS if self.removed or self.added else 0):
            if path in self.added:
                link = self.added[path].link
            else:
                link = (
                    os.readlink(path) if path not in self.removed and os.path.islink(path) else ""
                )
            if not link:
                break
            path = self.canonical(os.path.join(os.path.dirname(path), link))
        return path

    @functools.cached_property
    def _real_folder(self) -> Callable[[str], str]:
        return functools.cache(os.path.realpath)


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))
