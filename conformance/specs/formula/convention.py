"""How the example is passed, so that formula and kernel are called as their author calls them.

A spec's functions take arrays by position and parameters by keyword. This module imports torch only
for modules, since kernels of other frameworks are called through it too.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opcheck.conformance.model import Signature, UsageError


def is_module(x: object) -> bool:
    kind = x if isinstance(x, type) else type(x)
    return (
        hasattr(kind, "named_parameters") and hasattr(kind, "forward") and hasattr(kind, "to_empty")
    )


def built(kind: Any, init: Sequence[Any]) -> Any:
    """A module from its class, under a fixed seed, as KernelBench builds both of its own."""
    import torch

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return kind(*init)


def state_of(module: Any) -> dict[str, Any]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


@dataclass(frozen=True, eq=False)
class Convention:
    arrays: tuple[str, ...]
    """The names of all the arrays, those of a module's state last."""
    positional: tuple[str, ...]
    """The arrays, lists and parameters that go by position."""
    lists: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The arguments that are lists of arrays, each with the names of its members."""
    state: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """A module's parameters and buffers, by their own names, with their shapes."""
    buffers: frozenset[str] = frozenset()
    init: tuple[Any, ...] = ()
    """What a module's class is built from."""
    on_host: tuple[str, ...] = ()
    """The arrays that are on the CPU, in an example that is on a GPU."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.arrays[: len(self.arrays) - len(self.state)]

    def adapt(self, kernel: Any) -> Callable[..., Any]:
        if isinstance(kernel, type) and is_module(kernel):
            kernel = built(kernel, self.init)
        own, inputs = Signature.of(kernel), self.inputs
        positional = self.positional
        # Parameters that the kernel has no position for go by keyword, or not at all.
        while len(positional) > own.positions and positional[-1] not in (*inputs, *self.lists):
            positional = positional[:-1]
        call = self._with_state(kernel)

        def adapted(*arrays: Any, **params: Any) -> Any:
            named = dict(zip(inputs, arrays, strict=False)) | params
            moved = {n: named[n] for n in self.on_host if getattr(named[n], "is_cuda", False)}
            named |= (copies := {name: x.cpu() for name, x in moved.items()})
            for name, members in self.lists.items():
                named[name] = [named.pop(member) for member in members]
            by_position = [named.pop(name) for name in positional]
            outputs = _flat(call(arrays[len(inputs) :], by_position, named))
            for name in (name for name, x in copies.items() if x._version):  # It wrote to these.
                moved[name].data.copy_(copies[name])
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        keywords = own.keywords and own.keywords - {"out"} | set(positional)
        adapted.opcheck_signature = Signature(keywords, own.required | set(positional))  # type: ignore[attr-defined]
        return adapted

    def _with_state(self, kernel: Any) -> Callable[[Sequence[Any], list[Any], dict[str, Any]], Any]:
        if not is_module(kernel) or not (self.state or state_of(kernel)):
            return lambda state, args, kwargs: kernel(*args, *state, **kwargs)
        import torch

        names, kernel = self._matching(kernel), copy.deepcopy(kernel) if self.state else kernel

        def call(state: Sequence[Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
            # Running statistics are the module's own to update.
            given = zip(self.state, state, strict=True)
            tensors = {
                names[n]: x.clone() if n in self.buffers else x for n, x in given if n in names
            }
            leaves = _flat([state, args, kwargs])
            first = next(x for x in leaves if isinstance(x, torch.Tensor))
            return torch.func.functional_call(
                kernel if first.is_meta else kernel.to(first.device),
                tensors,
                tuple(args),
                kwargs,
            )

        return call

    def _matching(self, kernel: Any) -> dict[str, str]:
        """The kernel's name for each weight: the formula's, or its next of that shape."""
        left = {name: tuple(x.shape) for name, x in state_of(kernel).items()}
        names = {name: name for name in self.state if name in left}
        for name, shape in self.state.items():
            spare = (n for n in left if left[n] == shape and n not in names.values())
            if name not in names and (found := next(spare, None)):
                names[name] = found
            elif name not in names and name not in self.buffers:
                raise UsageError(
                    f"the kernel has no parameter of shape {shape}, to take the formula's {name}"
                )
        return names

    def source(self, kernel: Any) -> str:
        """For a script: lines that make `f` a function of the arrays, as `adapt` does."""
        lines = [f"f = f(*{self.init!r})"] if isinstance(kernel, type) and is_module(kernel) else []
        kernel = built(kernel, self.init) if lines else kernel
        positions = max(Signature.of(kernel).positions, len(self.inputs))
        listed = {member for members in self.lists.values() for member in members}
        passed = [
            f"[{', '.join(self.lists[n])}]"
            if n in self.lists
            else n
            if n in self.arrays
            else f"k.pop({n!r})"
            for n in self.positional[:positions]
        ]
        named = [f"{n}={n}" for n in self.inputs if n not in (*self.positional, *listed)]
        weights = self.arrays[len(self.inputs) :]
        body = f"f({', '.join([*passed, *weights, *named, '**k'])})"
        if self.state and is_module(kernel):
            names = self._matching(kernel)
            state = ", ".join(
                f"{names[n]!r}: {x}" for n, x in zip(self.state, weights, strict=True) if n in names
            )
            keywords = f"dict({', '.join([*named, '**k'])})"
            body = f"torch.func.functional_call(f, {{{state}}}, ({', '.join(passed)},), {keywords})"
        arrays = ", ".join(self.arrays)
        lines.append(f"f = lambda {arrays}, f=f, **k: {body}")
        if self.on_host:
            given = ", ".join(x + ".cpu()" * (x in self.on_host) for x in self.arrays)
            lines.append(f"f = lambda {arrays}, f=f, **k: f({given}, **k)")
        return "\n".join(lines)


def _flat(result: Any) -> list[Any]:
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [x for item in result for x in _flat(item)]
    return [] if result is None else [result]
