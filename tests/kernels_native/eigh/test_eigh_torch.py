import subprocess
import sys

import numpy as np
import pytest

from opcheck.kernels_native import eigh, eigvalsh

torch = pytest.importorskip("torch")


def random_matrices(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()


def phase_free(x, uplo="L"):
    w, v = eigh(x, UPLO=uplo)
    return w, (v * v.conj()).real, eigvalsh(x, UPLO=uplo)


def test_tensors_give_the_values_of_arrays():
    x = random_matrices(5, 4, 4, dtype=torch.complex64).detach().mH
    for tensor, array in zip(eigh(x), eigh(x.resolve_conj().numpy()), strict=True):
        assert isinstance(tensor, torch.Tensor)
        np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("uplo", ["L", "U"])
@pytest.mark.parametrize("shape", [(2, 3, 3), (17, 17)])
def test_gradient_matches_finite_differences_in_every_entry(dtype, uplo, shape):
    x = random_matrices(*shape, dtype=dtype)
    assert torch.autograd.gradcheck(lambda x: phase_free(x, uplo), x, fast_mode=shape[-1] > 3)


def test_a_simple_eigenvector_has_a_gradient_though_other_eigenvalues_repeat():
    # To first order the top vector of diag(1, 1, 3) + dA is (dA[2, 0] / 2, dA[2, 1] / 2, 1).
    x = torch.diag(torch.tensor([1.0, 1.0, 3.0])).requires_grad_()
    top = eigh(x)[1][:, 2]
    (top[0] * top[2]).backward()
    assert x.grad.tolist() == [[0, 0, 0], [0, 0, 0], [0.5, 0, 0]]


def test_a_loss_that_depends_on_a_phase_is_refused():
    vectors = eigh(random_matrices(2, 3, 3, dtype=torch.complex128))[1]
    with pytest.raises(np.linalg.LinAlgError, match=r"batch index 1 .* phase"):
        vectors[1].imag.sum().backward()


@pytest.mark.parametrize("shape", [(2, 3, 3), (2, 0, 0)])
def test_operators_pass_torchs_own_checks(shape):
    x = random_matrices(*shape)
    w, v = (output.detach() for output in eigh(x))
    torch.library.opcheck(torch.ops.opcheck.eigh, (x, True))
    torch.library.opcheck(
        torch.ops.opcheck.eigvalsh, (random_matrices(*shape, dtype=torch.complex64), False)
    )
    torch.library.opcheck(torch.ops.opcheck.eigh_backward, (w, v, w.clone(), v.clone(), True))


def test_a_compiled_graph_gives_the_values_and_gradient_of_eager_mode():
    x = random_matrices(5, 4, 4, dtype=torch.complex128)
    results = []
    for function in (phase_free, torch.compile(phase_free, fullgraph=True, backend="aot_eager")):
        outputs = function(x, "U")
        loss = sum((output**3).sum() for output in outputs)
        results.append((*outputs, *torch.autograd.grad(loss, x)))
    assert all(map(torch.equal, *results))


def test_the_first_call_of_a_process_can_be_compiled():
    script = (
        "import torch; from opcheck.kernels_native import eigvalsh;"
        "print(torch.compile(eigvalsh, fullgraph=True, backend='eager')(torch.eye(2)).tolist())"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[1.0, 1.0]", done.stderr
