"""The private names of torch that opcheck uses, so that one which goes is named as the cause.

Otherwise its AttributeError would arise within a kernel's call or a formula's, and be blamed on
that. A test holds these lists to the source.
"""

import pkgutil
from collections.abc import Iterable

from opcheck.conformance.model.errors import UsageError

TESTED = "2.11 to 2.14"

FOR_FORMULAS = (
    "torch:Tensor._is_zerotensor",
    "torch:Tensor._version",
    "torch:_int_mm",
    "torch:_scaled_mm",
    "torch:ops.aten._int_mm.default",
    "torch:ops.aten._safe_softmax",
    "torch:ops.aten.add.Tensor._op_dk",
    "torch:ops.aten.add.Tensor._schema",
    "torch._C:DisableTorchFunction",
    "torch._C:DispatchKey.CompositeImplicitAutograd",
    "torch._C:_SetExcludeDispatchKeyGuard",
    "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "torch._C:_is_alias_of",
    "torch._decomp:decomposition_table",
    "torch.utils._device:CURRENT_DEVICE",
    "torch.utils._device:_device_constructors",
    "torch.utils._python_dispatch:TorchDispatchMode",
    "torch.utils._python_dispatch:_disable_current_modes",
    "torch.utils._python_dispatch:_get_current_dispatch_mode_stack",
    "torch.utils._pytree:tree_flatten_with_path",
    "torch.utils._pytree:tree_leaves",
    "torch.autograd.graph:_engine_run_backward",
    "torch.utils._pytree:tree_map",
    "torch.utils._pytree:tree_map_only",
)
FOR_CALLS = (
    "torch:Tensor._indices",
    "torch:Tensor._values",
    "torch:_GLOBAL_DEVICE_CONTEXT",
    "torch._C:_are_functorch_transforms_active",
    "torch._C:_has_storage",
    "torch._C:_jit_resolve_packet",
    "torch._ops:OpOverload",
    "torch._ops:OpOverloadPacket",
    "torch.cuda:_sleep",
    "torch.overrides:_get_current_function_mode_stack",
    "torch.utils._device:DeviceContext",
    "torch.utils._python_dispatch:_get_current_dispatch_mode_stack",
    "torch.utils._pytree:tree_leaves",
    "torch.autograd.graph:_engine_run_backward",
    "torch.utils._pytree:tree_map_only",
)
FOR_FALLBACKS = (
    "torch:ops.aten.add.Tensor._op_dk",
    "torch:ops.aten.add.Tensor._schema",
    "torch._C:DispatchKey.CPU",
    "torch._C:DispatchKey.Python",
    "torch._C:DispatchKeySet",
    "torch._C:_DisableTorchDispatch",
    "torch._C:_current_autograd_node",
    "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "torch._C:_dispatch_keys",
    "torch._C:_dispatch_keyset_full_after",
    "torch._C:_pop_torch_dispatch_stack",
    "torch._C:_push_on_torch_dispatch_stack",
    "torch.utils._python_dispatch:TorchDispatchMode",
)
FOR_STATIC_MODE = (
    "torch._dynamo:config.accumulated_recompile_limit",
    "torch._dynamo:config.patch",
    "torch._dynamo:config.recompile_limit",
)


def lacks(name: str) -> str:
    version = pkgutil.resolve_name("torch:__version__")
    return f"torch {version} has no {name}, which opcheck uses; it is tested with torch {TESTED}"


def missing(names: Iterable[str]) -> str | None:
    """A sentence on the first that this torch does not have."""
    for name in names:
        try:
            pkgutil.resolve_name(name)
        except (AttributeError, ImportError):
            return lacks(name.replace(":", "."))
    return None


def require(names: Iterable[str]) -> None:
    if reason := missing(names):
        raise UsageError(reason)
