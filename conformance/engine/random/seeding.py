"""Seeds a random kernel: the generators of its process, and any seed that it takes."""

import inspect
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.model import Call, Dtype, Notice, Outcome, is_inexact
from opcheck.conformance.model.randomness import SeedKind, seed_kind
from opcheck.conformance.workers.implementation import Impl

_SEEDS = 2**30  # A kernel may add a row's number to one, in 32 bits.
_OFFSETS = 2**16
_BEYOND_ROUNDING = 2.0**-5
UNSEEDED = Notice("a seed does not repeat its draws, so no two calls were compared")


@dataclass(frozen=True)
class Made:
    """An argument that torch makes as the call begins. A script has its source."""

    source: str

    def __repr__(self) -> str:
        return self.source


def with_seed_arguments(call: Call, keywords: frozenset[str] | None) -> Call:
    """The call, with the seeds that the kernel takes and the formula does not."""
    if call.seed is None:
        return call
    kinds = {name: kind for name in sorted(keywords or ()) if (kind := seed_kind(name))}
    kinds |= {
        name: kind
        for name, kind in call.seeds.items()
        if name in (*call.case.params, *call.arguments, *(keywords or ()))
    }
    given, declared = (
        {*call.params, *call.arguments},
        _parameters(call.impl) if isinstance(call.impl, Impl) else {},
    )
    for name in [k for k, x in declared.items() if isinstance(x.default, bool)]:  # As `use_seed`.
        kinds.pop(name, None)
    if "seed" in kinds.values() and "offset" in declared and "offset" not in given:
        kinds["offset"] = "offset"
    tensors = {
        name
        for name in kinds.keys() - call.case.params.keys() - set(call.arguments)
        if call.has_tensor_seeds or "Tensor" in str(declared.get(name, ""))
    }
    params = {**call.case.params, **{name: Made("") for name in tensors}}
    return reseeded(replace(call, case=replace(call.case, params=params), seeds=kinds), 0)


def may_want_tensors(given: Call, fitted: Call, outcome: Outcome) -> bool:
    """Whether it may have raised for getting an integer, as a seed that the formula lacks."""
    is_ours = any(
        type(fitted.case.params.get(k)) is int for k in fitted.seeds if k not in given.case.params
    )
    return is_ours and outcome.outputs is None and bool(outcome.complaint)


@lru_cache(maxsize=16)
def _parameters(impl: Impl) -> dict[str, inspect.Parameter]:
    kernel = impl.as_given()
    try:
        return dict(inspect.signature(getattr(kernel, "forward", kernel)).parameters)
    except (TypeError, ValueError):
        return {}


def reseeded(call: Call, turn: int) -> Call:
    """With another seed for each turn, and the seed arguments that follow from it."""
    if call.seed is None:
        return call
    seed = random.Random(f"{call.seed}/{turn}").getrandbits(32) if turn else call.seed
    stream, arrays, params = random.Random(f"{seed}/arguments"), call.named, dict(call.case.params)
    for name, kind in call.seeds.items():
        if (x := arrays.get(name)) is not None:
            if x.dtype.name in ("int32", "int64"):
                arrays[name] = np.array(_numbers(stream, kind, x.size), x.dtype).reshape(x.shape)
            continue
        (number,), device = _numbers(stream, kind, 1), call.cell.device
        if kind == "generator":
            # Later calls of a sequence go on with it, as a user's would.
            params[name] = Made(f"torch.Generator({device!r}).manual_seed({number})")
        elif isinstance(params.get(name), Made):
            params[name] = Made(f"torch.tensor([{number}], device={device!r})")
        else:
            params[name] = number
    call = call.with_arrays(arrays.values())
    return replace(call, case=replace(call.case, params=params), seed=seed)


def _numbers(stream: random.Random, kind: SeedKind, count: int) -> list[int]:
    if kind == "offset":  # Philox gives four numbers at a time.
        return [4 * stream.randrange(_OFFSETS) for _ in range(count)]
    return stream.sample(range(1, _SEEDS), count)


def made(call: Call) -> Call:
    """With its tensors and generators."""
    params = {
        name: eval(x.source, {"torch": sys.modules["torch"]}) if isinstance(x, Made) else x
        for name, x in call.case.params.items()
    }
    return replace(call, case=replace(call.case, params=params))


@contextmanager
def seeded(call: Call) -> Iterator[Call]:
    """Gives the call to make, which seeds nothing more. The generators are put back after it."""
    assert call.seed is not None
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        # They would all give the same numbers for one seed.
        random.seed(call.seed + 2**32)
        np.random.seed([call.seed, 2])
        if torch := sys.modules.get("torch"):
            generators = [torch.default_generator]
            if call.cell.device == "cuda" and call.backend == "torch":
                torch.cuda.init()
                generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
            for generator in generators:
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(call.seed)
        yield replace(made(call), seed=None)


def drew_otherwise(call: Call, first: Outcome, second: Outcome) -> bool:
    """Whether two calls under one seed differ by more than rounding. The kernel may keep a
    generator of its own."""

    def differ(x: Any, y: Any) -> bool:
        if x.shape != y.shape or not is_inexact(x.dtype.name):
            return not np.array_equal(x, y)
        share = min(_BEYOND_ROUNDING, 2**10 * Dtype.of(x.dtype.name).eps)
        x, y = (np.nan_to_num(to_double(one), posinf=0, neginf=0) for one in (x, y))
        return bool(np.abs(x - y).max(initial=0) > share * np.abs(x).max(initial=0))

    return call.seed is not None and any(map(differ, first.outputs or (), second.outputs or ()))


def source(call: Call) -> list[str]:
    """Lines that seed a script as `seeded` does."""
    if call.seed is None:
        return []
    lines = [
        "import random",
        f"random.seed({call.seed + 2**32})",
        f"np.random.seed([{call.seed}, 2])",
    ]
    return lines + [f"torch.manual_seed({call.seed})"] * (call.backend == "torch")
