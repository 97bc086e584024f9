from fixenv.installers.links import read_links
from tests.installers.conftest import CONFIGURED


def test_pip_is_asked_for_a_wheels_best_platform_first():
    """Otherwise it fetches the same release's wheel for an older glibc, which is another build."""
    platforms = ("manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64")
    accepted = {f"py3-none-{one}": rank for rank, one in enumerate(platforms)}
    log = f"Found link file:///demo-1-py3-none-{'.'.join(sorted(platforms))}.whl, version: 1"
    [link] = read_links(log, CONFIGURED, "demo", accepted)
    assert link.platforms == platforms
