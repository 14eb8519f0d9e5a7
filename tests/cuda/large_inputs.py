"""Inputs that take the teams of a whole block, and global scratch. Level quick has none."""

import simulated as native
import torch

torch.manual_seed(0)
for dtype, n in ((torch.float32, 34), (torch.complex128, 40)):
    x = torch.randn(n, n, dtype=dtype, requires_grad=True)
    w, v = native.eigh(x)
    hermitian = x.tril(-1) + x.tril(-1).mH + x.diagonal().real.diag()
    torch.testing.assert_close(
        (v * w) @ v.mH, hermitian, atol=n * 50 * torch.finfo(dtype).eps, rtol=0
    )
    # The sum of the squared eigenvalues is the squared Frobenius norm.
    got, expected = (torch.autograd.grad(y.abs().square().sum(), x)[0] for y in (w, hermitian))
    torch.testing.assert_close(got, expected, atol=n * 100 * torch.finfo(dtype).eps, rtol=0)

for order, width in ((40, 37), (300, 33)):
    arrays = (*torch.geqrf(torch.randn(order, 5).double()), torch.randn(order, width).double())
    arrays = [array.requires_grad_() for array in arrays]
    results = [ormqr(*arrays) for ormqr in (native.ormqr, torch.ormqr)]
    torch.testing.assert_close(*results)
    cotangent = torch.randn(order, width).double()
    torch.testing.assert_close(*(torch.autograd.grad(y, arrays, cotangent) for y in results))

for length in (100, 3000):
    ramps = torch.arange(1.0, 5 * length + 1, dtype=torch.float64).reshape(5, length)
    for name, dense in (("sum", torch.sum), ("max", torch.amax), ("min", torch.amin)):
        got = getattr(native, f"sparse_{name}")(ramps.to_sparse(), axis=1, dense_output=True)
        assert torch.equal(got, dense(ramps, 1))

x = torch.linspace(-20, 20, 5001)
assert torch.equal(native.i1e(x)[1:], native.i1e(x[1:]))  # Wide loads, and unaligned ones.
torch.testing.assert_close(native.i1e(x), torch.special.i1e(x))
