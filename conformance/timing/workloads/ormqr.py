"""Q·C for a batch of n×n matrices, with the n reflectors of a QR factorisation."""

from collections.abc import Callable, Iterator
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

# In each operand: enough that the cost of a call does not count, and that threads have work.
_ENTRIES = 2**18


def _workloads(dtype: str, n: int) -> Iterator[Workload]:
    def make(rng: np.random.Generator, count: int) -> Case:
        matrices = rng.standard_normal((2, count, n, n))
        if np.dtype(dtype).kind == "c":
            matrices = matrices + 1j * rng.standard_normal(matrices.shape)
        transposed_reflectors, tau = np.linalg.qr(matrices[0], mode="raw")
        arrays = transposed_reflectors.mT, tau, matrices[1]
        return Case(tuple(np.ascontiguousarray(array, dtype) for array in arrays))

    yield Workload(f"{n}×{n}", max(1, _ENTRIES // n**2), make)


def _judge(case: Case) -> ErrorOf:
    # Each column of the result depends on that column of `other` alone.
    reflectors, tau, other = case.arrays
    part = np.s_[:32, :, :16]
    return judge_part("ormqr", Case((reflectors[:32], tau[:32], other[part])), part)


def _lapack_loop(_: Callable[..., Any], reflectors: Any, tau: Any, other: Any) -> Timed:
    """SciPy has no batched form. It gets column-major matrices, which it need not copy."""
    from scipy.linalg import get_lapack_funcs

    routine = get_lapack_funcs("unmqr" if other.dtype.kind == "c" else "ormqr", (other,))
    calls = [
        (np.asfortranarray(a), t, np.asfortranarray(c))
        for a, t, c in zip(reflectors, tau, other, strict=True)
    ]
    workspace = int(routine("L", "N", *calls[0], -1)[1][0].real)
    return lambda: np.array([routine("L", "N", a, t, c, workspace)[0] for a, t, c in calls])


_FORWARD = Benchmark(
    op="ormqr",
    dtypes=("float32", "float64", "complex64", "complex128"),
    sizes=(3, 8, 16, 32, 128, 512),
    size_means="the order of the matrices",
    item="matrix",
    workloads=_workloads,
    contenders=(
        Contender("native"),
        Contender("torch"),
        Contender("scipy", _lapack_loop),
        Contender("jax", jitted),
        # Paddle loops in Python over the matrices and their reflectors.
        Contender("paddle", most_items=4),
    ),
    judge=_judge,
)
BENCHMARKS = (_FORWARD, with_backward(_FORWARD, (8, 128)), one_call(_FORWARD, 4))
