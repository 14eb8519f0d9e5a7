import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opcheck.kernels_native import _native, eigh, eigvalsh
from opcheck.kernels_native.eigh import cpu

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]
TIGHT = 10
# Matrices up to this order run one to a lane. Larger ones are divided and conquered.
LANE_ORDER = 64
LAPACK_ORDER = 385  # From here LAPACK takes one step at least.

every_dtype = pytest.mark.parametrize("dtype", DTYPES)
both_operators = pytest.mark.parametrize("operator", [eigh, eigvalsh])


def adjoint(a):
    return a.conj().mT


def hermitian(a, uplo="L"):
    """The matrix that one triangle stands for."""
    strict = np.tril(a, -1) if uplo == "L" else np.triu(a, 1)
    return strict + adjoint(strict) + (a.real * np.eye(a.shape[-1])).astype(a.dtype)


def normal(rng, shape, dtype):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def norm(a):
    return np.abs(a).sum(-2).max(-1, initial=0)


def assert_decomposes(a, w, v):
    """A small residual and orthonormal vectors prove the eigenvalues too, by Weyl's inequality."""
    info, n = np.finfo(a.dtype), a.shape[-1]
    assert (w.dtype, w.shape, v.dtype, v.shape) == (info.dtype, a.shape[:-1], a.dtype, a.shape)
    assert np.all(w[..., 1:] >= w[..., :-1])
    # A power of two takes the matrix away from overflow and underflow.
    largest = np.abs(a.astype(complex)).max((-1, -2), initial=info.tiny, keepdims=True)
    scale = np.ldexp(1.0, -np.frexp(largest)[1].clip(max=1022))
    a, w, v = a * scale, w[..., None, :] * scale, v.astype(np.result_type(v, float))
    allowed = TIGHT * n * float(info.eps)
    assert np.all(norm(a - (v * w) @ adjoint(v)) <= allowed * np.maximum(norm(a), 0.5))
    assert np.all(norm(adjoint(v) @ v - np.eye(n)) <= allowed)


def hard_matrices(rng, count, n, dtype):
    """`count` matrices of each kind that troubles an eigensolver, the kinds interleaved."""
    info, wide = np.finfo(dtype), np.result_type(dtype, float)
    dense = hermitian(normal(rng, (count, n, n), wide))
    q = np.linalg.qr(normal(rng, (count, n, n), wide))[0]
    steps = np.arange(n)
    band = np.abs(steps[:, None] - steps) == 1
    falling = 10.0 ** (-rng.uniform(0, info.precision * 2, (count, 1)) * steps / n)

    def with_spectrum(w):
        return (q * w[..., None, :]) @ adjoint(q)

    def graded(a, weights):
        return a * weights[:, None] * weights[..., None]

    kinds = [
        dense,
        with_spectrum(1 + 30 * info.eps * rng.standard_normal((count, n))),
        with_spectrum(rng.choice([-1.0, 1.0], (count, n))),
        with_spectrum(rng.choice([0.0, 1.0], (count, n))),
        with_spectrum(falling),
        graded(dense, falling),
        graded(dense, falling[:, ::-1]),
        graded(dense * band, rng.permuted(falling, axis=1)),
        np.diag(np.abs(steps - n // 2)) + band,
        np.diag(rng.choice([-1.0, 1.0], n)) + info.eps * dense * band,
        dense.round() * (rng.random(dense.shape) < 0.3),
        dense * np.eye(n),
        np.ones((n, n)),
        np.zeros((n, n)),
        dense / norm(dense)[:, None, None] * (0.99 * float(info.max)),
        dense * float(info.tiny),
        dense * (100 * float(info.smallest_subnormal)),
    ]
    stacked = np.stack([np.broadcast_to(kind, dense.shape) for kind in kinds], axis=1)
    return hermitian(stacked.reshape(-1, n, n).astype(dtype))


def same_bits(first, second):
    return first.shape == second.shape and first.tobytes() == second.tobytes()


@every_dtype
@pytest.mark.parametrize(("n", "count"), [(1, 2), (2, 99), (3, 99), (4, 50), (7, 9), (18, 2)])
def test_hard_matrices_meet_the_tight_bounds(isa, dtype, n, count):
    a = hard_matrices(np.random.default_rng(n), count, n, dtype)
    w, v = eigh(a)
    assert_decomposes(a, w, v)
    assert same_bits(eigvalsh(a), w)


@pytest.mark.parametrize(
    ("dtype", "n"),
    [(dtype, LANE_ORDER + more) for dtype in DTYPES for more in (0, 1)]
    + [(np.float32, 79), (np.float32, 131), (np.float64, 129)],
)
def test_each_side_of_a_change_of_path_meets_the_tight_bounds(isa, dtype, n):
    # A third of the kinds: the sanitizers make large orders slow.
    a = hard_matrices(np.random.default_rng(n), 1, n, dtype)[n % 3 :: 3]
    w, v = eigh(a)
    assert_decomposes(a, w, v)
    assert_decomposes(a, eigvalsh(a), v)
    assert all(map(same_bits, eigh(a[3]), (w[3], v[3])))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_hard_matrices_survive_the_change_from_our_reduction_to_lapack_and_back(dtype):
    a = hard_matrices(np.random.default_rng(0), 1, LAPACK_ORDER, dtype)[[1, 14, 16]]
    assert_decomposes(a, *eigh(a))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_merges_of_close_and_barely_coupled_eigenvalues_meet_the_tight_bounds(isa, dtype):
    rng, n, eps = np.random.default_rng(0), 71, float(np.finfo(dtype).eps)
    steps = np.arange(n)
    bands = [
        # Copies of Wilkinson's matrix, glued by a little more than deflation would drop.
        (abs(steps % 11 - 5), np.where(steps[1:] % 11, 1, 30 * eps)),
        (rng.choice([-1, 0, 1], n), eps ** rng.uniform(0, 1.3, n - 1)),
        (np.zeros(n), eps ** rng.uniform(0, 3, n - 1)),
        (3 * eps * steps - (steps == 0), np.full(n - 1, -2 * eps)),
    ]
    a = hermitian(np.array([np.diag(d) + np.diag(e, -1) for d, e in bands], dtype))
    w, v = eigh(a)
    assert_decomposes(a, w, v)
    assert same_bits(eigvalsh(a), w)


@both_operators
@pytest.mark.parametrize("n", [2, 9, LANE_ORDER + 1, LAPACK_ORDER, 769])
def test_second_difference_matrix_has_its_known_eigenvalues(operator, n):
    a = 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
    w = operator(a)[0] if operator is eigh else operator(a)
    exact = 4 * np.sin(np.arange(1, n + 1) * np.pi / (2 * n + 2)) ** 2
    np.testing.assert_allclose(w, exact, rtol=0, atol=1e-14)


def test_a_small_block_beside_a_huge_one_keeps_its_digits():
    a = np.array([[1e20, 0, 0], [0, 2, 1], [0, 1, 2]])
    np.testing.assert_allclose(eigvalsh(a), [1, 3, 1e20], rtol=1e-15)


@every_dtype
def test_the_largest_finite_number_is_its_own_eigenvalue(dtype):
    largest = np.finfo(dtype).max
    assert eigvalsh(np.diag([largest, -largest]).astype(dtype)).tolist() == [-largest, largest]


@every_dtype
@pytest.mark.parametrize("n", [2, 3, 5, 17])
def test_a_matrix_gives_the_same_bits_alone_and_in_any_batch(isa, dtype, n):
    rng = np.random.default_rng(n)
    a = hard_matrices(rng, 4, n, dtype)  # Enough for four of the widest registers.
    w, v = eigh(a)
    order = rng.permutation(len(a))
    for selection in [order, order[:7], *range(17)]:
        other_w, other_v = eigh(a[selection])
        assert same_bits(other_w, w[selection])
        assert same_bits(other_v, v[selection])


@pytest.mark.parametrize(
    ("count", "n"), [(3001, 3), (99, 16), (5, LANE_ORDER + 1), (3, 129), (3, LAPACK_ORDER)]
)
def test_threads_do_not_change_the_bits(threads, count, n):
    a = normal(np.random.default_rng(n), (count, n, n), np.float64)
    results = []
    for number in (1, 3):
        threads(number)
        w, v = eigh(a)
        results.append((w, v, cpu.backward(w, v, w, a, True)))
    assert all(map(same_bits, *results))


@every_dtype
@pytest.mark.parametrize("uplo", ["L", "U"])
@pytest.mark.parametrize("n", [4, LANE_ORDER + 1, LAPACK_ORDER])
def test_only_one_triangle_and_the_real_diagonal_are_read(dtype, uplo, n):
    x = normal(np.random.default_rng(n), (2, n, n), dtype)
    a = hermitian(x, uplo)
    unread = np.tri(n, k=-1, dtype=bool)
    x[:, unread.T if uplo == "L" else unread] = np.nan
    if x.dtype.kind == "c":
        x.imag[:, range(n), range(n)] = np.inf
    before = x.copy()
    w, v = eigh(x, UPLO=uplo)
    assert_decomposes(a, w, v)
    assert_decomposes(a, eigvalsh(x, UPLO=uplo.lower()), v)
    assert same_bits(x, before)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_any_shape_and_strides_give_the_bits_of_a_contiguous_copy(data):
    dtype, uplo = data.draw(st.sampled_from(DTYPES)), data.draw(st.sampled_from("LU"))
    n = data.draw(st.sampled_from([0, 1, 2, 3, 6, LANE_ORDER + 1]))
    batch = data.draw(st.lists(st.sampled_from([1, 2, 3, 0]), max_size=1 if n > 6 else 4))
    shape = (*[1] * data.draw(st.sampled_from([0, 9])), *batch, n, n)
    steps = [data.draw(st.sampled_from([1, -1, 2 if size > 1 else 1])) for size in shape]
    order = data.draw(st.permutations(range(len(shape))))
    stored = normal(np.random.default_rng(n), [shape[i] * abs(steps[i]) for i in order], dtype)
    x = stored.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    if data.draw(st.booleans()):
        x = np.broadcast_to(x, (2, *shape))

    w, v = eigh(x, UPLO=uplo)
    assert_decomposes(hermitian(x, uplo), w, v)
    assert all(map(same_bits, (w, v), eigh(x.copy(), UPLO=uplo)))
    assert same_bits(eigvalsh(x, UPLO=uplo), eigvalsh(x.copy(), UPLO=uplo))
    assert same_bits(
        cpu.backward(w, v, x.real.sum(-1), None, uplo == "L"),
        cpu.backward(w.copy(), v.copy(), x.real.sum(-1).copy(), None, uplo == "L"),
    )


def test_a_byte_swapped_array_is_read_correctly():
    assert eigvalsh(np.array([[2, 1], [1, 2]], ">f8")).tolist() == pytest.approx([1, 3])


@both_operators
@pytest.mark.parametrize(
    ("n", "value"),
    [(n, value) for n in (1, 3, LANE_ORDER + 1) for value in (np.nan, np.inf, -np.inf)]
    + [(LAPACK_ORDER, np.inf)],
)
def test_the_first_non_finite_matrix_is_named(isa, operator, n, value):
    x = np.tile(np.eye(n, dtype=np.float32), (3, 4, 1, 1))
    x[1, 2, -1, 0] = x[1, 3, 0, 0] = x[2, 3, 0, 0] = value
    with pytest.raises(np.linalg.LinAlgError, match=r"batch index \(1, 2\) .* lower triangle"):
        operator(x)
    with pytest.raises(np.linalg.LinAlgError, match=f"{operator.__name__}: x has NaN or infinity"):
        operator(x[2, 3])


def test_the_first_failure_is_named_whichever_thread_meets_it(threads):
    threads(4)
    x = np.ones((5000, 3, 3), np.complex64)
    x.imag[1234:, 0, 1] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match=r"batch index 1234 of x .* upper triangle"):
        eigh(x, UPLO="U")


def test_a_lapack_failure_is_worded_with_its_index_and_status():
    with pytest.raises(np.linalg.LinAlgError, match=r"\(1, 1\) of x did not converge .*info = 7"):
        cpu.raise_failure("eigh", ("unconverged", 4, 7), (2, 3, 99, 99), True)


@both_operators
@pytest.mark.parametrize(
    ("x", "uplo", "error", "message"),
    [
        (np.ones((2, 3)), "L", ValueError, r"x has shape \(2, 3\); expected \(\.\.\., n, n\)"),
        (np.ones(3), "L", ValueError, r"x has shape \(3,\)"),
        (np.float64(1), "L", ValueError, r"x has shape \(\)"),
        (np.eye(2, dtype=np.int64), "L", TypeError, "x has dtype int64"),
        (np.eye(2, dtype=np.float16), "L", TypeError, "x has dtype float16"),
        ([[1.0]], "L", TypeError, "x has type list"),
        (np.eye(2), "X", ValueError, "UPLO is 'X'; expected 'L' or 'U'"),
        (np.eye(2), "", ValueError, "UPLO is ''"),
        (np.eye(2), True, TypeError, "UPLO has type bool"),
    ],
)
def test_a_wrong_argument_is_named(operator, x, uplo, error, message):
    with pytest.raises(error, match=message):
        operator(x, UPLO=uplo)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: _native.eigh(x, True, w[:1], None),
        lambda x, w: _native.eigh(x, True, w.astype(np.float32), None),
        lambda x, w: _native.eigh(x, True, w, x[:1].copy()),
        lambda x, w: _native.eigh(x, True, w, "vectors"),
        lambda x, w: _native.eigh(x[:, :, :2], True, w, None),
        lambda x, w: _native.eigh(x[0, 0], True, w, None),
        lambda x, w: _native.eigh_backward(w[:1], x, w, None, True, x.copy()),
        lambda x, w: _native.eigh_backward(w, x, w[:, :2], None, True, x.copy()),
        lambda x, w: _native.eigh_backward(w, x, w, x[:, :2], True, x.copy()),
        lambda x, w: _native.eigh_backward(w, x, w, None, True, x[:1].copy()),
    ],
)
def test_the_module_refuses_arrays_that_do_not_fit_together(call):
    with pytest.raises((TypeError, ValueError)):
        call(np.ones((2, 3, 3)), np.ones((2, 3)))


def test_eigvalsh_allocates_no_array_for_vectors():
    x = np.ones((500, 16, 16))
    tracemalloc.start()
    eigvalsh(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


@every_dtype
@pytest.mark.parametrize("uplo", ["L", "U"])
@pytest.mark.parametrize("n", [1, 3, 6, 17])
def test_gradient_of_a_matrix_function_matches_its_closed_form(isa, dtype, uplo, n):
    # The loss is Re tr(C V diag(w^2) V^H) = tr(C A^2), whose gradient is C A + A C.
    x, c = normal(np.random.default_rng(n), (2, 5, n, n), dtype)
    a, c = hermitian(x, uplo), hermitian(c)
    w, v = eigh(x, UPLO=uplo)
    grad_values = 2 * w * (v.conj() * (c @ v)).sum(-2).real
    grad_vectors = 2 * c @ v * w[:, None] ** 2
    got = cpu.backward(w, v, grad_values, grad_vectors, uplo == "L")
    fold = 2 * np.tri(n, k=-1) + np.eye(n)
    exact = (c @ a + a @ c) * (fold if uplo == "L" else fold.T)
    gap = np.diff(w).min(-1, initial=1)
    assert np.all(norm(got - exact) <= TIGHT * n * np.finfo(dtype).eps * norm(exact) / gap)


@pytest.mark.parametrize("n", [3, 17])
@pytest.mark.parametrize("grad_vectors", [None, 0.0])
def test_gradient_of_repeated_eigenvalues_is_finite(n, grad_vectors):
    # The sum of the eigenvalues is the trace.
    w, v = eigh(np.diag([1.0] * (n - 1) + [2.0]))
    cotangent = None if grad_vectors is None else np.zeros((n, n))
    np.testing.assert_allclose(cpu.backward(w, v, np.ones(n), cotangent, True), np.eye(n))
