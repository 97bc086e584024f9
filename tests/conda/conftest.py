import pytest

from tests.support.conda import PROGRAMS, CondaLab


@pytest.fixture
def lab(tmp_path):
    return CondaLab(tmp_path)


# mamba and micromamba are built from one source, so the quick tests take only the latter.
@pytest.fixture(
    params=[
        pytest.param(one, marks=pytest.mark.real) if one == "mamba" else one for one in PROGRAMS
    ]
)
def each(request, tmp_path):
    """The lab, once for each conda program."""
    return CondaLab(tmp_path, request.param)
