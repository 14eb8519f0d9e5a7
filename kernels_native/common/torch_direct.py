"""Says when a call may go straight to its C++ kernel, past torch's dispatcher.

An operator that is written in Python takes some 10 µs to reach, and torch's own take 2 to 5 µs in
all. The way round is open only where the dispatcher would do nothing but call the CPU kernel.
"""

from opcheck.kernels_native.common import torch_names  # noqa: F401

# isort: split
import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

# The C functions through which csrc/common/tensors.h reads and makes tensors.
EXCHANGE = torch.Tensor.__dlpack_c_exchange_api__

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def may_skip_dispatcher(*tensors: torch.Tensor) -> bool:
    """Whether nothing traces, intercepts or differentiates a call on these.

    The kernel itself declines a tensor with no memory of its own on the CPU.
    """
    if (
        is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
        or torch._C._autograd._profiler_enabled()
    ):
        return False
    for tensor in tensors:
        if (
            type(tensor) not in _PLAIN_TYPES
            or not tensor.is_cpu
            or (tensor.requires_grad and torch.is_grad_enabled())
            # The memory of these does not hold their values.
            or tensor.is_neg()
            or tensor.is_conj()
            or tensor._is_zerotensor()
        ):
            return False
    return True
