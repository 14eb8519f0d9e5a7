"""A formula that is a module: its example, and whether it is too much for the usual cases."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from opcheck.conformance.model import (
    SHARE_OF_ALLOWED,
    Argument,
    Case,
    Gradient,
    Spec,
    UsageError,
    has_arithmetic,
)
from opcheck.conformance.model.arrays.tensors import dtype_name
from opcheck.conformance.specs.formula.convention import is_module, leaves_of
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.inferred.arguments import Example

# Beyond any of these, the usual few hundred cases take many minutes.
_MOST_WEIGHTS, _MOST_STEPS = 2**23, 256
_MOST_FUSED = 2**25  # Weights, for which those minutes are better than one case.
_LAYERS_OF_A_MODEL = 16  # From so many, a module with a result class of its own is a library's.

LAYER_BY_LAYER = (
    "Judged layer by layer, on the example alone{why}. Not tried: other shapes and values, views,"
    " sequences of calls, and the gradients of the model in one piece."
)


@dataclass(frozen=True)
class ModuleExample:
    formula: Formula
    tensors: Sequence[Tensor]
    """The inputs, and then the module's parameters and buffers."""
    differentiated: frozenset[int]
    scratch: frozenset[str]
    defaults: Mapping[str, Any]

    @property
    def inputs(self) -> Sequence[Tensor]:
        return self.tensors[: len(self.formula.convention.inputs)]

    def arguments(self, inputs: Sequence[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What the module is called with."""
        own = self.formula.convention
        bare = replace(own, arrays=own.inputs, state={}, on_host=(), result_keys=None)
        found: tuple[Any, Any] = bare.adapt(lambda *a, **k: (a, k))(*inputs, **self.formula.params)
        return found


def model_spec(
    name: str,
    example: Example,
    wanted: Sequence[int] | None,
    scratch: Sequence[int],
    usual: Callable[[], Spec],
) -> Spec | None:
    """A spec that has no cases of its own, if the formula is a module that needs one."""
    formula, convention = example.formula, example.formula.convention
    if not is_module(formula.function) or example.remake:
        return None
    inexact = {i for i, x in enumerate(example.tensors) if has_arithmetic(dtype_name(x))}
    chosen = inexact - example.unmarked if wanted is None else inexact & set(wanted)
    chosen -= set(convention.buffer_places)
    names = frozenset(convention.arrays[i] for i in scratch)
    tensors = [x.cpu() for x in example.tensors]
    found = ModuleExample(formula, tensors, frozenset(chosen), names, example.defaults)
    if not inexact or not (why := _why_too_much(found, _MOST_WEIGHTS)):
        return None
    for layer in formula.function.modules():  # A later patch on a class is meant for the kernel.
        if inspect.isfunction(vars(type(layer)).get("forward")):
            vars(layer).setdefault("forward", layer.forward)
    dtype = dtype_name(tensors[min(chosen or inexact)])

    def refuse(*_: Any) -> NoReturn:
        raise UsageError(f"{name} is judged layer by layer, and has no cases to replay or to time")

    def layers(_: Any) -> Iterator[Case]:
        refuse()

    return Spec(
        name=name,
        arguments=tuple(
            Argument(x, dtype_name(tensors[i]), differentiable=i in chosen, scratch=x in names)
            for i, x in enumerate(convention.inputs)
        ),
        dtypes=(dtype,),
        families=(layers,),
        outputs=refuse,
        reference=refuse,
        gradient=Gradient(reference=refuse) if chosen else None,
        model=Model(found, usual, _has_only_many_weights(found)),
        unit=SHARE_OF_ALLOWED,
        reference_needs="torch",
        defaults=example.usual_run(dtype),
        gpu=example.device.index,
        notes=(*example.notes, LAYER_BY_LAYER.format(why=f", since {why}")),
    )


@dataclass(frozen=True)
class Model:
    example: ModuleExample
    usual: Callable[[], Spec]
    """The spec for a kernel that has no layers."""
    may_be_fused: bool
    """Whether that is also for a kernel that calls none of the formula's."""


class _StepCounter(TorchDispatchMode):  # type: ignore[misc]
    steps = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.steps += not op.is_view
        return op(*args, **(kwargs or {}))


def _layers_of(example: ModuleExample) -> int:
    return sum(1 for _ in example.formula.function.modules()) - 1


def _has_only_many_weights(example: ModuleExample) -> bool:
    """As a linear layer has with a loss behind it."""
    return _layers_of(example) < _LAYERS_OF_A_MODEL and not _why_too_much(example, _MOST_FUSED)


def _why_too_much(example: ModuleExample, most_weights: int) -> str:
    formula, layers = example.formula, _layers_of(example)
    weights = sum(map(math.prod, formula.convention.state.values()))
    if layers < 2:
        return ""
    if weights > most_weights:
        return f"it has {weights:,} weights"
    if any(hasattr(x, "__dict__") and _holds_tensors(x) for x in formula.params.values()):
        return "it takes an object that holds tensors"
    try:
        with torch.no_grad(), torch.random.fork_rng([]), _StepCounter() as counter:
            result = formula.returned([x.clone() for x in example.tensors])
    except Exception:  # The usual way has the message for that.
        return ""
    for leaf in leaves_of(result, (), []):
        if not isinstance(leaf, Tensor) and hasattr(leaf, "__dict__"):
            return f"it returns a {type(leaf).__name__}"
    if counter.steps > _MOST_STEPS and layers >= _LAYERS_OF_A_MODEL:
        return f"it takes {counter.steps:,} steps"
    is_own_class = isinstance(result, Mapping) and hasattr(result, "__dataclass_fields__")
    return f"it has {layers} layers" * (is_own_class and layers >= _LAYERS_OF_A_MODEL)


def _holds_tensors(value: Any, depth: int = 4) -> bool:
    if isinstance(value, Tensor) or callable(value) or not depth:
        return isinstance(value, Tensor)
    parts = value if isinstance(value, list | tuple) else getattr(value, "__dict__", {}).values()
    return any(_holds_tensors(part, depth - 1) for part in parts)
