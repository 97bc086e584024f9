"""Written by fixenv: loads libraries that the loader would miss, just before they are needed.

`fixenv undo` removes it. So does deleting this file and fixenv_hook.pth.
"""

import os
import sys

FORMAT = 1
# Relative paths start at this file's folder, so that the environment can move.
PRELOADS = []  # type: list[dict[str, list[str]]]


class FixenvPreloader:
    def __init__(self) -> None:
        self.waiting = {module for preload in PRELOADS for module in preload["modules"]}

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self.waiting:
            self.waiting.discard(name)
            for preload in PRELOADS:
                if name in preload["modules"]:
                    for library in preload["libraries"]:
                        load(library, os.RTLD_GLOBAL if preload["shared"] else os.RTLD_LOCAL)

    def invalidate_caches(self) -> None:
        pass


def load(library: str, mode: int) -> None:
    try:
        import _ctypes

        _ctypes.dlopen(os.path.join(os.path.dirname(os.path.realpath(__file__)), library), mode)
    except Exception:
        # The import goes ahead, and fails with the loader's own message if it must.
        return


sys.meta_path.insert(0, FixenvPreloader())
