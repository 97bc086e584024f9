"""Says where a wheel was found, in terms that hold on another machine."""

import os
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from fixenv.installers.links import Link, Listing
from fixenv.installers.places import is_local, local_path
from fixenv.model.files import Files
from fixenv.model.provenance import Provenance, storable


def provenance_of(link: Link, listing: Listing) -> Provenance:
    url, page, mirror = storable(link.url), storable(link.page), link.source.mirror
    index, _, last = page.removesuffix("/index.html").rstrip("/").rpartition("/")
    is_flat = link.source.settings and not dict(link.source.settings)["PIP_INDEX_URL"]
    is_index = not is_flat and canonicalize_name(last) == link.name
    if is_local(link.url) and not (is_index and _lists(f"{index}/{last}", link.filename)):
        return Provenance("links", url.rpartition("/")[0], url, mirror)
    if not is_index:
        return Provenance("links", page, url, mirror)
    # A version cannot tell apart two builds that share it.
    alike = [one for one in listing.links if one.version == link.version]
    own = {one.listed_hash for one in alike if one.page == link.page and one.listed_hash}
    rivals = [one for one in alike if one.page != link.page and one.listed_hash not in own]
    # Nor does pip know of an index to which only uv's settings tie a package.
    is_plain = link.source.is_configured and not (rivals or link.source.only_for)
    return Provenance("index", index, url, mirror, is_plain)


def _lists(page: str, filename: str) -> bool:
    """pip's log may put a folder's wheel under the page that it happened to read last."""
    content = Files().read(os.path.join(local_path(page), "index.html")) if is_local(page) else b""
    return filename in unquote(content.decode(errors="replace"))
