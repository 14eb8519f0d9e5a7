import concurrent.futures
import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opcheck.kernels_native import _native, ormqr
from opcheck.kernels_native.ormqr.cpu import Path, backward, forward

DTYPES = ["float32", "float64", "complex64", "complex128"]
SIDES = list(itertools.product([True, False], repeat=2))
FORWARD_PATHS = [Path.LANES, Path.STRIPS, Path.COLUMNS, Path.BLOCKED, Path.PANELS]
BACKWARD_PATHS = [Path.LANES, Path.BLOCKED]
# (batch, order of Q, columns of input, the other size of other)
SHAPES = [
    ((), 1, 1, 1),
    ((17,), 2, 2, 3),
    ((3, 2), 3, 5, 2),
    ((2,), 5, 1, 17),
    ((9,), 7, 4, 1),
    ((), 9, 9, 67),
    ((), 37, 35, 18),
    ((2,), 70, 3, 5),
    ((), 3, 2, 1025),
]


def random(rng, shape, dtype):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def problem(shape, dtype, left=True, seed=0):
    """Unitary reflectors, with NaN wherever `input` must not be read."""
    batch, order, columns, width = shape
    rng = np.random.default_rng(seed)
    vectors = np.tril(random(rng, (*batch, order, columns), dtype), -1)
    norms = 1 + (np.abs(wide(vectors)) ** 2).sum(-2)[..., :order]
    # H is unitary if tau |v|^2 lies on the circle of radius 1 about 1.
    turn = np.exp(1j * rng.uniform(-2, 2, norms.shape)) if vectors.dtype.kind == "c" else 1
    tau = ((1 + turn) / norms).astype(dtype)
    vectors[..., ~np.tri(order, columns, -1, dtype=bool)] = np.nan
    other = random(rng, (*batch, order, width) if left else (*batch, width, order), dtype)
    return vectors, tau, other


def wide(array):
    return array.astype(np.clongdouble if array.dtype.kind == "c" else np.longdouble)


def adjoint(matrix):
    return matrix.conj().swapaxes(-1, -2)


def reflector(vectors, j):
    v = wide(vectors[..., j : j + 1])
    v[..., :j, :] = 0
    v[..., j, :] = 1
    return v


def partial_products(vectors, tau):
    """I, H_0, H_0 H_1, ..., Q, as dense matrices in extended precision."""
    order = vectors.shape[-2]
    products = [wide(np.zeros((*tau.shape[:-1], 1, 1), tau.dtype)) + np.eye(order)]
    for j in range(tau.shape[-1]):
        v = reflector(vectors, j)
        products.append(products[-1] - tau[..., j, None, None] * (products[-1] @ v) * adjoint(v))
    return products


def exact(vectors, tau, other, left=True, transpose=False):
    q = partial_products(vectors, tau)[-1]
    q = adjoint(q) if transpose else q
    return q @ other if left else other @ q


def exact_gradients(cotangent, vectors, tau, other, left, transpose):
    """The product rule on Q = P H S, where the loss is Re <M, Q>."""
    m = wide(cotangent) @ adjoint(other) if left else adjoint(other) @ wide(cotangent)
    m = adjoint(m) if transpose else m
    products = partial_products(vectors, tau)
    grad_vectors, grad_tau = wide(np.zeros_like(vectors)), wide(np.zeros_like(tau))
    for j in reversed(range(tau.shape[-1])):
        # Here m is M S^H, so the gradient for H is P^H m.
        v, factor, before = reflector(vectors, j), tau[..., j, None, None], products[j]
        times_v, adjoint_times_v = adjoint(before) @ (m @ v), adjoint(m) @ (before @ v)
        grad_tau[..., j] = -(adjoint(v) @ times_v)[..., 0, 0]
        grad_v = -factor.conj() * times_v - factor * adjoint_times_v
        grad_vectors[..., j + 1 :, j] = grad_v[..., j + 1 :, 0]
        m = m - factor.conj() * (m @ v) * adjoint(v)
    return grad_vectors, grad_tau, exact(vectors, tau, cotangent, left, not transpose)


def norm(matrix):
    return np.abs(matrix).sum(-2).max(-1, initial=0)


def assert_tight(got, expected, other, order):
    assert (got.shape, got.dtype) == (other.shape, other.dtype)
    assert np.all(norm(got - expected) <= 5 * order * np.finfo(got.dtype).eps * norm(other))


def assert_gradients_close(got, expected, order):
    for gradient, truth in zip(got, expected, strict=True):
        tolerance = 20 * order * np.finfo(gradient.dtype).eps * np.abs(truth).max(initial=1)
        assert gradient.shape == truth.shape
        assert np.all(np.abs(gradient - truth) <= tolerance)


def test_a_reflector_in_the_plane_swaps_and_negates_the_rows():
    result = ormqr(np.array([[9.0], [1.0]]), np.array([1.0]), np.array([[1.0, 2.0], [3.0, 4.0]]))
    assert result.tolist() == [[-3, -4], [-1, -2]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_adjoint_of_lapacks_q_turns_a_matrix_into_its_r(dtype):
    matrix = random(np.random.default_rng(1), (40, 12), dtype)
    packed, tau = np.linalg.qr(matrix, mode="raw")
    assert_tight(ormqr(packed.T, tau, matrix, transpose=True), np.triu(packed.T), matrix, 40)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tall_and_narrow_on_either_side_of_each_limit(isa, dtype):
    for order, width in [(261, 5), (261, 7), (261, 9), (2049, 7), (2049, 13)]:
        matrix = random(np.random.default_rng(1), (order, width), dtype)
        packed, tau = np.linalg.qr(matrix, mode="raw")
        r = np.triu(packed.T)
        assert_tight(ormqr(packed.T, tau, matrix, transpose=True), r, matrix, order)
        from_right = ormqr(packed.T.copy(), tau, adjoint(matrix).copy(), left=False)
        assert_tight(adjoint(from_right), r, matrix, order)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_path_meets_the_tight_bound(isa, dtype):
    for shape, (left, transpose) in itertools.product(SHAPES, SIDES):
        arrays = problem(shape, dtype, left)
        expected = exact(*arrays, left, transpose)
        for path in FORWARD_PATHS:
            assert_tight(forward(*arrays, left, transpose, path), expected, arrays[2], shape[1])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_path_gives_the_gradients_and_zero_where_input_is_not_read(isa, dtype):
    for shape, (left, transpose) in itertools.product(SHAPES, SIDES):
        arrays = problem(shape, dtype, left)
        cotangent = random(np.random.default_rng(2), arrays[2].shape, dtype)
        expected = exact_gradients(cotangent, *arrays, left, transpose)
        for path in BACKWARD_PATHS:
            got = backward(cotangent, *arrays, left, transpose, path)
            assert_gradients_close(got, expected, shape[1])
            assert not got[0][np.isnan(arrays[0])].any()


@pytest.mark.parametrize("path", BACKWARD_PATHS)
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("kind", ["zero", "singular", "huge"])
def test_gradients_hold_for_any_tau(kind, dtype, path):
    for left, transpose in SIDES:
        vectors, tau, other = problem(((), 9, 9, 5), dtype, left)
        for j in (1, 6):
            singular = 1 / (np.abs(reflector(vectors, j)) ** 2).sum()
            tau[j] = {"zero": 0, "singular": singular, "huge": 1e4}[kind]
        cotangent = random(np.random.default_rng(3), other.shape, dtype)
        arguments = cotangent, vectors, tau, other, left, transpose
        assert_gradients_close(backward(*arguments, path), exact_gradients(*arguments), 9)


@pytest.mark.parametrize("path", FORWARD_PATHS)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_tau_of_zero_is_the_identity_even_on_infinities(dtype, path):
    vectors, tau, other = problem(((3,), 6, 6, 4), dtype)
    other[:, 4, 1] = np.inf
    np.testing.assert_array_equal(forward(vectors, 0 * tau, other, True, False, path), other)


@pytest.mark.parametrize("path", FORWARD_PATHS)
def test_a_tau_of_zero_skips_a_vector_whose_square_overflows(isa, path):
    vectors, tau, other = problem(((), 30, 30, 5), "float32")
    tau[[3, 4, 29]] = 0
    expected = exact(vectors, tau, other)
    vectors[5:, 3:5] = 1e38
    assert_tight(forward(vectors, tau, other, True, False, path), expected, other, 30)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tiny_matrices_give_the_same_bits_packed_together_as_spaced_out(isa, dtype):
    shapes = [*np.ndindex(4, 9), (4, 2), (5, 2), (6, 2), (7, 7), (8, 17)]
    for (order, width), (left, transpose) in itertools.product(shapes, SIDES):
        arrays = problem(((35,), order + 1, order + 1, width + 1), dtype, left)
        spaced = [np.repeat(array.mT if array.ndim > 2 else array, 2, 0)[::2] for array in arrays]
        result = forward(*arrays, left, transpose, Path.LANES)
        assert_tight(result, exact(*arrays, left, transpose), arrays[2], order + 1)
        apart = forward(spaced[0].mT, spaced[1], spaced[2].mT, left, transpose, Path.LANES)
        np.testing.assert_array_equal(result, apart)


@pytest.mark.parametrize("path", FORWARD_PATHS)
def test_nan_in_one_matrix_leaves_the_others_alone(isa, path):
    vectors, tau, other = problem(((19,), 4, 4, 4), "float32")
    clean = forward(vectors, tau, other, True, False, path)
    vectors[5] = other[18] = np.nan
    result = forward(vectors, tau, other, True, False, path)
    assert np.isnan(result[[5, 18]]).all()
    np.testing.assert_array_equal(np.delete(result, [5, 18], 0), np.delete(clean, [5, 18], 0))


@pytest.mark.parametrize(
    "shape", [((0,), 3, 3, 2), ((2, 0), 3, 3, 2), ((2,), 0, 3, 2), ((2,), 3, 0, 2), ((), 3, 3, 0)]
)
@pytest.mark.parametrize("left", [True, False])
def test_with_nothing_to_multiply_the_result_is_a_copy(shape, left):
    vectors, tau, other = problem(shape, "float64", left)
    result = ormqr(vectors, tau, other, left=left)
    np.testing.assert_array_equal(result, other, strict=True)
    assert not np.shares_memory(result, other)
    grad_vectors, grad_tau, grad_other = backward(2 * other, vectors, tau, other, left, False)
    np.testing.assert_array_equal(grad_other, 2 * other, strict=True)
    assert not grad_vectors.any()
    assert not grad_tau.any()


def test_the_highest_rank_that_numpy_allows_works():
    vectors, tau, other = problem(((2, 3), 3, 3, 2), "float64")
    ones = (1,) * 60
    result = ormqr(*(array.reshape(2, *ones, *array.shape[1:]) for array in (vectors, tau, other)))
    assert result.ndim == 64
    assert_tight(result.reshape(other.shape), exact(vectors, tau, other), other, 3)


@st.composite
def relaid(draw, array):
    """The same values, with the axes stored in any order, spaced out or reversed."""
    axes = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2])) for _ in axes]
    sizes = [array.shape[axis] * abs(step) for axis, step in zip(axes, steps, strict=True)]
    view = np.full(sizes, np.nan, array.dtype)[tuple(slice(None, None, step) for step in steps)]
    view = view.transpose(np.argsort(axes))
    view[...] = array
    view.flags.writeable = False
    return view


@settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    data=st.data(),
    shape=st.tuples(st.lists(st.integers(1, 3), max_size=3), *[st.integers(1, 20)] * 3),
    dtype=st.sampled_from(DTYPES),
    sides=st.sampled_from(SIDES),
)
def test_strides_change_no_bit_of_the_result(isa, data, shape, dtype, sides):
    arrays = problem(shape, dtype, sides[0])
    views = [data.draw(relaid(array)) for array in arrays]
    expected = exact(*arrays, *sides)
    for path in FORWARD_PATHS:
        result = forward(*views, *sides, path)
        assert_tight(result, expected, arrays[2], shape[1])
        np.testing.assert_array_equal(result, forward(*arrays, *sides, path))
    for path in BACKWARD_PATHS:
        got = backward(views[2], *views, *sides, path)
        np.testing.assert_equal(got, backward(arrays[2], *arrays, *sides, path))


def test_broadcast_swapped_and_unaligned_arrays_are_read_as_their_values():
    vectors, tau, other = problem(((), 5, 5, 3), "complex128")
    expected = ormqr(vectors, tau, other)
    repeated = [np.broadcast_to(array, (9, *array.shape)) for array in (vectors, tau, other)]
    assert_tight(ormqr(*repeated), expected, repeated[2], 5)
    np.testing.assert_array_equal(
        ormqr(vectors.astype(">c16"), tau, other.astype(">c16")), expected
    )
    for padding in ("u1", "f8"):
        records = np.zeros(other.shape, [("padding", padding), ("value", "c16")])
        records["value"] = other
        np.testing.assert_array_equal(ormqr(vectors, tau, records["value"]), expected)


@pytest.mark.parametrize(
    ("shape", "path"),
    [
        (((4001,), 6, 6, 6), Path.LANES),
        (((3,), 48, 48, 1203), Path.STRIPS),
        (((9,), 900, 40, 2), Path.COLUMNS),
        (((5,), 90, 90, 70), Path.BLOCKED),
        (((2,), 150, 150, 200), Path.PANELS),
    ],
)
def test_threads_change_no_bit_of_the_result(isa, threads, shape, path):
    arrays = problem(shape, "float64")
    results = []
    for count in (1, 3):
        threads(count)
        gradients = backward(arrays[2], *arrays, True, True, path) if path in BACKWARD_PATHS else ()
        results.append((forward(*arrays, True, True, path), *gradients))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [3, 9, 17, 33, 65])
def test_strips_apply_each_block_of_reflectors_once_to_a_ragged_edge(isa, dtype, width):
    for left, transpose in (True, False), (False, False):
        arrays = problem(((), 70, 67, width), dtype, left)
        expected = forward(*map(np.complex128, arrays), left, transpose, Path.BLOCKED)
        assert_tight(forward(*arrays, left, transpose, Path.STRIPS), expected, arrays[2], 70)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [((), 130, 130, 40), ((), 800, 70, 770), ((), 3000, 20, 1)])
def test_on_large_matrices_the_adjoint_undoes_q_and_the_paths_agree(threads, shape, dtype):
    threads(2)
    vectors, tau, other = problem(shape, dtype)
    result = ormqr(vectors, tau, other)
    assert_tight(ormqr(vectors, tau, result, transpose=True), other, other, shape[1])
    unblocked = forward(vectors, tau, other[:, :2], True, False, Path.COLUMNS)
    assert_tight(result[:, :2], unblocked, other[:, :2], shape[1])


def test_calls_from_several_python_threads_do_not_disturb_each_other(threads):
    threads(1)
    problems = [problem(((2,), 40, 40, 40), "float64", seed=seed) for seed in range(8)]

    def call(arrays):
        return forward(*arrays, True, False, Path.BLOCKED)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(call, problems)), list(map(call, problems)))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": [[1.0]]}, TypeError, "input has type list; expected a NumPy array or a torch"),
        ({"tau": None}, TypeError, "tau has type NoneType"),
        ({"other": np.ma.zeros((2, 4, 5))}, TypeError, "other has type MaskedArray"),
        ({"input": np.zeros((2, 4, 3), "int64")}, TypeError, "input has dtype int64; expected flo"),
        (
            {"tau": np.zeros((2, 3), "float32")},
            TypeError,
            "tau has dtype float32; expected float64",
        ),
        ({"other": np.zeros((2, 4, 5), object)}, TypeError, "other has dtype object"),
        ({"input": np.zeros(4)}, ValueError, "input has shape (4,); expected (..., q, k)"),
        ({"tau": np.zeros((2, 2))}, ValueError, "tau has shape (2, 2); expected (2, 3)"),
        ({"tau": np.float64(1)}, ValueError, "tau has shape (); expected (2, 3)"),
        ({"other": np.zeros((2, 3, 5))}, ValueError, "(2, 3, 5); expected (2, 4, m)"),
        ({"other": np.zeros((1, 4, 5))}, ValueError, "(1, 4, 5); expected (2, 4, m)"),
        ({"other": np.zeros(4)}, ValueError, "other has shape (4,); expected (2, 4, m)"),
        ({"left": False}, ValueError, "other has shape (2, 4, 5); expected (2, m, 4)"),
        ({"left": "R"}, TypeError, "left has type str; expected True or False"),
        ({"transpose": None}, TypeError, "transpose has type NoneType"),
    ],
)
def test_a_wrong_argument_is_named_with_what_was_expected(change, error, message):
    valid = {"input": np.zeros((2, 4, 3)), "tau": np.zeros((2, 3)), "other": np.zeros((2, 4, 5))}
    with pytest.raises(error) as caught:
        ormqr(**(valid | change))
    assert message in str(caught.value)


@pytest.mark.parametrize("position", range(7))
@pytest.mark.parametrize(
    "spoil",
    [
        lambda array: array[:1],
        lambda array: array[:, :1],
        lambda array: array.ravel(),
        lambda array: array.astype("float32"),
        lambda array: array.astype(">f8"),
        lambda array: None,
    ],
)
def test_the_extension_itself_refuses_arrays_that_do_not_agree(position, spoil):
    vectors, tau, other = problem(((2,), 4, 3, 5), "float64")
    arrays = [other, vectors, tau, other, vectors.copy(), tau.copy(), other.copy()]
    arrays[position] = spoil(arrays[position])
    with pytest.raises((TypeError, ValueError)):
        _native.ormqr_backward(*arrays[:4], True, False, *arrays[4:], Path.BEST)
