"""The dense operators under torch.func and repeated differentiation, against their definitions."""

import itertools
from functools import partial

import pytest

from opcheck import kernels_native as native

torch = pytest.importorskip("torch")
func, forward_ad = torch.func, torch.autograd.forward_ad
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


def random(*shape, dtype=torch.float64, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def bessel_series(order, scaled, x):
    total, term = 0, (x / 2) ** order
    for k in range(1, 16):
        total, term = total + term, term * x * x / (4 * k * (k + order))
    return total * (-x.abs()).exp() if scaled else total


def reflect(input, tau, other, left=True, transpose=False):
    q = identity = torch.eye(len(input), dtype=input.dtype)
    for j in range(len(tau)):
        v = input.tril(-1)[:, j] + identity[j]
        q = q @ (identity - tau[j] * torch.outer(v, v.conj()))
    q = q.mH if transpose else q
    return q @ other if left else other @ q


def on_one_matrix(ormqr):
    return lambda x: ormqr(x, x[0].cos(), x.T.sin())


def squared_vectors(eigh):
    return lambda x: eigh(x)[0] * eigh(x)[1] ** 2


# Each maps a 3×3 matrix to a tensor.
FUNCTIONS = {
    "i0": (native.i0, partial(bessel_series, 0, False)),
    "i0e": (native.i0e, partial(bessel_series, 0, True)),
    "i1": (native.i1, partial(bessel_series, 1, False)),
    "i1e": (native.i1e, partial(bessel_series, 1, True)),
    "ormqr": (on_one_matrix(native.ormqr), on_one_matrix(reflect)),
    "eigh": (squared_vectors(native.eigh), squared_vectors(torch.linalg.eigh)),
    "eigvalsh": (native.eigvalsh, torch.linalg.eigvalsh),
}


def with_definitions(name):
    """torch's eigh takes a tangent for Hermitian, so it gets the matrix that ours reads."""
    ours, definition = FUNCTIONS[name]
    if not name.startswith("eig"):
        return ours, definition
    return ours, lambda x: definition(x.tril() + x.tril(-1).mT)


def loss(f):
    return lambda x: (f(x) ** 3).sum()


def along(f, seed=1):
    return lambda x: func.jvp(f, (x,), (random(3, 3, seed=seed),))[1]


def dual_gradient(f, x):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.requires_grad_(), random(3, 3, seed=1))
        return forward_ad.unpack_dual(torch.autograd.grad(loss(f)(dual), dual)[0]).tangent


TRANSFORMS = {
    "grad": lambda f, x: func.grad(loss(f))(x),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "jvp of functionalize": lambda f, x: along(func.functionalize(f))(x),
    "jvp of jvp": lambda f, x: along(along(f), seed=2)(x),
    "jvp past an inner jvp": lambda f, x: along(lambda y: along(lambda z: f(y) * z)(x))(x),
    "hessian": lambda f, x: func.hessian(loss(f))(x),
    "jacrev of jacrev": lambda f, x: func.jacrev(func.jacrev(f))(x),
    "vmap of grad": lambda f, x: func.vmap(func.grad(loss(f)), 2)(torch.stack([x, x.T], 2)),
    "grad of vmap": lambda f, x: func.grad(loss(func.vmap(f)))(torch.stack([x, x.T])),
    "autograd's hessian": lambda f, x: torch.autograd.functional.hessian(loss(f), x),
    "autograd's hvp": lambda f, x: torch.autograd.functional.hvp(loss(f), x, x.T)[1],
    "dual tensors through backward": dual_gradient,
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_gives_what_it_gives_on_the_definition(name, transform):
    got, expected = (TRANSFORMS[transform](f, random(3, 3)) for f in with_definitions(name))
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(got, expected, rtol=1e-10, atol=1e-11 * expected.abs().max())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_reverse_mode_over_forward_mode_gives_the_hessian(name):
    ours, definition = with_definitions(name)
    x = random(3, 3)
    torch.testing.assert_close(func.jacrev(func.jacfwd(ours))(x), func.hessian(definition)(x))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap_takes_an_empty_batch(name):
    ours, _ = FUNCTIONS[name]
    assert func.vmap(ours)(random(0, 3, 3)).shape == (0, *ours(random(3, 3)).shape)


def test_vmap_shares_what_is_not_batched_and_checks_the_shapes_within():
    input, tau, others = random(4, 3), random(3), random(4, 5, 2)
    got = func.vmap(partial(native.ormqr, input, tau), 1)(others)
    torch.testing.assert_close(got, func.vmap(partial(reflect, input, tau), 1)(others))
    with pytest.raises(ValueError, match="two axes or more"):
        func.vmap(native.ormqr)(random(3, 3), random(3), random(3, 3))


def test_the_registered_operator_has_the_tangent_too_compiled_or_not():
    x, (ours, definition) = random(3, 3), FUNCTIONS["i0e"]
    ours(x)
    expected, change = along(definition)(x), random(3, 3, seed=1)
    torch.testing.assert_close(along(torch.ops.opcheck.i0e)(x), expected)
    compiled = torch.compile(lambda x: func.jvp(ours, (x,), (change,))[1], backend="aot_eager")
    torch.testing.assert_close(compiled(x), expected)


def check_twice(function, *inputs, batched=True):
    inputs = [x.requires_grad_() for x in inputs]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(
            function, inputs, check_fwd_over_rev=True, check_batched_grad=batched, fast_mode=True
        )


@pytest.mark.parametrize(("left", "transpose"), [*itertools.product([True, False], repeat=2)])
@pytest.mark.parametrize(("order", "columns"), [(4, 3), (2, 3), (3, 0)])
def test_complex_ormqr_agrees_with_finite_differences_twice(left, transpose, order, columns):
    shapes = (order, columns), (min(order, columns),), (order, 2) if left else (2, order)
    inputs = [random(2, *shape, dtype=torch.complex128, seed=i) for i, shape in enumerate(shapes)]
    check_twice(partial(native.ormqr, left=left, transpose=transpose), *inputs)


@pytest.mark.parametrize("uplo", ["L", "U"])
def test_complex_eigh_agrees_with_finite_differences_twice(uplo):
    def phase_free(x):
        w, v = native.eigh(x, UPLO=uplo)
        return w, v * w[..., None, :].exp() @ v.mH, native.eigvalsh(x, UPLO=uplo)

    check_twice(phase_free, random(2, 4, 4, dtype=torch.complex128))


@pytest.mark.parametrize("name", ["ormqr", "eigh", "eigvalsh"])
def test_the_matrix_operators_have_third_derivatives(name):
    check_twice(func.grad(loss(FUNCTIONS[name][0])), random(3, 3), batched=False)


@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("values", [native.eigvalsh, lambda x: native.eigh(x)[0]])
def test_a_second_derivative_at_equal_eigenvalues_is_nan_and_not_zero(outer, inner, values):
    # The sum of squares is the Frobenius norm's, so the exact entry is 4.
    x = torch.diag(torch.tensor([1.0, 1.0, 3.0]))
    assert outer(inner(lambda x: values(x).square().sum()))(x)[1, 0, 1, 0].isnan()


@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
def test_a_third_derivative_of_a_bessel_function_raises(outer):
    with pytest.raises(NotImplementedError, match="no third derivative"):
        outer(func.hessian(native.i0e))(torch.tensor(1.0))


def misaligned(x):
    """One byte into its storage, where even single elements are not aligned."""
    memory = bytearray(1) + x.contiguous().numpy().tobytes()
    return torch.frombuffer(memory, dtype=x.dtype, offset=1).view(x.shape)


LAYOUTS = {
    "stride 0 in the batch": lambda x: x[:1].expand(x.shape),
    "stride 0 in the last axis": lambda x: x[..., :1].expand(x.shape),
    "offset by an element": lambda x: torch.cat([x.new_ones(1), x.flatten()])[1:].view(x.shape),
    "offset by a byte": misaligned,
    "columns of a wider array": lambda x: torch.cat([x, x, x], -1)[..., 1 : 1 + x.shape[-1]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("order", [3, 20, 200])
@pytest.mark.parametrize("name", ["i1", "ormqr", "eigh", "eigvalsh"])
def test_any_layout_is_read_as_its_values_and_left_unchanged(name, order, layout):
    square = (2 if order > 20 else 17, order, order)
    shapes = [square, square[:2], square] if name == "ormqr" else [square]
    inputs = [LAYOUTS[layout](random(*shape, seed=i) / order) for i, shape in enumerate(shapes)]

    def outputs_of(*inputs):
        result = getattr(native, name)(*inputs)
        return result if name == "eigh" else (result,)

    cotangents = [LAYOUTS[layout](random(*y.shape, seed=5)) for y in outputs_of(*inputs)]
    copies = [x.clone(memory_format=torch.contiguous_format) for x in (*inputs, *cotangents)]

    def results(tensors):
        leaves = [x.detach().requires_grad_() for x in tensors[: len(shapes)]]
        outputs = outputs_of(*leaves)
        return *outputs, *torch.autograd.grad(outputs, leaves, tensors[len(shapes) :])

    expected = results([x.clone() for x in copies])
    torch.testing.assert_close(results([*inputs, *cotangents]), expected, rtol=1e-12, atol=1e-12)
    assert all(map(torch.equal, (*inputs, *cotangents), copies))
