"""A contract means the same under each error model."""

import numpy as np
import pytest

from opcheck.conformance import check
from opcheck.conformance.model import Case, Expected, Output, Spec

TINY = np.finfo(np.float32).tiny


def subnormals(draw):
    yield Case((draw.cast([1, TINY / 4, -TINY / 8]),))


SCALED = Spec(
    name="scaled",
    arguments=("x",),
    dtypes=("float32",),
    families=(subnormals,),
    outputs=lambda case: [Output((3,), "float32")],
    reference=lambda case: [Expected.within("output", 2.0**30 * case.arrays[0], 0)],
)


def flushed(x):
    return np.where(abs(x) < TINY, 0 * x, x)


def roughly(function):
    return lambda *arrays: (function(*arrays) * (1 + 2e-3)).astype(arrays[0].dtype)


@pytest.mark.parametrize(
    ("op", "kernel", "allowance"),
    [
        ("tanh", roughly(np.tanh), "approximate=5e-3"),
        ("matmul", roughly(np.matmul), "approximate=5e-3"),
        ("inv", roughly(np.linalg.inv), "approximate=5e-3"),
        ("inv", roughly(np.linalg.inv), "tf32"),
        ("tanh", lambda x: np.tanh(flushed(x)), "flush-to-zero"),
        (SCALED, lambda x: 2**30 * flushed(x), "flush-to-zero"),
    ],
)
def test_an_allowance_passes_what_fails_without_it(no_torch, op, kernel, allowance):
    options = {"dtypes": "float32", "checks": "forward", "level": "quick", "fail_fast": True}
    assert not check(op, kernel, **options).ok
    assert check(op, kernel, allow=allowance, **options).ok
    assert not check(op, lambda *xs: 2 * kernel(*xs), allow=allowance, **options).ok
