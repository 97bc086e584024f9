import pytest

from tests.support.conda import PROGRAMS, CondaLab


@pytest.fixture
def lab(tmp_path):
    return CondaLab(tmp_path)


@pytest.fixture(params=PROGRAMS)
def each(request, tmp_path):
    """The lab, once for each conda program."""
    return CondaLab(tmp_path, request.param)
