"""Finds the machine's GPUs, without importing torch or starting a GPU's runtime."""

import contextlib
import csv
import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence

from fixenv.catalog.recipes import Catalog
from fixenv.environment.children import run_child
from fixenv.host.devices import display_devices
from fixenv.model.files import Files
from fixenv.model.hardware import Gpu, Hardware, numbers_in

# nvidia-smi hangs when a GPU has fallen off the bus. A healthy one takes a second or two at most.
_TIME_LIMIT = 4
_WSL_SMI = "usr/lib/wsl/lib/nvidia-smi"
_VERSION = re.compile(r"\d{3,}\.\d+(\.\d+)?")
_INTEL = "8086"
_DISK = Files()


def detect_hardware(catalog: Catalog, variables: Mapping[str, str], root: str = "/") -> Hardware:
    """`root` is where /proc, /sys and /dev are."""
    nvidia, driver = _nvidia(variables, root)
    devices = (device for vendor, device in display_devices(root) if vendor == _INTEL)
    others = [
        *(Gpu("amd", f"AMD {one}") for one in _amd(root) if catalog.is_usable_gpu("amd", one)),
        *(Gpu("intel", f"Intel GPU {n}") for n in devices if catalog.is_usable_gpu("intel", n)),
        *_apple(variables),
    ]
    is_wsl = b"microsoft" in _DISK.read(os.path.join(root, "proc/sys/kernel/osrelease")).lower()
    return Hardware((*nvidia, *others), _with_compatibility(driver, variables), is_wsl)


def _nvidia(variables: Mapping[str, str], root: str) -> tuple[list[Gpu], str]:
    visible = variables.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and visible.strip() in ("", "-1"):
        return [], ""
    rows = _ask_nvidia_smi(variables, root)
    if not rows:
        return _from_kernel(root)
    wanted = [one.strip() for one in (visible or "").split(",")]
    # A scheduler may number the GPUs that it shows differently, and MIG has names of its own.
    shown = [
        row
        for row in rows
        if any(one == row[0] or row[1].startswith(one or "\0") for one in wanted)
    ]
    gpus = [
        Gpu("nvidia", row[2], int("".join(re.findall(r"\d", "".join(row[4:5])))[:3] or 0))
        for row in shown or rows
    ]
    return gpus, rows[0][3]


def _ask_nvidia_smi(variables: Mapping[str, str], root: str) -> Sequence[Sequence[str]]:
    program = shutil.which("nvidia-smi", path=variables.get("PATH", ""))
    program = program or shutil.which(os.path.join(root, _WSL_SMI))
    fields = "index,uuid,name,driver_version"
    # Drivers before 510 do not know the last field.
    for query in (f"{fields},compute_cap", fields) if program else ():
        command = [str(program), f"--query-gpu={query}", "--format=csv,noheader"]
        with contextlib.suppress(OSError, csv.Error):
            finished = run_child(command, variables, _TIME_LIMIT)
            rows = csv.reader(finished.output.splitlines(), skipinitialspace=True)
            found = [row for row in rows if row[3:] and _VERSION.fullmatch(row[3])]
            if found or finished.status is None:
                return found
    return []


def _from_kernel(root: str) -> tuple[list[Gpu], str]:
    """A container sees the host's driver in /proc even when it was given no GPU."""
    devices = glob.glob(os.path.join(glob.escape(root), "dev", "nvidia[0-9]*"))
    text = _DISK.read(os.path.join(root, "proc/driver/nvidia/version")).decode(errors="replace")
    version = _VERSION.search(text)
    return ([Gpu("nvidia", "an NVIDIA GPU")], version[0]) if devices and version else ([], "")


def _with_compatibility(driver: str, variables: Mapping[str, str]) -> str:
    """NVIDIA's forward-compatibility package puts a newer libcuda in front of the driver's."""
    folders = filter(None, variables.get("LD_LIBRARY_PATH", "").split(":") if driver else ())
    names = (name for folder in folders for name in _DISK.names_in(folder))
    found = (_VERSION.search(name) for name in names if name.startswith("libcuda.so."))
    return max([driver, *(one[0] for one in found if one)], key=numbers_in)


def _amd(root: str) -> Iterator[str]:
    nodes = os.path.join(root, "sys/class/kfd/kfd/topology/nodes")
    for node in _DISK.names_in(nodes) if os.path.exists(os.path.join(root, "dev/kfd")) else ():
        properties = _DISK.read(os.path.join(nodes, node, "properties"))
        # Processors are nodes too, with a target of 0.
        if target := re.search(rb"(?m)^gfx_target_version ([1-9]\d?)(\d\d)(\d\d)$", properties):
            yield "gfx{}{:x}{:x}".format(*map(int, target.groups()))


def _apple(variables: Mapping[str, str]) -> Iterator[Gpu]:
    # uname says x86_64 under Rosetta.
    command = ["/usr/sbin/sysctl", "-n", "hw.optional.arm64"]
    is_mac = sys.platform.startswith("darwin")
    if is_mac and run_child(command, variables, _TIME_LIMIT).output.strip() == "1":
        yield Gpu("apple", "Apple silicon")
