import os
import sys
import tempfile

import pytest
from packaging.version import Version

from fixenv.environment.observe import observe
from fixenv.installers.finder import Finder, Link
from fixenv.installers.pip_process import finding_variables
from fixenv.installers.sources import Source
from tests.support.driving import clean_variables
from tests.support.miniatures import wheel
from tests.support.server import scripted

CONFIGURED = Source("your package index", is_configured=True)


class Silent:
    working = downloading = finished = staticmethod(lambda *_: None)


def without_network_settings(variables):
    # A CA bundle in a variable outranks pip's own `cert`.
    return {k: v for k, v in variables.items() if not k.upper().endswith(("_PROXY", "_CA_BUNDLE"))}


@pytest.fixture(scope="session")
def interpreter():
    return observe(sys.executable, clean_variables()).interpreter


@pytest.fixture
def site():
    with scripted() as running:
        yield running


@pytest.fixture
def demo(tmp_path):
    """Builds a wheel named `demo`. All of one version have the same file name and size."""

    def build(text="a", version="1.0", **metadata):
        files = {"demo.py": f"# {text}"}
        return wheel(tmp_path / "built" / text[:9], "demo", version, files, **metadata)

    return build


@pytest.fixture
def new_finder(interpreter, site, tmp_path):
    """Makes the Finder of one run, with `site` for its index. Runs share a cache."""

    def make(patience=None, **settings):
        variables = {k: v for k, v in clean_variables().items() if not k.startswith("PIP_")}
        variables = without_network_settings(variables)
        variables.update(PIP_CONFIG_FILE=os.devnull, PIP_INDEX_URL=site.index, PIP_RETRIES="0")
        variables.update(XDG_CACHE_HOME=str(tmp_path / "cache"))
        variables.update({name: str(value) for name, value in settings.items()})
        folder = tempfile.mkdtemp(dir=tmp_path)
        variables = finding_variables(interpreter, variables)
        return Finder(interpreter, variables, folder, Silent(), patience=patience)

    return make


@pytest.fixture
def online(lab, site):
    """A lab whose only index is `site`."""
    del lab.variables["PIP_NO_INDEX"], lab.variables["PIP_FIND_LINKS"]
    lab.variables = {**without_network_settings(lab.variables), "PIP_INDEX_URL": site.index}
    return lab


def only_link(finder, source=CONFIGURED):
    listing = finder.list_wheels(source, "demo")
    assert len(listing.links) == 1, listing
    return listing.links[0]


def fetched(finder, link=None):
    with open(finder.fetch(link or only_link(finder)), "rb") as file:
        return file.read()


def link_to(site, path, digest=""):
    """The link that a listing would give, without the cost of one."""
    url = site.address + path + (f"#sha256={digest}" if digest else "")
    return Link("demo", Version("1.0"), path.rpartition("/")[2], url, CONFIGURED, "site", ())
