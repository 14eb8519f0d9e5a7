"""What only a GPU can show. `opcheck run --device cuda` checks the values."""

import numpy as np
import pytest

from opcheck import kernels_native
from opcheck.conformance import check
from opcheck.kernels_native.common import cuda


@pytest.fixture(scope="module")
def torch():
    if reason := cuda.unavailable_reason():
        pytest.skip(f"no GPU: {reason}")
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("no GPU: this torch cannot use it")
    return module


def test_kernels_run_on_the_callers_stream(torch):
    x = torch.zeros(1 << 20, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # A kernel on another stream would still see zeros.
        y = kernels_native.i0(x.fill_(1))
        assert y.min().item() == pytest.approx(1.2660658777520084, rel=2e-7)


def test_indices_beyond_32_bits(torch):
    count = 2**31 + 5
    if torch.cuda.mem_get_info()[0] < 5 * count:
        pytest.skip("the GPU has too little memory")
    y = kernels_native.i0e(torch.zeros(count, dtype=torch.float16, device="cuda"))
    assert y.min().item() == y.max().item() == 1


def test_running_out_of_memory_is_an_exception(torch):
    with pytest.raises(torch.OutOfMemoryError):
        kernels_native.i0(torch.zeros(1, device="cuda").expand(1 << 42))
    assert kernels_native.i0(torch.zeros(1, device="cuda")).item() == 1


def test_eigh_names_the_batch_index_that_fails(torch):
    x = torch.eye(5, device="cuda").repeat(2, 3, 1, 1)
    x[1, 2, 4, 0] = torch.nan
    with pytest.raises(np.linalg.LinAlgError, match=r"batch index \(1, 2\)"):
        kernels_native.eigh(x)


def test_a_sparse_sum_gives_the_same_bits_every_time(torch):
    generator = torch.Generator("cuda").manual_seed(0)
    indices = torch.randint(300, (2, 500_000), device="cuda", generator=generator)
    values = torch.randn(500_000, device="cuda", dtype=torch.float64, generator=generator)
    x = torch.sparse_coo_tensor(indices, values, (300, 300))
    first, *others = (kernels_native.sparse_sum(x, axis=0, dense_output=True) for _ in range(5))
    assert all(torch.equal(first, other) for other in others)


def test_a_device_fault_fails_its_case_alone(torch):
    def kernel(x):
        import torch

        if x.ndim == 0:
            x.new_zeros(1)[torch.tensor([9], device=x.device)].cpu()  # A device-side assertion.
        return kernels_native.i0e(x)

    options = {"dtypes": "float32", "modes": "eager", "checks": "forward", "level": "quick"}
    report = check("i0e", kernel, backend="torch", devices="cuda", jobs=1, **options)
    assert [cause.symptom for cause in report.causes] == ["device fault"]
    assert {result.rank for result in report.failures} == {0}
    assert {"gpu", "gpu driver", "torch TF32 in matmul"} <= report.environment.keys()
