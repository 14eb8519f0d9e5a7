import mpmath
import numpy as np
import pytest
from scipy import special

from opcheck import kernels_native

torch = pytest.importorskip("torch")

each_function = pytest.mark.parametrize("name", ["i0", "i0e", "i1", "i1e"])


def operand(dtype=torch.float64):
    """A transposed matrix that avoids the kink at 0."""
    return torch.linspace(-4, 4, 6).reshape(2, 3).T.to(dtype).requires_grad_()


@each_function
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_tensors_keep_their_dtype_in_value_and_gradient(name, dtype):
    x = operand(dtype)
    y = getattr(kernels_native, name)(x)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (dtype, dtype)

    function, at, eps = getattr(special, name), x.detach().double().numpy(), torch.finfo(dtype).eps
    slope = (function(at + 1e-5) - function(at - 1e-5)) / 2e-5
    np.testing.assert_allclose(y.detach().double(), function(at), rtol=max(eps, 1e-14))
    np.testing.assert_allclose(x.grad.double(), slope, rtol=max(eps, 1e-8))


@each_function
def test_a_captured_graph_gives_the_bits_of_eager_mode(name):
    function = getattr(kernels_native, name)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    x = operand()
    eager, static = function(x), compiled(x)
    assert torch.equal(static, eager)
    assert torch.equal(*(torch.autograd.grad(y, x, x.detach())[0] for y in (eager, static)))


def test_the_operators_meet_torchs_rules():
    kernels_native.i1e(operand())
    torch.library.opcheck(torch.ops.opcheck.i1e, (operand(),))
    torch.library.opcheck(torch.ops.opcheck.i1e_backward, (operand().detach(),) * 2)


def exact_second_derivative(name, x):
    """From I′ₙ = (Iₙ₋₁ + Iₙ₊₁) / 2, with bits to spare for what cancels."""
    with mpmath.workprec(200 + 3 * max(0, mpmath.mag(x))):
        size, order = abs(mpmath.mpf(x)), int(name[1])
        i = {k: mpmath.besseli(abs(order + k), size) for k in range(-2, 3)}
        second = (i[-2] + 2 * i[0] + i[2]) / 4
        if name.endswith("e"):
            second = (second - (i[-1] + i[1]) + i[0]) * mpmath.exp(-size)
        return second * (mpmath.sign(x) if order else 1)


@each_function
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_second_derivative_is_within_two_ulps(name, dtype, isa):
    rng = np.random.default_rng(0)
    inflection = 2.78149293534795
    points = [0, 1e-30, 0.96875, 1.4375, inflection, 5.375, 126.9, 127, 600, 1e6, 1e30]
    x = torch.tensor([*points, *rng.uniform(-7, 7, 30), *rng.uniform(-200, 200, 10)], dtype=dtype)
    x = x[(x.abs() < (700 if dtype == torch.float64 else 85)) | name.endswith("e")]
    first, second = torch.tensor(rng.uniform(0.5, 1, (2, len(x))), dtype=dtype)
    (slope,) = torch.autograd.grad(
        getattr(kernels_native, name)(x.requires_grad_()), x, first, create_graph=True
    )
    (got,) = torch.autograd.grad(slope, x, second)
    with mpmath.workprec(100):
        for at, a, b, value in zip(x.tolist(), first, second, got.numpy(), strict=True):
            exact = exact_second_derivative(name, at) * float(a) * float(b)
            assert abs(exact - float(value)) <= 2 * float(np.spacing(abs(value))), at


def test_the_gradient_operator_checks_its_cotangent():
    x = kernels_native.i0(torch.ones(3))
    with pytest.raises(ValueError, match=r"cotangent has shape \(2,\); expected \(3,\)"):
        torch.ops.opcheck.i0_backward(x, torch.ones(2))
    with pytest.raises(TypeError, match="cotangent has dtype float64; expected float32"):
        torch.ops.opcheck.i0_backward(x, x.double())
