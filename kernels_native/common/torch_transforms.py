"""Derivatives and batching for an operator, under autograd and every transform of torch.func.

`torch.library.register_autograd` has no forward mode, where it gives zeros without a word, and
raises under torch.func. So an operator gets an autograd kernel that acts as torch's own do: it
records one level of differentiation, and leaves the outer levels to the dispatcher.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opcheck.kernels_native.common import torch_names  # noqa: F401

# isort: split
import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction


@dataclass(frozen=True)
class Derivatives:
    """An operator's rules. A cotangent or tangent that is known to be zero is None."""

    save: Callable[[Any, Sequence[Any], Any], Sequence[Tensor | None]]
    """From a context, the inputs and the output: the tensors that the other two need."""
    backward: Callable[..., Sequence[Tensor | None]]
    """From the context, those tensors and the cotangents: gradients for the leading inputs."""
    tangent: Callable[..., Any] | None = None
    """From the context, those tensors and the inputs' tangents: the tangent of the output."""
    backward_reads: Callable[[Any, Sequence[Any]], Sequence[Any]] = lambda _ctx, saved: saved
    """Puts None for a saved tensor that `backward` can do without, so that it is not kept alive."""


def recorder(operator: Any, rules: Derivatives | None) -> Callable[..., Any]:
    """Returns `record(*inputs, [output])`, which gives an output its place in autograd's graph.

    The list hides the output, which would count as one more input. Without a rule, differentiating
    the operator in that mode raises.
    """
    input_count = len(operator._schema.arguments)

    def forward(ctx: Any, *arguments: Any) -> Any:
        *inputs, (output,) = arguments
        ctx.set_materialize_grads(False)
        if rules:
            saved = rules.save(ctx, inputs, output)
            ctx.save_for_forward(*saved)
            ctx.save_for_backward(*rules.backward_reads(ctx, saved))
        return output

    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if rules is None:
            raise NotImplementedError(f"{operator.name()} has no derivative")
        gradients: Sequence[Tensor | None] = ()
        if any(cotangent is not None for cotangent in cotangents):
            with torch._C._DisableAutocast():
                gradients = rules.backward(ctx, ctx.saved_tensors, *cotangents)
        return *gradients, *[None] * (input_count + 1 - len(gradients))

    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        if rules is None or rules.tangent is None:
            raise NotImplementedError(f"{operator.name()} has no forward-mode derivative")
        # An outer jvp must see the rule's arithmetic, and this one must not.
        with forward_ad._set_fwd_grad_enabled(True), torch._C._DisableAutocast():
            return rules.tangent(ctx, [_primal(t) for t in ctx.saved_tensors], *tangents[:-1])

    # Compiled autograd asks each class for the last of these.
    own = forward, backward, jvp, torch.autograd.Function._compiled_autograd_key
    methods = {method.__name__: staticmethod(method) for method in own}
    function: Any = type(f"opcheck_{operator._opname}", (_SingleLevelFunction,), methods)
    record: Callable[..., Any] = function.apply
    return record


def autograd_kernel(operator: Any, record: Callable[..., Any]) -> Callable[..., Any]:
    defaults = tuple(argument.default_value for argument in operator._schema.arguments)

    def kernel(keyset: Any, *inputs: Any) -> Any:
        # Inside a Function both modes are off, which would hide this call from the outer levels.
        with torch._C._AutoDispatchBelowAutograd():
            output = operator.redispatch(keyset & torch._C._after_autograd_keyset, *inputs)
        with enable_single_level_autograd_function():
            # The dispatcher leaves out trailing arguments that equal their defaults.
            return record(*inputs, *defaults[len(inputs) :], [output])

    return kernel


def _primal(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else forward_ad.unpack_dual(tensor, level=0).primal


def batching_rule(operator: Any) -> Callable[..., Any]:
    """For an operator all of whose tensors have the same leading batch axes."""

    def rule(info: Any, axes: Sequence[int | None], *inputs: Any) -> tuple[Any, Any]:
        def batch_first(value: Any, axis: int | None) -> Any:
            if axis is not None:
                return value.movedim(axis, 0)
            is_tensor = isinstance(value, Tensor)
            return value.expand(info.batch_size, *value.shape) if is_tensor else value

        output = operator(*map(batch_first, inputs, axes))
        return output, (0,) * len(output) if isinstance(output, tuple) else 0

    return rule


def or_zeros(change: Tensor | None, like: Tensor) -> Tensor:
    return torch.zeros_like(like) if change is None else change
