"""Chooses the loader model for a target."""

from fixenv.binaries.formats import BinaryError
from fixenv.binaries.glibc import GlibcLoader
from fixenv.binaries.loader import Loader
from fixenv.model.errors import FixenvError
from fixenv.model.files import Files
from fixenv.model.interpreter import Interpreter


def loader_for(interpreter: Interpreter, files: Files) -> Loader:
    if interpreter.markers["sys_platform"] != "linux":
        system = interpreter.markers["platform_system"]
        raise FixenvError(f"this version of fixenv reads Linux environments, not {system} ones")
    try:
        return GlibcLoader(interpreter.executable, files)
    except BinaryError as error:
        raise FixenvError(
            f"cannot read {interpreter.executable}: {error}",
            "Name the real interpreter with --python.",
        ) from error
