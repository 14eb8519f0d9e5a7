"""The device of an example, where this machine does not have it."""

import pytest
import torch

from opcheck.conformance import UsageError, from_formula

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


def double(x):
    return 2 * x


def within_a_default(size):
    with torch.device("cuda:2"):
        return torch.randn(size, size)


@pytest.mark.parametrize("size", [4, 4096])
@pytest.mark.parametrize(
    ("make", "device", "index"),
    [
        (lambda n: torch.randn(n, n), "cpu", 0),
        (lambda n: torch.randn(n, n, device="cuda"), "cuda", 0),
        (lambda n: torch.randn(n, n, device="cuda:1").abs() + 1, "cuda", 1),
        (lambda n: torch.randn(n, n).cuda(), "cuda", 0),
        (lambda n: torch.randn(n, n).cuda(3), "cuda", 3),
        (lambda n: torch.randn(n, n).to("cuda", torch.float16).T, "cuda", 0),
        (lambda n: torch.rand_like(torch.empty(n, n), device=torch.device("cuda")), "cuda", 0),
        (lambda n: torch.randn(n, n, device="cuda").cpu(), "cpu", 0),
        (lambda n: torch.randn(n, n, device="mps"), "mps", 0),
        (lambda n: torch.randn(n, n).to(device="xpu"), "xpu", 0),
        (within_a_default, "cuda", 2),
    ],
)
def test_the_examples_device_is_the_one_that_its_function_names(make, device, index, size):
    spec = from_formula(double, lambda: [make(size)])
    assert (spec.defaults["devices"], spec.gpu) == ((device,), index)


@pytest.mark.parametrize("device", ["cuda", "mps", "xpu"])
def test_a_device_that_cannot_be_used_is_an_error_unless_another_is_named(judge, device):
    def get_inputs():
        return [torch.randn(3, 8, device=device)]

    with pytest.raises(UsageError, match=f"the example is on {device}, "):
        judge(double, double, get_inputs)
    assert judge(double, double, get_inputs, devices="cpu", checks="forward").ok


def test_each_tensor_of_an_example_keeps_its_own_device():
    def get_inputs():
        x = torch.randn(4, device="cuda")
        like, moved = torch.ones(4, device=x.device), torch.ones(4).to(x.device)
        return [x, like, moved, x.cpu(), torch.empty(4).copy_(x)]

    spec = from_formula(lambda x, like, moved, host, copy: x + like + moved, get_inputs)
    assert (spec.defaults["devices"], spec.adapter.on_host) == (("cuda",), ("host", "copy"))


def test_an_example_on_two_gpus_is_refused():
    with pytest.raises(UsageError, match="x on cuda:0 and y on cuda:1"):
        from_formula(lambda x, y: x + y, lambda: [torch.ones(2).cuda(i) for i in (0, 1)])


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(8, device="cuda"))

    def forward(self, x):
        return x * self.weight + torch.arange(8).cuda()


def test_a_module_that_names_the_gpu_needs_none_to_be_a_formula(judge):
    def kernel(x, weight):
        return x * weight + torch.arange(8)

    assert judge(kernel, Scaled, (torch.randn(3, 8),)).ok


def test_a_kernel_that_asks_for_a_missing_gpu_is_not_blamed(judge):
    with pytest.raises(UsageError, match=r"nothing was checked.*it needs a GPU"):
        judge(lambda x: 2 * x.cuda(), double, (torch.randn(3, 8),))
