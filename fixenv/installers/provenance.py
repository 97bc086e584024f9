"""Says where a wheel was found, in terms that hold on another machine."""

from packaging.utils import canonicalize_name

from fixenv.installers.links import Link, Listing
from fixenv.installers.places import is_local
from fixenv.model.provenance import Provenance, storable


def provenance_of(link: Link, listing: Listing) -> Provenance:
    url, page, mirror = storable(link.url), storable(link.page), link.source.mirror
    if is_local(link.url):
        return Provenance("links", url.rpartition("/")[0], url, mirror)
    index, _, last = page.rstrip("/").rpartition("/")
    is_flat = link.source.settings and not dict(link.source.settings)["PIP_INDEX_URL"]
    if is_flat or canonicalize_name(last) != link.name:
        return Provenance("links", page, url, mirror)
    # A version cannot tell apart two builds that share it.
    rivals = [one for one in listing.links if one.version == link.version and one.page != link.page]
    return Provenance("index", index, url, mirror, link.source.is_configured and not rivals)
