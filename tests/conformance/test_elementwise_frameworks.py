"""Faults of released frameworks that the general families find. Each test names its version."""

from dataclasses import replace
from importlib import metadata

import pytest

from opcheck.conformance import check
from opcheck.conformance.registry import load_specs
from opcheck.conformance.spec import family_name

VERSIONS = {"torch": "2.13.0", "scipy": "1.17.1", "jax": "0.10.2", "paddle": "3.3.1"}


def symptoms(backend, op, dtype, check_name, families):
    try:
        installed = metadata.version("paddlepaddle" if backend == "paddle" else backend)
    except metadata.PackageNotFoundError:
        pytest.skip(f"{backend} is not installed")
    if installed.partition("+")[0] != VERSIONS[backend]:
        pytest.skip(f"this fault is known in {backend} {VERSIONS[backend]}, not {installed}")
    spec = load_specs()[op]
    # Only the families that show the fault, since JAX compiles anew for each shape.
    spec = replace(spec, families=tuple(f for f in spec.families if family_name(f) in families))
    options = {"dtypes": [dtype], "checks": [check_name], "level": "quick", "jobs": 1}
    return {cause.symptom for cause in check(spec, backend=backend, **options).causes}


def test_scipy_1_17_1_overflows_early_in_i0_and_gives_nan_at_infinity():
    found = symptoms("scipy", "i0", "float64", "forward", ["near-overflow", "special-values"])
    assert found == {"infinite output", "wrong output where it is NaN or infinite"}


def test_torch_2_13_0_loses_the_lower_tail_of_ndtr():
    assert symptoms("torch", "ndtr", "float32", "forward", ["ordinary"]) == {"wrong output"}


def test_jax_0_10_2_gives_i0_a_slope_at_zero():
    found = symptoms("jax", "i0", "float32", "grad", ["special-values"])
    assert "wrong gradient of x at zero" in found


def test_paddle_3_3_1_loses_small_arguments_of_erfinv():
    found = symptoms("paddle", "erfinv", "float32", "forward", ["exponent-range"])
    assert "wrong output" in found
