"""A framework does not fail for a sound way to compute, or for a convention that it documents."""

import mpmath
import numpy as np
import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import UsageError, check
from opcheck.conformance.model import CaseId
from opcheck.conformance.operators.linalg.matrix_exact import singular_values


@pytest.mark.parametrize(
    "case",
    [
        "scaled_dot_product_attention/torch/float16/cpu/eager/grad/scales/2",
        "interpolate/torch/float16/cpu/eager/forward/larger-parameters/1",
        "conv_transpose1d/jax/float32/cpu/eager/forward/non-finite/3",
        "layer_norm/jax/float32/cpu/eager/forward/parameters/3",
        "cross_entropy/paddle/float32/cpu/eager/grad/example/0",
        "elu/jax/float32/cpu/eager/grad/scales/1",
        "celu/jax/bfloat16/cpu/eager/grad/scales/1",
    ],
)
def test_a_sound_case_passes(case):
    pytest.importorskip("torch")
    pytest.importorskip(CaseId.parse(case).backend)
    result = CliRunner().invoke(main, ["replay", case])
    assert (result.exit_code, "PASS 1 pass" in result.output) == (0, True), result.output


def test_jax_is_not_asked_for_a_subnormal_product():
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    result = CliRunner().invoke(
        main, ["replay", "cumprod/jax/float32/cpu/eager/forward/parameters/10"]
    )
    assert "JAX flushes subnormals" in result.output


@pytest.mark.parametrize(
    ("op", "reason"), [("sparse_sum", "has no sparse_sum"), ("elu", "constants in float32")]
)
def test_what_onnx_cannot_express_is_neither_a_pass_nor_a_failure(op, reason):
    pytest.importorskip("onnxruntime")
    with pytest.raises(UsageError, match=reason):
        check(op, backend="onnxruntime", dtypes="float64", level="quick", jobs=1)


@pytest.mark.parametrize("shape", [(5, 5), (6, 3), (3, 6)])
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_exact_singular_values_are_better_than_double_precision(shape, imaginary):
    parts = np.random.default_rng(0).normal(size=(2, *shape))
    a = parts[0] + imaginary * parts[1]
    with mpmath.workdps(40):
        exact = mpmath.svd(mpmath.matrix(a.tolist()), compute_uv=False)
        found = [mpmath.mpf(str(value)) for value in singular_values(a)]
        assert max(abs(x - y) for x, y in zip(found, exact, strict=True)) < 1e-17 * exact[0]


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64"])
def test_slogdet_must_find_a_zero_column_singular_but_may_miss_a_repeated_row(dtype):
    def one_rounding_off(a):
        nudge = np.finfo(a.dtype).eps * np.eye(*a.shape[-2:], dtype=a.dtype)
        return tuple(map(np.asarray, np.linalg.slogdet(a + a * nudge)))

    def never_singular(a):
        sign, logarithm = np.linalg.slogdet(a)
        return np.asarray(sign), np.where(np.isneginf(logarithm), -100, logarithm)

    options = {"backend": "scipy", "dtypes": dtype, "checks": "forward", "jobs": 1}
    assert check("slogdet", one_rounding_off, **options).ok
    assert {r.family for r in check("slogdet", never_singular, **options).failures} == {"singular"}
