"""Importing this says so, with torch's version, if a private name that we use has gone."""

import pkgutil

import torch

NAMES = (
    "torch:Tensor.__dlpack_c_exchange_api__",
    "torch:Tensor._indices",
    "torch:Tensor._is_zerotensor",
    "torch:Tensor._values",
    "torch:ops.aten.add.Tensor._opname",
    "torch:ops.aten.add.Tensor._schema",
    "torch._C:_AutoDispatchBelowAutograd",
    "torch._C:_DisableAutocast",
    "torch._C:_after_autograd_keyset",
    "torch._C:_are_functorch_transforms_active",
    "torch._C:_autograd._profiler_enabled",
    "torch._C:_is_torch_function_mode_enabled",
    "torch._C:_is_tracing",
    "torch._C:_len_torch_dispatch_stack",
    "torch._C:_will_engine_execute_node",
    "torch._functorch.utils:enable_single_level_autograd_function",
    "torch.autograd:Function._compiled_autograd_key",
    "torch.autograd.forward_ad:_current_level",
    "torch.autograd.forward_ad:_set_fwd_grad_enabled",
    "torch.autograd.function:_SingleLevelFunction",
)

for _name in NAMES:
    try:
        pkgutil.resolve_name(_name)
    except (AttributeError, ImportError):
        raise ImportError(
            f"torch {torch.__version__} has no {_name.replace(':', '.')}, which opcheck's native"
            " kernels use on tensors; they are tested with torch 2.11 to 2.14"
        ) from None
