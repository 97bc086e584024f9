import pytest

from tests.support import wine


@pytest.fixture(scope="session")
def windows():
    with wine.running():
        yield


@pytest.fixture
def lab(windows, tmp_path):
    return wine.WindowsLab(tmp_path)
