"""The short way from a call to its kernel, past torch's dispatcher.

An operator that is written in Python takes over 10 µs to reach, and torch's own take 1 to 5 µs in
all. The way is open only where the dispatcher would do nothing but call the CPU kernel, and perhaps
record it for the backward pass.
"""

from collections.abc import Callable
from typing import Any

from opcheck.kernels_native.common import torch_names  # noqa: F401

# isort: split
import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

# The C functions through which csrc/common/tensors.h reads and makes tensors.
EXCHANGE = torch.Tensor.__dlpack_c_exchange_api__

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def with_short_way(
    operator: Any,
    direct: Callable[..., Any],
    record: Callable[..., Any],
    check: Callable[..., None] | None,
) -> Callable[..., Any]:
    """A function that acts as `operator` does. It takes all arguments by position.

    `direct` returns the output, or None for inputs that are wrong or unusual, such as a tensor with
    no memory of its own. `check` then words the error, if there is one, ahead of the dispatcher.
    """
    tensor_count = sum("Tensor" in str(argument.type) for argument in operator._schema.arguments)

    def call(*inputs: Any) -> Any:
        if not (
            is_dynamo_compiling()
            or torch._C._len_torch_dispatch_stack()
            or torch._C._is_torch_function_mode_enabled()
            or torch._C._are_functorch_transforms_active()
            or forward_ad._current_level >= 0
            or torch._C._is_tracing()
            or torch._C._autograd._profiler_enabled()
        ):
            requires_grad = False
            for tensor in inputs[:tensor_count]:
                if tensor is None:
                    continue
                if (
                    type(tensor) not in _PLAIN_TYPES
                    or not tensor.is_cpu
                    # The memory of these does not hold their values.
                    or tensor.is_neg()
                    or tensor.is_conj()
                    or tensor._is_zerotensor()
                ):
                    break
                requires_grad |= tensor.requires_grad
            else:
                if (output := direct(*inputs)) is not None:
                    records = requires_grad and torch.is_grad_enabled()
                    return record(*inputs, [output]) if records else output
        if check:
            check(*inputs)
        return operator(*inputs)

    return call
