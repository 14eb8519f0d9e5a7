import functools
import importlib.util
import math
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies
from mpmath import mp, mpf

from opcheck import kernels_native
from opcheck.kernels_native import _native
from opcheck.kernels_native.bessel.cpu import backward

NAMES = ["i0", "i0e", "i1", "i1e"]
BFLOAT16 = ml_dtypes.bfloat16
DTYPES = [np.float16, BFLOAT16, np.float32, np.float64]
PEAK_OF_I1E = 1.5451272579925428

each_function = pytest.mark.parametrize("name", NAMES)
each_dtype = pytest.mark.parametrize("dtype", DTYPES)


def forward(name, x):
    return getattr(kernels_native, name)(x)


@functools.cache
def exact(x):
    """The four functions and their derivatives at a float, from their definitions."""
    # The derivatives of the scaled functions cancel in as many bits as x has.
    with mp.workprec(140 + max(0, math.frexp(x)[1])):
        x = mpf(x)
        i0, i1, decay = mp.besseli(0, x), mp.besseli(1, x), mp.exp(-abs(x))
        i1_slope = i0 - i1 / x if x else mpf(0.5)
        return {
            "i0": (i0, i1),
            "i0e": (i0 * decay, (i1 - mp.sign(x) * i0) * decay),
            "i1": (i1, i1_slope),
            "i1e": (i1 * decay, (i1_slope - mp.sign(x) * i1) * decay),
        }


def ulps(got, wanted, dtype):
    info = ml_dtypes.finfo(dtype)
    if abs(wanted) >= mp.ldexp(2 - mpf(2) ** -(info.nmant + 1), info.maxexp - 1):
        return 0 if float(got) == math.copysign(math.inf, wanted) else math.inf
    exponent = max(mp.frexp(wanted)[1] - 1, info.minexp) if wanted else info.minexp
    error = float(mp.ldexp(abs(float(got) - wanted), info.nmant - exponent))
    return math.inf if math.isnan(error) else error


def assert_within(bound, x, got, wanted):
    with mp.workprec(100):
        errors = [ulps(*pair, x.dtype) for pair in zip(got, wanted, strict=True)]
    worst = np.argmax(errors)
    assert errors[worst] <= bound, f"x = {x[worst]!r}: got {got[worst]!r}, not {wanted[worst]}"


@functools.cache
def sample(dtype):
    """Both sides of every join of the wider pieces, each side of overflow, and every range."""
    random = np.random.default_rng(0)
    info = ml_dtypes.finfo(dtype)
    joins = np.ldexp(1 + (np.arange(16) + 0.5) / 16, np.arange(7)[:, None]).ravel() - 1
    in_registers = np.ldexp(1 + np.arange(4) / 4, np.arange(-2, 7)[:, None]).ravel()[3:35] - 0.375
    joins = np.concatenate([joins, in_registers])
    landmarks = [*joins, PEAK_OF_I1E, 127, 91.90076, 91.90626, 713.986908543968, 713.987609818542]
    with np.errstate(over="ignore"):
        landmarks = np.array(landmarks).astype(dtype)
        x = np.concatenate(
            [
                landmarks,
                np.nextafter(landmarks, dtype(0)),
                np.nextafter(landmarks, dtype(np.inf)),
                np.array([0, info.tiny, info.max], dtype),
                np.arange(1, 6).astype(dtype) * info.smallest_subnormal,
                np.exp2(random.uniform(-12, 11, 250)).astype(dtype),
                np.exp2(random.uniform(info.minexp - info.nmant, info.maxexp - 1, 80)).astype(
                    dtype
                ),
            ]
        )
    return np.where(random.random(x.size) < 0.5, x, -x)


def bits(array):
    return np.asarray(array).view(f"u{array.itemsize}")


def assert_same(got, expected):
    """The same bits, but any NaN stands for any other."""
    expected = np.asarray(expected).astype(got.dtype)
    assert got.shape == expected.shape
    nan = np.isnan(expected.astype(np.float64))
    np.testing.assert_array_equal(np.isnan(got.astype(np.float64)), nan)
    np.testing.assert_array_equal(bits(got)[~nan], bits(expected)[~nan])


@each_function
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_are_within_one_ulp(isa, name, dtype):
    x = sample(dtype)
    assert_within(1, x, forward(name, x), [exact(float(value))[name][0] for value in x])


@each_function
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradients_are_within_two_ulp_even_at_their_zeros(isa, name, dtype):
    x = sample(dtype)
    cotangent = np.random.default_rng(1).normal(size=x.size).astype(dtype)
    with mp.workprec(100):
        wanted = [exact(float(a))[name][1] * float(b) for a, b in zip(x, cotangent, strict=True)]
    assert_within(2, x, backward(name, x, cotangent), wanted)


@each_function
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float32])
def test_narrow_types_agree_with_float64_all_over_their_range(isa, name, dtype):
    size = np.dtype(dtype).itemsize
    # Every 16-bit value; in float32, about ten to each cubic.
    x = np.arange(0, 256**size, 1 if size == 2 else 26_237).astype(f"u{size}").view(dtype)
    info = ml_dtypes.finfo(dtype)
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        for bound, got, wanted in [
            (0.65, forward(name, x), forward(name, wide)),
            (2, backward(name, x, np.ones_like(x)), backward(name, wide, np.ones_like(wide))),
        ]:
            finite = np.isfinite(wanted.astype(dtype))
            assert_same(got[~finite], wanted[~finite])
            exponent = np.maximum(np.frexp(wanted)[1] - 1, info.minexp)
            error = np.ldexp(abs(got.astype(np.float64) - wanted), info.nmant - exponent)
            assert error[finite].max() <= bound
            np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(wanted[finite]))


@each_dtype
@pytest.mark.parametrize(
    ("name", "values", "slopes"),
    [
        ("i0", [1, 1, np.inf, np.inf], [0.0, -0.0, np.inf, -np.inf]),
        ("i0e", [1, 1, 0.0, 0.0], [-0.0, 0.0, -0.0, 0.0]),
        ("i1", [0.0, -0.0, np.inf, -np.inf], [0.5, 0.5, np.inf, np.inf]),
        ("i1e", [0.0, -0.0, 0.0, -0.0], [0.5, 0.5, -0.0, -0.0]),
    ],
)
def test_zeros_infinities_and_nan(isa, dtype, name, values, slopes):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]).astype(dtype)
    assert_same(forward(name, x), [*values, np.nan, np.nan])
    assert_same(backward(name, x, np.ones_like(x)), [*slopes, np.nan, np.nan])


@pytest.mark.parametrize(
    ("name", "dtype", "x", "cotangent"),
    [
        ("i0", np.float64, 1000, 1e-300),
        ("i1", np.float64, -1455, 5e-324),
        ("i1", np.float64, 1460, 5e-324),
        ("i0", np.float64, 1.5e-323, 1.7e308),
        ("i0", np.float64, 1e-300, 1e-15),
        ("i0", np.float64, 1e-320, 1e-320),
        ("i0", np.float64, 1e300, 1e308),
        ("i0e", np.float64, 1e300, 1e200),
        ("i1e", np.float64, 1.7e308, -1.7e308),
        ("i1e", np.float64, 1.7e308, 5e-324),
        ("i0", np.float32, 190, 1e-44),
        ("i1", np.float32, 200, 1e-45),
        ("i0", np.float32, 1e-45, 3e38),
        ("i0e", np.float32, 3e38, 3e38),
        ("i1", np.float16, 20, 1e-4),
        ("i0", BFLOAT16, -150, 1e-30),
    ],
)
def test_a_gradient_leaves_the_range_only_if_the_whole_product_does(isa, name, dtype, x, cotangent):
    x, cotangent = np.array([x]).astype(dtype), np.array([cotangent]).astype(dtype)
    with mp.workprec(100):
        wanted = exact(float(x[0]))[name][1] * float(cotangent[0])
    assert_within(1, x, backward(name, x, cotangent), [wanted])


@each_dtype
def test_special_cotangents(isa, dtype):
    x = np.array([2000, 2000, np.inf, 1, -1, 0, 1, np.nan, np.nan, 300]).astype(dtype)
    cotangent = np.array([0.0, -0.0, 0, np.inf, np.inf, np.inf, np.nan, 0, np.inf, -np.inf])
    expected = [0.0, -0.0, 0, np.inf, -np.inf, np.nan, np.nan, np.nan, np.nan, -np.inf]
    assert_same(backward("i0", x, cotangent.astype(dtype)), expected)


@st.composite
def views(draw, shape, dtype):
    """An array of this shape whose axes are permuted, reversed, stepped or broadcast."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, -1, 2, 0])) for _ in shape]
    stored = [
        shape[axis] * abs(step) if step else 1 for axis, step in zip(order, steps, strict=True)
    ]
    random = np.random.default_rng(draw(st.integers(0, 9)))
    base = np.asarray(random.normal(size=stored) * 60).astype(dtype)
    view = base[(..., *(slice(None, None, step or 1) for step in steps))]
    return np.broadcast_to(view.transpose(np.argsort(order).tolist()), shape)


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.data(), st.sampled_from(NAMES), st.sampled_from(DTYPES))
def test_any_rank_and_strides_give_the_bits_of_a_flat_array(data, name, dtype):
    shape = data.draw(
        array_strategies.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=7)
        | array_strategies.array_shapes(min_dims=9, max_dims=11, max_side=2)
    )
    x, cotangent = data.draw(views(shape, dtype)), data.draw(views(shape, dtype))
    flat_x, flat_cotangent = x.flatten(), cotangent.flatten()
    assert_same(forward(name, x), forward(name, flat_x).reshape(shape))
    assert_same(backward(name, x, cotangent), backward(name, flat_x, flat_cotangent).reshape(shape))
    assert_same(x.ravel(), flat_x)
    assert_same(cotangent.ravel(), flat_cotangent)


@each_function
@each_dtype
def test_a_value_does_not_depend_on_its_position_or_neighbours(isa, name, dtype):
    x = sample(dtype)[:600:2].copy()
    alone = np.array([forward(name, value) for value in x])
    for start, length in [(0, 300), (1, 127), (2, 128), (3, 129), (5, 7), (7, 257)]:
        assert_same(forward(name, x[start : start + length]), alone[start : start + length])


@each_function
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_a_long_16_bit_array_gets_from_its_table_what_a_short_one_computes(isa, name, dtype):
    x = np.random.default_rng(0).permutation(2**16).astype(np.uint16).view(dtype)
    computed = np.concatenate([forward(name, part) for part in np.split(x, 16)])
    assert forward(name, x).tobytes() == computed.tobytes()


@pytest.mark.parametrize("name", ["i0", "i1"])
def test_float32_agrees_with_float64_on_every_step_up_to_overflow(isa, name):
    x = np.linspace(-91.9, 91.9, 40_001, dtype=np.float32)
    got, wide = forward(name, x), forward(name, x.astype(np.float64))
    assert np.all(np.abs(got - wide) <= 0.6 * np.spacing(np.abs(got)).astype(np.float64))


@each_dtype
def test_two_threads_give_the_bits_of_one(threads, dtype):
    x = np.random.default_rng(2).uniform(-200, 200, 200_003).astype(dtype)
    threads(1)
    value, gradient = forward("i1e", x), backward("i1e", x, x)
    threads(2)
    assert_same(forward("i1e", x), value)
    assert_same(backward("i1e", x, x), gradient)


def test_byte_swapped_and_unaligned_arrays_are_read_rightly():
    x = np.linspace(-5, 5, 11)
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(np.float64)
    unaligned[:] = x
    assert_same(forward("i0", unaligned), forward("i0", x))
    assert_same(forward("i0", x.astype(x.dtype.newbyteorder())), forward("i0", x))


def test_a_numpy_scalar_gives_a_scalar_and_rank_zero_an_array():
    assert type(forward("i0", np.float32(0))) is np.float32
    assert type(forward("i0", np.array(0.0))) is np.ndarray


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.arange(3), "i1: x has dtype int64; expected float16, bfloat16, float32 or float64"),
        (np.ones(3, np.uint16), "x has dtype uint16"),
        (np.ones(3, complex), "x has dtype complex128"),
        ([1.0], "x has type list"),
    ],
)
def test_other_types_are_refused_by_name(x, message):
    with pytest.raises(TypeError, match=message):
        forward("i1", x)


@pytest.mark.parametrize(
    "arguments",
    [
        ("i2", "float64", np.ones(4), np.ones(4), np.ones(4)),
        ("i0", "int8", np.ones(4), np.ones(4), np.ones(4)),
        ("i0", "float64", np.ones(4), np.ones(3), np.ones(4)),
        ("i0", "float64", np.ones(4), np.ones(4), np.ones(3)),
        ("i0", "float64", np.ones(4), np.ones(4), np.ones(4, np.float32)),
        ("i0", "float64", np.ones(4), np.ones(4)[::-1], np.ones(4)),
        ("i0", "float64", np.frombuffer(bytes(32)), np.ones(4), np.ones(4)),
    ],
)
def test_the_extension_refuses_what_it_cannot_index(arguments):
    with pytest.raises((TypeError, ValueError)):
        _native.bessel_backward(*arguments)


def test_the_coefficients_are_those_that_the_script_derives(monkeypatch):
    path = Path(__file__).parents[3] / "scripts/bessel_coefficients.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    script = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, path.stem, script)
    spec.loader.exec_module(script)
    current = script.HEADER.read_text(encoding="utf-8") == script.source()
    assert current, "run scripts/bessel_coefficients.py"
