"""Writes what this interpreter knows of itself to the file named by the first argument.

The answer goes to a file because a `sitecustomize` may print anything.
"""

import os
import sys


def describe() -> "dict[str, object]":
    here, stdlib = os.path.dirname(os.path.abspath(__file__)), os.path.dirname(os.__file__)
    search_path = [entry for entry in sys.path if entry != here]
    # Nothing on PYTHONPATH may stand in for the standard library below.
    sys.path[:] = [stdlib, *(entry for entry in search_path if entry.startswith(stdlib))]
    import importlib.machinery
    import site
    import sysconfig

    system = os.uname()
    version = "{}.{}.{}".format(*sys.version_info)
    try:
        libc = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (ValueError, OSError):
        libc = ""
    return {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "base_prefix": getattr(sys, "real_prefix", sys.base_prefix),
        "version": tuple(sys.version_info[:3]),
        "abiflags": sys.abiflags,
        "is_64_bit": sys.maxsize > 2**32,
        "libc": libc,
        "extension_suffixes": importlib.machinery.EXTENSION_SUFFIXES,
        "sys_path": search_path,
        "paths": sysconfig.get_paths(),
        "user_site": site.getusersitepackages() if site.ENABLE_USER_SITE else "",
        "markers": {
            "implementation_name": sys.implementation.name,
            "implementation_version": version,
            "os_name": os.name,
            "platform_machine": system.machine,
            "platform_python_implementation": "CPython",
            "platform_release": system.release,
            "platform_system": system.sysname,
            "platform_version": system.version,
            "python_full_version": version,
            "python_version": version.rpartition(".")[0],
            "sys_platform": sys.platform,
        },
    }


if __name__ == "__main__":
    too_old = sys.version_info[:2] < (3, 7)
    answer = {"version": tuple(sys.version_info[:3])} if too_old else describe()
    with open(sys.argv[1], "w") as file:
        file.write(ascii(answer))
