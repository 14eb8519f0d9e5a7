"""Reads an example that is a function of its lengths."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from opcheck.conformance.model import UsageError
from opcheck.conformance.specs.formula.convention import split
from opcheck.conformance.specs.formula.inferred.arguments import Example, named_example
from opcheck.conformance.specs.formula.inferred.scaling import made_on
from opcheck.conformance.specs.formula.shapes.trials import StandIn


def lengths_of(make: Callable[..., Any]) -> dict[str, int]:
    """Its integer parameters, with their defaults."""
    try:
        parameters = inspect.signature(make).parameters.values()
    except (TypeError, ValueError):
        return {}
    for p in parameters:
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            raise UsageError(f"the function that makes the example needs a default for {p.name}")
    return {
        p.name: p.default
        for p in parameters
        if type(p.default) is int and p.default > 0 and p.kind != p.POSITIONAL_ONLY
    }


@dataclass(frozen=True)
class Remaker:
    make: Callable[..., Any]
    kwargs: Mapping[str, Any] | None
    example: Example

    def __call__(self, lengths: Mapping[str, int], seed: int) -> StandIn:
        formula, old = self.example.formula, self.example.tensors
        given = split(made_on(partial(self.make, **lengths), "cpu", seed=seed), self.kwargs)
        new, inputs = named_example(formula.function, *given, ()), len(formula.convention.inputs)
        forms = ([(x.ndim, x.dtype) for x in tensors] for tensors in (new.tensors, old))
        if new.formula.convention.arrays != formula.convention.arrays or next(forms) != next(forms):
            raise ValueError("it gives other arguments than with its defaults")
        return [*new.tensors[:inputs], *(x.clone() for x in old[inputs:])], new.formula.params
