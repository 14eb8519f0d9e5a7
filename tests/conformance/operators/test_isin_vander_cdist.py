"""Textbook kernels of isin, vander and cdist pass, and planted bugs fail."""

import math

import numpy as np
import pytest

from opcheck.conformance.bounds.compare import measure
from opcheck.conformance.engine.suite.cotangents import draw_cotangents
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.registry import load_specs


def isin(elements, tests, *, assume_unique, invert):
    if assume_unique:
        assert all(len(set(x.ravel().tolist())) == x.size for x in (elements, tests))
    return (elements[..., None] == tests.ravel()).any(-1) != invert


def vander(x, *, N, increasing):
    k = np.arange(len(x) if N is None else N)
    return (x[:, None] ** (k if increasing else k[::-1]).astype(x.real.dtype)).astype(x.dtype)


def vander_backward(g, x, *, N, increasing, conjugate=np.conj):
    k = np.arange(g.shape[1])[:: 1 if increasing else -1]
    lower = np.vander(conjugate(x), len(k), True).astype(x.dtype)[:, np.maximum(k - 1, 0)]
    return [(g * k.astype(x.dtype) * lower).sum(1)]


def direct(a, b, *, p, compute_mode=None):
    gaps = abs(a[..., :, None, :] - b[..., None, :, :])
    if p in (0, math.inf):
        return (gaps != 0).sum(-1).astype(a.dtype) if p == 0 else gaps.max(-1)
    return (gaps**p).sum(-1) ** (1 / p)


def expanded(a, b, floor=0):
    squares = (a * a).sum(-1)[..., :, None] + (b * b).sum(-1)[..., None, :]
    return np.sqrt(np.maximum(squares - 2 * a @ b.swapaxes(-1, -2), floor))


def cdist(a, b, *, p, compute_mode, most_rows=25, floor=0):
    large = max(a.shape[-2], b.shape[-2]) > most_rows and compute_mode.startswith("use")
    if p == 2 and (large or compute_mode == "use_mm_for_euclid_dist"):
        return expanded(a, b, floor)
    return direct(a, b, p=p)


def cdist_backward(g, a, b, *, p, compute_mode, sign=-1):
    gaps, norms = a[..., :, None, :] - b[..., None, :, :], direct(a, b, p=p)[..., None]
    slopes = abs(gaps) == norms if p == math.inf else (abs(gaps) / norms) ** (p - 1)
    terms = g[..., None] * np.sign(gaps) * slopes

    def summed(full, shape):
        full = full.sum(tuple(range(full.ndim - len(shape))))
        return full.sum(tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)

    return [summed(terms.sum(-2), a.shape), sign * summed(terms.sum(-3), b.shape)]


def failing(op, dtype, kernel, check="forward", **faults):
    spec, families = load_specs()[op], set()
    for planned in plan_cases(spec, [dtype], 0, "standard"):
        case = spec.filled(planned.case)
        if check not in planned.checks(spec):
            continue
        with np.errstate(all="ignore"):
            if check == "grad":
                weights = draw_cotangents(spec, planned, spec.outputs(case))
                got = kernel(*weights, *case.arrays, **case.params, **faults)
                reference = spec.gradient.reference(case, weights)
            else:
                got = [np.asarray(kernel(*case.arrays, **case.params, **faults))]
                reference = spec.reference(case)
            if not all(m.error <= m.bound.standard for m in measure(reference, got)):
                families.add(planned.family)
    return families


@pytest.mark.parametrize(
    ("op", "dtype"),
    [(op, dtype) for op in ("isin", "vander", "cdist") for dtype in load_specs()[op].dtypes],
)
def test_textbook_kernels_pass(op, dtype):
    assert failing(op, dtype, globals()[op]) == set()
    assert failing(op, dtype, globals().get(f"{op}_backward"), "grad") == set()


def through_float64(*arrays, **params):
    return isin(*(x.astype(float) for x in arrays), **params)


def by_bits(*arrays, **params):
    return isin(*(x.view(np.int32) for x in arrays), **params)


def unique_forgets_invert(*arrays, assume_unique, invert):
    return isin(*arrays, assume_unique=assume_unique, invert=invert and not assume_unique)


def powers_in_float64(x, **params):
    return vander(x.astype(float), **params).astype(x.dtype)


@pytest.mark.parametrize(
    ("op", "dtype", "kernel", "options", "family"),
    [
        ("isin", "int64", through_float64, {}, "special-values"),
        ("isin", "float32", by_bits, {}, "special-values"),
        ("isin", "int32", unique_forgets_invert, {}, "unique"),
        ("vander", "int64", powers_in_float64, {}, "special-values"),
        ("vander", "float32", lambda x, N, **_: vander(x, N=N, increasing=False), {}, "columns"),
        ("vander", "complex64", vander_backward, {"check": "grad", "conjugate": np.copy}, "square"),
        ("cdist", "float32", cdist, {"most_rows": 0}, "far-from-origin"),
        ("cdist", "float64", cdist, {"most_rows": 0}, "far-from-origin"),
        ("cdist", "float32", cdist, {"floor": -1}, "same-points"),
        ("cdist", "float32", lambda a, b, **_: direct(a, b, p=2), {}, "norms"),
        ("cdist", "float64", cdist_backward, {"check": "grad", "sign": 1}, "modes"),
    ],
)
def test_a_planted_bug_fails(op, dtype, kernel, options, family):
    assert family in failing(op, dtype, kernel, **options)
