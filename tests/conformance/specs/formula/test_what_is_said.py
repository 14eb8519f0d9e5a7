"""What a formula's bound cannot settle is counted or said, and never passed in silence."""

import numpy as np
import pytest

from opcheck.conformance import CaveatWarning, UsageError, assert_conforms, check, from_formula
from opcheck.conformance.bounds.compare import compare
from opcheck.conformance.model import Case

torch = pytest.importorskip("torch")
X = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))
QUICK = {"level": "quick", "jobs": 1, "checks": ["forward"]}


def chaotic(x):
    for _ in range(12):
        x = (9 * x).sin()
    return x


def test_a_bound_that_is_lost_is_incomplete_and_names_its_step():
    with pytest.raises(UsageError, match=r"zeros would pass.*lost in \w+ at test_what_is_said.py"):
        assert_conforms(chaotic, chaotic, (X.bfloat16(),), fixed=["x"], **QUICK)


def test_a_bias_is_named_as_one():
    def norm(x):
        return x * (x * x).mean(-1, True).add(1e-6).rsqrt()

    with pytest.raises(AssertionError, match=r"Taken together, the entries are [\d.]+% too large"):
        assert_conforms(
            lambda x: (norm(x.float()) * 1.01).bfloat16(), norm, (X.bfloat16(),), **QUICK
        )


def off_in_float32(x):
    """As a primitive of torch's would be that is wrong in one dtype."""
    return torch.ops.opcheck_test.off_in_float32(x)


@pytest.fixture(scope="module")
def faulty_primitive():
    library = torch.library.Library("opcheck_test", "FRAGMENT")
    library.define("off_in_float32(Tensor x) -> Tensor")

    def kernel(x):
        y = 2 * x
        y.view(-1)[:1] += x.dtype == torch.float32
        return y

    library.impl("off_in_float32", kernel, "CPU")
    yield
    del library


def test_torchs_own_fault_is_counted_and_widens_nothing(faulty_primitive):
    x = X.numpy()
    (expected,) = from_formula(off_in_float32, (X,)).reference(Case((x,), grad=False))

    def passes(first, others=0.0):
        got = 2 * x + np.float32(others)
        got[0, 0] = 2 * x[0, 0] + first
        return all(m.error <= 1 for m in compare(expected, got))

    assert expected.torch_outside == 1
    assert [passes(0), passes(1), passes(0.5), passes(1, 1e-4)] == [True, True, False, False]
    with pytest.warns(CaveatWarning, match="torch"):
        assert_conforms(lambda x: 2 * x, off_in_float32, (X,), fixed=["x"], **QUICK)


@pytest.mark.parametrize(("bounds", "passes"), [("standard", True), ("tight", False)])
def test_underflow_in_another_order_is_a_notice_and_fails_tight_bounds(bounds, passes):
    def rms(x):
        return (x * x).mean(-1, True).add(1e-6).sqrt()

    spec = from_formula(lambda x, w: x / rms(x) * w, (X, X[0]), fixed=["x", "w"])
    report = check(spec, lambda x, w: x * w / rms(x), bounds=bounds, **QUICK)
    assert report.ok == passes
    assert not passes or any("underflow" in note for note in report.notes)
