"""The dense operators on Paddle's tensors, against themselves on NumPy's and torch's."""

import numpy as np
import pytest

from opcheck import kernels_native as native
from opcheck.kernels_native.bessel import api as bessel_api

paddle = pytest.importorskip("paddle")


def random(*shape, dtype="float64", seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real, dtype)


def leaf(array):
    return paddle.to_tensor(array, stop_gradient=False)


def phase_free(x):
    w, v = native.eigh(x, UPLO="U")
    return w.unsqueeze(-2) * v.abs() ** 2


MATRIX_FUNCTIONS = {
    "ormqr": (lambda *xs: native.ormqr(*xs, left=False), [(2, 4, 3), (2, 3), (2, 5, 4)]),
    "eigh": (phase_free, [(2, 4, 4)]),
    "eigh's values alone": (lambda x: native.eigh(x)[0], [(4, 4)]),
    "eigvalsh": (native.eigvalsh, [(2, 4, 4)]),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", MATRIX_FUNCTIONS)
def test_a_matrix_gradient_agrees_with_finite_differences(name, dtype):
    function, shapes = MATRIX_FUNCTIONS[name]
    arrays = [random(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]
    changes = [random(*shape, dtype=dtype, seed=9) for shape in shapes]

    def loss_at(step):
        leaves = [leaf(x + step * dx) for x, dx in zip(arrays, changes, strict=True)]
        return (function(*leaves).abs() ** 3).sum(), leaves

    gradients = paddle.grad(*loss_at(0))
    slope = sum(np.vdot(g.numpy(), dx).real for g, dx in zip(gradients, changes, strict=True))
    assert slope == pytest.approx((loss_at(1e-6)[0] - loss_at(-1e-6)[0]).item() / 2e-6, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 2)])
def test_the_gradient_of_i0_is_i1_in_the_tensors_dtype(dtype, shape):
    x = paddle.to_tensor(random(*shape)).astype(dtype)
    x.stop_gradient = False
    y = native.i0(x)
    y.backward(paddle.to_tensor(np.ones(shape)).astype(dtype))
    assert (y.dtype, y.shape, x.grad.dtype) == (x.dtype, x.shape, x.dtype)
    at, eps = x.astype("float64").numpy(), paddle.finfo(x.dtype).eps
    np.testing.assert_allclose(y.astype("float64").numpy(), native.i0(at), rtol=eps)
    np.testing.assert_allclose(x.grad.astype("float64").numpy(), native.i1(at), rtol=eps)


def test_memory_is_shared_on_the_way_in_and_out(monkeypatch):
    seen, forward = [], bessel_api.forward
    monkeypatch.setattr(
        bessel_api, "forward", lambda name, x: seen.extend([x, forward(name, x)]) or seen[1]
    )
    x = leaf(random(3, 5))[:, 1:4].T
    y = native.i1e(x)
    assert [array.ctypes.data for array in seen] == [x.data_ptr(), y.data_ptr()]
    np.testing.assert_array_equal(y.numpy(), forward("i1e", random(3, 5)[:, 1:4].T))


def test_only_the_tensors_that_ask_get_a_gradient():
    input, tau, other = paddle.to_tensor(random(3, 3)), leaf(random(3)), leaf(random(3, 2))
    native.ormqr(input, tau, other).sum().backward()
    assert [x.grad is None for x in (input, tau, other)] == [True, False, False]
    assert native.eigvalsh(input).stop_gradient


@pytest.mark.parametrize("function", [native.i0, lambda x: native.eigh(x)[0]])
def test_a_second_derivative_raises(function):
    x = leaf(random(2, 2))
    (gradient,) = paddle.grad(function(x).sum(), x, create_graph=True)
    with pytest.raises(Exception, match="no second derivative"):
        paddle.grad((gradient + x).sum(), x)


def test_a_change_in_place_before_the_backward_pass_raises():
    x = leaf(random(3)) * 1
    y = native.i0(x)
    x.scale_(2)
    with pytest.raises(Exception, match="changed in place"):
        y.sum().backward()


def test_a_wrong_tensor_is_named_with_what_was_expected():
    x = paddle.eye(2)
    with pytest.raises(TypeError, match="tau is a NumPy array; expected a Paddle tensor"):
        native.ormqr(x, np.ones(2), x)
    with pytest.raises(TypeError, match="x has dtype int64"):
        native.i0(x.astype("int64"))
    with pytest.raises(TypeError, match="x is sparse"):
        native.eigh(x.to_sparse_coo(2))
    with pytest.raises(ValueError, match=r"x has shape \(2,\)"):
        native.eigh(x[0])
    with pytest.raises(TypeError, match="static graph"):
        paddle.jit.to_static(native.i0, full_graph=True)(x)
