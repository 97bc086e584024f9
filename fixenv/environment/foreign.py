"""Describes, from its files alone, an interpreter that is for another operating system."""

import os
import re
from collections.abc import Iterator, Mapping

from fixenv.binaries.formats import BinaryError, format_of
from fixenv.binaries.pe import read_pe
from fixenv.environment.metadata import lines_of
from fixenv.environment.prefixes import kind_of, settings_of
from fixenv.host.paths import IS_WINDOWS
from fixenv.model.errors import FixenvError
from fixenv.model.files import Files
from fixenv.model.interpreter import Interpreter

_PLATFORMS = {
    "x86-64": ("win_amd64", "AMD64"),
    "x86": ("win32", "x86"),
    "arm64": ("win_arm64", "ARM64"),
}
_DISK = Files()


def describe_foreign(executable: str) -> Interpreter | None:
    """None if this machine can be expected to run it."""
    try:
        with open(executable, "rb") as file:
            system = format_of(file.read(4))
    except OSError:
        return None
    return _describe_windows(executable) if system == "Windows" and not IS_WINDOWS else None


def _describe_windows(executable: str) -> Interpreter:
    prefix = os.path.dirname(executable)
    if os.path.basename(prefix).lower() == "scripts":
        prefix = os.path.dirname(prefix)
    settings = settings_of(prefix)
    try:
        platform, machine = _PLATFORMS[read_pe(executable).machine]
    except (BinaryError, KeyError) as error:
        hint = "Name a Python environment with --prefix."
        raise FixenvError(f"cannot read {executable}: {error}", hint) from error
    base = _seen_from_here(settings.get("home", ""), prefix) or prefix
    version = _version(prefix, settings)
    digits = "{}{}".format(*version)
    site = _ignoring_case(prefix, "Lib", "site-packages")
    sites = [site]
    if settings.get("include-system-site-packages") == "true":
        sites.append(_ignoring_case(base, "Lib", "site-packages"))
    return Interpreter(
        executable=executable,
        prefix=prefix,
        base_prefix=base,
        version=version,
        kind=kind_of(prefix, is_virtual=bool(settings)),
        markers=markers_for(version, "win32", "Windows", machine),
        abi=f"cp{digits}" + "m" * (version < (3, 8)),
        platforms=(platform,),
        extension_suffixes=(f".cp{digits}-{platform}.pyd", ".pyd"),
        sys_path=tuple(dict.fromkeys(map(os.path.realpath, with_path_files(sites)))),
        scheme={"purelib": site, "platlib": site, "scripts": f"{prefix}/Scripts", "data": prefix},
        stdlib=_ignoring_case(base, "Lib"),
        user_site="",
        externally_managed=False,
        made_by_uv="uv" in settings,
        is_runnable=False,
    )


def markers_for(
    version: tuple[int, int, int], platform: str, system: str, machine: str
) -> dict[str, str]:
    full = "{}.{}.{}".format(*version)
    return {
        "implementation_name": "cpython",
        "implementation_version": full,
        "os_name": "nt" if platform == "win32" else "posix",
        "platform_machine": machine,
        "platform_python_implementation": "CPython",
        "platform_release": "",
        "platform_system": system,
        "platform_version": "",
        "python_full_version": full,
        "python_version": full.rpartition(".")[0],
        "sys_platform": platform,
    }


def with_path_files(sites: list[str]) -> Iterator[str]:
    """Each site folder, and the folders that its .pth files add."""
    for site in sites:
        yield site
        for name in (name for name in _DISK.names_in(site) if name.endswith(".pth")):
            lines = lines_of(_DISK.read(os.path.join(site, name)))
            places = (os.path.join(site, line.replace("\\", "/")) for line in lines)
            yield from filter(os.path.isdir, places)


def _version(prefix: str, settings: Mapping[str, str]) -> tuple[int, int, int]:
    names = " ".join(("", *_DISK.names_in(f"{prefix}/conda-meta"), *_DISK.names_in(prefix)))
    found = (
        re.match(r"(3)\.(\d+)\.?(\d*)", settings.get("version") or settings.get("version_info", ""))
        or re.search(r" python-(3)\.(\d+)\.(\d+)", names)
        or re.search(r" python(3)(\d+)()\.dll", names.lower())
    )
    if found is None:
        raise FixenvError(
            f"cannot tell which Python {prefix} holds", "Run fixenv on that machine instead."
        )
    return int(found[1]), int(found[2]), int(found[3] or 0)


def _seen_from_here(home: str, prefix: str) -> str | None:
    """Where a folder such as C:\\Python311 is, if its drive holds the environment too."""
    parts = [part for part in re.split(r"[\\/]", home)[1:] if part]
    while parts:
        candidate = _ignoring_case(prefix, *parts)
        if os.path.isfile(_ignoring_case(candidate, "python.exe")):
            return candidate
        if os.path.dirname(prefix) == prefix:
            break
        prefix = os.path.dirname(prefix)
    return None


def _ignoring_case(folder: str, *parts: str) -> str:
    for part in parts:
        alike = (name for name in _DISK.names_in(folder) if name.lower() == part.lower())
        folder = os.path.join(folder, min(alike, key=part.__ne__, default=part))
    return folder
