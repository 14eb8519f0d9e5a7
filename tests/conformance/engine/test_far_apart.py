"""Views whose offsets pass 2³¹, in memory that is reserved and not touched."""

import ctypes
import resource

import numpy as np
import pytest

from opcheck.conformance import assert_conforms, backends
from opcheck.conformance.model.arrays import layouts

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not layouts.can_reserve(), reason="no address space to reserve")


def copy_of_tokens(offset_type):
    """As SageAttention's quantiser did, it finds a token by its index times its stride."""

    def kernel(x):
        y = torch.empty(x.shape)
        for batch, head, token, column in np.ndindex(*x.shape):
            place = batch * x.stride(0) + head * x.stride(1) + column * x.stride(3)
            place += offset_type(token * x.stride(2)).value
            y[batch, head, token, column] = ctypes.c_float.from_address(
                x.data_ptr() + 4 * place
            ).value
        return y

    return kernel


def test_a_tokens_offset_in_32_bits_fails_at_the_default_level_and_its_twin_passes():
    example, options = (torch.randn(1, 2, 3, 2),), {"fixed": ["x"], "checks": "forward", "jobs": 1}
    report = assert_conforms(copy_of_tokens(ctypes.c_int64), lambda x: x + 0, example, **options)
    assert "x:far-apart-2" in {r.variation for r in report.results if r.status == "pass"}
    with pytest.raises(AssertionError, match="pass 2³¹") as failure:
        assert_conforms(copy_of_tokens(ctypes.c_int32), lambda x: x + 0, example, **options)
    assert "got 0.0" in str(failure.value)
    assert "--assume contiguous" in str(failure.value)


@pytest.mark.parametrize("backend", ["torch", "scipy"])
def test_the_view_takes_only_its_entries_pages_and_has_a_short_script(backend):
    x, own = np.arange(24, dtype="float32").reshape(2, 3, 4), backends.load(backend)
    faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    placement = layouts.place(x, "far-apart-1")
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - faults < 100
    assert placement.strides[1] < 2**31 <= 2 * placement.strides[1]
    assert np.array_equal(placement.entries(placement.memory), x)
    # In bytes, the script's buffer is small enough for any machine to grant.
    source = own.array_source(x.astype("int8"), "far-apart-1", "cpu")
    assert len(source) < 500
    assert eval(source, {"np": np, "torch": torch}).tolist() == x.tolist()


def test_a_kernel_that_allocates_the_span_is_not_failed_and_a_misread_view_is_not_repeated(judge):
    def kernel(x, w):
        x = torch.empty_strided(x.shape, x.stride()).copy_(x) if max(x.stride()) > 2**20 else x
        return x * x * w * (2 if w.stride(-1) == 2 else 1)

    report = judge(kernel, level="standard", modes="eager", checks="forward")
    found = {(r.variation[0], r.status) for r in report.results if "far-apart" in r.traits}
    assert found == {("x", "unavailable")}
