import itertools
import subprocess
import sys

import numpy as np
import pytest

from opcheck.kernels_native import ormqr

torch = pytest.importorskip("torch")

SIDES = list(itertools.product([True, False], repeat=2))


def tensors(dtype=torch.float64, left=True, batch=(2,), requires_grad=True):
    generator = torch.Generator().manual_seed(0)
    shapes = (4, 3), (3,), (4, 2) if left else (2, 4)
    return tuple(
        torch.randn(*batch, *shape, dtype=dtype, generator=generator, requires_grad=requires_grad)
        for shape in shapes
    )


@pytest.mark.parametrize(("left", "transpose"), SIDES)
def test_tensors_give_what_torch_gives(left, transpose):
    arguments = tensors(torch.complex128, left)
    got = ormqr(*arguments, left=left, transpose=transpose)
    torch.testing.assert_close(got, torch.ormqr(*arguments, left, transpose))


@pytest.mark.parametrize(("left", "transpose"), SIDES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_autograd_agrees_with_finite_differences(dtype, left, transpose):
    def function(*arguments):
        return ormqr(*arguments, left=left, transpose=transpose)

    assert torch.autograd.gradcheck(function, tensors(dtype, left, batch=()))


def test_second_derivatives_in_other_alone_are_right():
    vectors, tau, other = tensors(torch.complex128, batch=(), requires_grad=False)
    other.requires_grad_()
    assert torch.autograd.gradgradcheck(lambda other: ormqr(vectors, tau, other) ** 2, [other])


def test_lazily_conjugated_and_negated_tensors_are_read_as_their_values():
    vectors, tau, other = tensors(torch.complex128, requires_grad=False)
    expected = ormqr(vectors, tau, other).conj()
    torch.testing.assert_close(ormqr(vectors.conj(), tau.conj(), other.conj()), expected)
    real = vectors.real, tau.real
    torch.testing.assert_close(ormqr(*real, other.conj().imag), -ormqr(*real, other.imag))


@pytest.mark.parametrize(
    ("dtype", "left", "batch"), [(torch.float32, True, (2,)), (torch.complex128, False, (0,))]
)
def test_the_operator_passes_torchs_own_checks(dtype, left, batch):
    vectors, tau, other = tensors(dtype, left, batch)
    by_columns = other.detach().mT.contiguous().mT.requires_grad_()
    ormqr(vectors, tau, other, left=left)
    results = torch.library.opcheck(torch.ops.opcheck.ormqr, (vectors, tau, by_columns, left, True))
    assert set(results.values()) == {"SUCCESS"}


def test_the_very_first_call_may_be_inside_a_full_graph():
    script = """
import sys
from opcheck.kernels_native import ormqr
assert "torch" not in sys.modules
import torch
compiled = torch.compile(ormqr, fullgraph=True, backend="aot_eager", dynamic=True)
for rows in (4, 6):
    shapes = (rows, 3), (3,), (2, rows)
    arguments = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    results = compiled(*arguments, left=False), torch.ormqr(*arguments, False)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(y.sum(), arguments[2]) for y in results])
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (np.asarray, TypeError, "other is a NumPy array; expected a torch tensor, as input is"),
        (torch.Tensor.bfloat16, TypeError, "other has dtype bfloat16; expected float64"),
        (torch.Tensor.to_sparse, TypeError, "other has layout torch.sparse_coo; expected a dense"),
        (lambda other: other.to("meta"), ValueError, "other is on meta; expected cpu"),
        (lambda other: other[:, :3], ValueError, "other has shape (2, 3, 2); expected (2, 4, m)"),
    ],
)
def test_a_wrong_tensor_is_named_with_what_was_expected(spoil, error, message):
    vectors, tau, other = tensors(requires_grad=False)
    with pytest.raises(error) as caught:
        ormqr(vectors, tau, spoil(other))
    assert message in str(caught.value)
