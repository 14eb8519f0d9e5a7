"""Faults of released frameworks that the general families find. Each test names its version."""

from dataclasses import replace

import pytest

from opcheck.conformance import check
from opcheck.conformance.model import family_name
from opcheck.conformance.registry import load_specs

VERSIONS = {"torch": "2.13.0", "scipy": "1.17.1", "jax": "0.10.2", "paddle": "3.3.1"}


@pytest.fixture
def symptoms(need):
    def symptoms(backend, op, dtype, check_name, families):
        need("paddlepaddle" if backend == "paddle" else backend, VERSIONS[backend])
        spec = load_specs()[op]
        # Only the families that show the fault, since JAX compiles anew for each shape.
        spec = replace(spec, families=tuple(f for f in spec.families if family_name(f) in families))
        options = {"dtypes": [dtype], "checks": [check_name], "level": "quick", "jobs": 1}
        return {cause.symptom for cause in check(spec, backend=backend, **options).causes}

    return symptoms


def test_scipy_1_17_1_overflows_early_in_i0_and_gives_nan_at_infinity(symptoms):
    found = symptoms("scipy", "i0", "float64", "forward", ["near-overflow", "special-values"])
    assert found == {"infinite output", "wrong output where it is NaN or infinite"}


def test_torch_2_13_0_loses_the_lower_tail_of_ndtr(symptoms):
    assert symptoms("torch", "ndtr", "float32", "forward", ["ordinary"]) == {"wrong output"}


def test_jax_0_10_2_gives_i0_a_slope_at_zero(symptoms):
    found = symptoms("jax", "i0", "float32", "grad", ["special-values"])
    assert "wrong gradient of x at zero" in found


def test_paddle_3_3_1_loses_small_arguments_of_erfinv(symptoms):
    found = symptoms("paddle", "erfinv", "float32", "forward", ["exponent-range"])
    assert "wrong output" in found
