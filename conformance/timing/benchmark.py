"""What a family of operators declares in `workloads/`: the inputs to time, and who competes."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from opcheck.conformance.bounds.compare import measure
from opcheck.conformance.model import Case
from opcheck.conformance.operators import built_in, find_spec
from opcheck.conformance.workers.implementation import Impl

Timed: TypeAlias = Callable[[], Any]
ErrorOf: TypeAlias = Callable[..., float]
"""Takes the outputs by position, as NumPy arrays or `Sparse` values."""


def direct(function: Callable[..., Any], *arrays: Any, **params: Any) -> Timed:
    return partial(function, *arrays, **params)


def jitted(function: Callable[..., Any], *arrays: Any, **params: Any) -> Timed:
    """For JAX: compiled, and waiting for the result, which it would otherwise only promise."""
    import jax

    compiled = jax.jit(partial(function, **params))
    return lambda: jax.block_until_ready(compiled(*arrays))


def users(impl: Impl, backend: str, _offered: object, *arrays: Any, **params: Any) -> Timed:
    """A user's function, in place of the backend's own."""
    return (jitted if backend == "jax" else direct)(impl.load(), *arrays, **params)


@dataclass(frozen=True)
class Contender:
    """One way to compute the operator. A library may enter several."""

    backend: str
    prepare: Callable[..., Timed] = direct
    """Takes the backend's function for the operator (None if it has none), the case's arrays as
    the backend holds them, and the case's parameters. Returns the call to time; nothing else is
    timed. It is sent to a worker, so it stands at the top level of its module. It raises
    NotImplementedError, with the reason, for a workload that it cannot do."""
    _: KW_ONLY
    label: str = ""
    """Its name in the report, if that is not the backend's."""
    most_items: int | None = None
    """For one that is too slow for a whole workload: it is timed on this many items."""
    arrays: str = ""
    """The backend whose arrays it takes, if not its own."""

    @property
    def name(self) -> str:
        return self.label or self.backend


@dataclass(frozen=True)
class Workload:
    label: str
    """Tells it from the others of its dtype, as "8×8" or "CSR, axis 0" does."""
    items: int
    """How many matrices, values or entries it has. Times are given for one."""
    make: Callable[[np.random.Generator, int], Case]
    """Builds the input with the given number of items."""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    op: str
    kind: str = "forward"
    """What is timed: "forward" on a large input, that and "backward", or one small "call"."""
    dtypes: tuple[str, ...]
    """Those timed by default. The user may name any that the spec has."""
    sizes: tuple[int, ...]
    """Those timed by default. The user may name any positive integer."""
    size_means: str
    """Completes "size is", as "the order of the matrices" does."""
    item: str
    """What `Workload.items` counts, in the singular."""
    workloads: Callable[[str, int], Iterable[Workload]]
    """Takes a dtype and a size."""
    contenders: tuple[Contender, ...]
    """The native kernel, and each peer's fastest calls."""
    judge: Callable[[Case], ErrorOf]
    """Computes the exact result, once for all contenders. See `judge_part`."""
    unit: str = ""
    """What the errors count, if not the spec's unit."""


def judge_part(op: str, part: Case, index: Any) -> ErrorOf:
    """The spec's worst error on `part`, a case whose outputs are `output[index]` of the workload's.

    The exact result of a whole workload would take minutes.
    """
    spec = find_spec(op, built_in())
    reference = spec.reference(spec.filled(part))

    def error_of(*outputs: Any) -> float:
        # Python's max would drop a NaN.
        return float(
            np.max([m.error for m in measure(reference, [output[index] for output in outputs])])
        )

    return error_of
