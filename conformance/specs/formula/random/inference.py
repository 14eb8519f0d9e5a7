"""Tells whether a formula is random, and what follows from that for its example."""

import pickle
import random
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from opcheck.conformance.bounds.rounding.rules.estimate import NoBound
from opcheck.conformance.model.randomness import SeedKind, seed_kind
from opcheck.conformance.specs.formula.convention import OTHER_GENERATOR
from opcheck.conformance.specs.formula.families.samplers import Range
from opcheck.conformance.specs.formula.inferred.arguments import Example
from opcheck.conformance.specs.formula.random.draws import Draws, is_random

T = TypeVar("T")
_MOST_RUN = 2**20  # Entries. A larger example is first tried on the meta device.
_CHANCE = re.compile(r"(^|_)(p|ps|probs?|probabilit(y|ies)|rates?|temp(erature)?s?)($|_)")


class _Listener(TorchDispatchMode):  # type: ignore[misc]
    """Notes the state in which each random primitive finds its generator."""

    def __init__(self) -> None:
        super().__init__()
        self.states: list[bytes] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_random(op, args, kwargs or {}):
            own = (x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Generator))
            self.states.append(bytes(next(own, torch.default_generator).get_state().tolist()))
        return op(*args, **(kwargs or {}))


def _with_others(step: Callable[[], T]) -> tuple[T, str]:
    """Its result, and the library whose generator it drew from, if not torch. That is put back."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        result = step()
        if random.getstate() != python:
            return result, "Python's"
        return result, "NumPy's" * (pickle.dumps(np.random.get_state()) != pickle.dumps(numpy))
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _heard(example: Example, seed: int) -> list[bytes]:
    def on(device: str) -> list[bytes]:
        tensors = [x.to(device, copy=True) for x in example.tensors]
        with torch.random.fork_rng([]), torch.no_grad(), _Listener() as listener:
            torch.default_generator.manual_seed(seed)
            example.formula.returned(tensors)
        return list(listener.states)

    if example.remake or sum(x.numel() for x in example.tensors) > _MOST_RUN:
        with suppress(*([] if example.remake else [Exception])):
            return on("meta")
    return on("cpu")


def _seeds_of(example: Example) -> dict[str, SeedKind]:
    formula = example.formula
    values = {**dict.fromkeys(formula.convention.inputs), **example.defaults, **formula.params}
    found = {k: kind for k, x in values.items() if (kind := seed_kind(k)) and type(x) is not bool}
    return found | {k: "generator" for k, x in values.items() if isinstance(x, torch.Generator)}


def with_explicit_draws(example: Example) -> tuple[Example, dict[str, SeedKind]]:
    """If its formula draws at all: the example with fixed draws, and the arguments that seed it."""
    seeds, given = _seeds_of(example), example.formula.params
    params = {k: None if isinstance(x, torch.Generator) else x for k, x in given.items()}
    plain = replace(example, formula=replace(example.formula, params=params))
    states, library = _with_others(partial(_heard, plain, 0))
    if library and _with_others(partial(_heard, plain, 0))[1]:  # An import may draw, once.
        raise NoBound(f"it draws from {library} {OTHER_GENERATOR}")
    if not states:
        return example, {}
    if "seed" not in seeds.values() and set(states) & set(_heard(plain, 1)):
        raise NoBound(
            "it seeds its own generator, and so draws the same numbers on each call. Pass those in,"
            " or give it an argument named seed"
        )
    return replace(plain, formula=replace(plain.formula, draws=Draws())), seeds


def ranges_of(example: Example, seeds: Mapping[str, SeedKind]) -> dict[str, Range]:
    """A formula may take any numbers where its kernel expects probabilities or a temperature."""
    found: dict[str, Range] = {}
    if example.formula.draws is None:
        return found
    for name, x in zip(example.formula.convention.inputs, example.tensors, strict=False):
        if name in seeds:
            found[name] = "example"
        elif x.is_meta:
            found |= {name: "probabilities"} if re.search(r"(^|_)probs?$", name) else {}
        elif x.is_floating_point() and x.numel() and x.min() >= 0:
            if _sums_to_one(x):
                found[name] = "probabilities"
            elif _CHANCE.search(name.lower()):
                found[name] = (float(x.min()), float(x.max()))
    return found


def _sums_to_one(x: Tensor) -> bool:
    tolerance = max(1e-4, 2 * torch.finfo(x.dtype).eps)
    return x.ndim > 0 and x.shape[-1] > 1 and bool((x.double().sum(-1) - 1).abs().max() < tolerance)
