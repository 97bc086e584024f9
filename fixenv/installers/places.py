"""A place is a web address, a file: address or a path."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname


def is_local(place: str) -> bool:
    return not place.lower().startswith(("http:", "https:"))


def local_path(place: str) -> str:
    if not place.startswith("file:"):
        return place
    parts = urlsplit(place)
    is_share = os.name == "nt" and parts.netloc not in ("", "localhost")
    return url2pathname(f"//{parts.netloc}{parts.path}" if is_share else parts.path)


def as_address(place: str) -> str:
    """The place as one word that means the same in any working folder: pip splits at spaces."""
    if not is_local(place) or ("://" in place and not place.startswith("file:")):
        return place.replace(" ", "%20")
    return Path(os.path.abspath(os.path.expanduser(local_path(place)))).as_uri()


def without_login(address: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", address, count=1)


def home_folder(variables: Mapping[str, str], *, is_windows: bool) -> str:
    """Empty if there is none, as for the arbitrary user of a container."""
    home = variables.get("USERPROFILE" if is_windows else "HOME") or os.path.expanduser("~")
    return home if os.path.isabs(home) and os.path.isdir(home) else ""
