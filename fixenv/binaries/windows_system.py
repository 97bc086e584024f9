"""The DLLs that come with Windows. Their contents are taken on trust."""

import re

_API_SET = re.compile(r"(api|ext)-ms-[\w-]+\.dll")
_PARTS_OF_WINDOWS = frozenset(
    f"{name}.dll"
    for name in """
    activeds advapi32 advpack amsi atl authz avicap32 avifil32 avrt bcrypt bcryptprimitives
    bluetoothapis cabinet cfgmgr32 combase comctl32 comdlg32 coremessaging credui crypt32 cryptbase
    cryptnet cryptui d2d1 d3d9 d3d10 d3d10_1 d3d11 d3d12 d3dcompiler_47 dbgcore dbgeng dbghelp dcomp
    ddraw dhcpcsvc dinput8 directml dnsapi dsound dwmapi dwrite dxcore dxgi dxva2 esent evr
    fontsub fwpuclnt gdi32 gdiplus glu32 hid httpapi icu icuin icuuc imagehlp imm32 iphlpapi
    kernel32 kernelbase ksuser ktmw32 lz32 magnification mf mfcore mfplat mfplay mfreadwrite
    mfsensorgroup mmdevapi mpr msacm32 mscms mscoree msdmo msi msimg32 msvcp_win msvcrt msvfw32
    mswsock ncrypt netapi32 netutils newdev normaliz ntdll ntdsapi odbc32 odbccp32 ole32 oleacc
    oleaut32 oledlg opengl32 pdh powrprof propsys psapi quartz query qwave rasapi32 rpcrt4
    rstrtmgr sechost secur32 sensapi setupapi sfc shcore shell32 shfolder shlwapi srvcli sspicli
    sti tbs tdh ucrtbase uiautomationcore urlmon user32 userenv usp10 uxtheme version virtdisk
    wer wevtapi win32u windowscodecs winhttp wininet winmm winscard winsqlite3 wintrust winusb
    wlanapi wldap32 wmvcore ws2_32 wsock32 wtsapi32 xinput1_4 xinput9_1_0 xmllite
    """.split()  # noqa: SIM905
) | {"winspool.drv", "bthprops.cpl", "hhctrl.ocx"}
# Nearly every machine has these, from one installer or another.
_REDISTRIBUTABLE = re.compile(r"(msvcp|vcruntime|vcomp|concrt|mfc)140\w*\.dll")


def is_api_set(name: str) -> bool:
    """Whether it is a name that the loader maps to a DLL of Windows, and no file."""
    return _API_SET.fullmatch(name) is not None


def is_part_of_windows(name: str) -> bool:
    return name in _PARTS_OF_WINDOWS


def is_redistributable(name: str) -> bool:
    return _REDISTRIBUTABLE.fullmatch(name) is not None
