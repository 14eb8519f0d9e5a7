"""The eigenvalues, with and without vectors, of a batch of random Hermitian n×n matrices."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opcheck.conformance.model import Case
from opcheck.conformance.timing.benchmark import (
    Benchmark,
    Contender,
    ErrorOf,
    Timed,
    Workload,
    jitted,
    judge_part,
)
from opcheck.conformance.timing.workloads._tensors import one_call, with_backward

# Enough that the cost of a call does not count, and that threads have work.
_ENTRIES = 2**17
_JUDGED_ENTRIES = 2**10


def _workloads(dtype: str, n: int) -> Iterator[Workload]:
    def make(rng: np.random.Generator, count: int) -> Case:
        x: Any = rng.standard_normal((count, n, n))
        if np.dtype(dtype).kind == "c":
            x = x + 1j * rng.standard_normal(x.shape)
        return Case((np.ascontiguousarray(x + x.conj().mT, dtype),))

    yield Workload(f"{n}×{n}", max(1, _ENTRIES // n**2), make)


def _judge(op: str, case: Case) -> ErrorOf:
    (x,) = case.arrays
    part = np.s_[: max(1, _JUDGED_ENTRIES // x.shape[-1] ** 2)]
    return judge_part(op, Case((x[part],)), part)


def _numpy(op: str, _: Callable[..., Any], x: Any) -> Timed:
    """NumPy loops over a batch in C, where SciPy does so in Python."""
    return partial(getattr(np.linalg, op), x)


def _jax(op: str, _: Callable[..., Any], x: Any) -> Timed:
    """The input is Hermitian already, so JAX is spared making it so."""
    import jax.numpy as jnp

    return jitted(getattr(jnp.linalg, op), x, symmetrize_input=False)


_FORWARD = tuple(
    Benchmark(
        op=op,
        dtypes=("float32", "float64", "complex64"),
        sizes=(3, 4, 8, 16, 32, 64, 128, 256),
        size_means="the order of the matrices",
        item="matrix",
        workloads=_workloads,
        contenders=(
            Contender("native"),
            Contender("torch"),
            Contender("scipy", partial(_numpy, op), label="numpy"),
            Contender("scipy", most_items=512),
            Contender("jax", partial(_jax, op)),
            Contender("paddle"),
        ),
        judge=partial(_judge, op),
    )
    for op in ("eigh", "eigvalsh")
)
BENCHMARKS = (
    *_FORWARD,
    *(with_backward(forward, (8, 128)) for forward in _FORWARD),
    *(one_call(forward, 4) for forward in _FORWARD),
)
