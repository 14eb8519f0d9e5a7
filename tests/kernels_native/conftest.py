import pytest

from opcheck.kernels_native import _native, get_num_threads, set_num_threads


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def isa(request):
    """Runs a test once on each instruction set."""
    if request.param not in _native.supported_isas():
        pytest.skip(f"this processor cannot run {request.param}")
    before = _native.active_isa()
    _native.select_isa(request.param)
    yield request.param
    _native.select_isa(before)


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    before = get_num_threads()
    yield set_num_threads
    set_num_threads(before)
