"""Single calls on torch tensors, in shapes that `opcheck bench` leaves out, against torch's own.

Prints torch's time over ours for each, slowest last. The two take turns on one core.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from opcheck.conformance.workers import pinning

pinning.pin(pinning.usable_cores()[-1:])  # Before any library sizes its thread pool.

import torch  # noqa: E402

from opcheck import kernels_native as native  # noqa: E402

Function = Callable[..., Any]
# A label, our function, torch's, and their arguments.
Row = tuple[str, Function, Function, list[torch.Tensor]]
DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)
SECONDS = 0.1


def with_backward(function: Function, *leaves: torch.Tensor) -> Any:
    result = function(*leaves)
    outputs = result if isinstance(result, tuple) else (result,)
    return torch.autograd.grad(outputs, leaves, [output.detach() for output in outputs])


def both_passes(label: str, ours: Function, theirs: Function, inputs: list[torch.Tensor]) -> Row:
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    pair = partial(with_backward, ours), partial(with_backward, theirs)
    return f"{label}, with backward", *pair, leaves


def rows() -> Iterator[Row]:
    orders = (2, 4, 16, 32, 48, 64, 65, 200)
    for op, dtype, n in itertools.product(("eigh", "eigvalsh"), DTYPES, orders):
        x = torch.randn(n, n, dtype=dtype)
        row = f"{op} {dtype} {n}×{n}", getattr(native, op), getattr(torch.linalg, op), [x + x.mH]
        yield from (row, both_passes(*row)) if dtype == torch.float32 else (row,)

    squares = [(n, n, n) for n in (2, 8, 32, 100, 300)]
    talls = itertools.product((200, 1000, 5000, 30000), (20,), (1, 5, 8, 16, 40))
    for (q, k, m), dtype, left in itertools.product([*squares, *talls], DTYPES, (True, False)):
        other = torch.randn((q, m) if left else (m, q), dtype=dtype)
        row = (
            f"ormqr {dtype}, {q}×{k} on {tuple(other.shape)}, left={left}",
            partial(native.ormqr, left=left, transpose=left),
            partial(torch.ormqr, left=left, transpose=left),
            [*torch.geqrf(torch.randn(q, k, dtype=dtype)), other],
        )
        yield from (row, both_passes(*row)) if dtype == torch.float32 and q <= 200 else (row,)

    for op, n in itertools.product(("i0", "i0e", "i1", "i1e"), (1, 64, 1024)):
        x = 20 * torch.rand(n) - 10
        row = f"{op} of {n} values", getattr(native, op), getattr(torch.special, op), [x]
        yield from (row, both_passes(*row))

    for n, axis in itertools.product((50, 5000, 100_000), (0, 1)):
        places = torch.randint(n, (2, 20 * n))
        x = torch.sparse_coo_tensor(places, torch.rand(20 * n), (n, n), check_invariants=True)
        for layout, matrix in (("COO", x.coalesce()), ("CSR", x.to_sparse_csr())):
            keepdim = layout == "CSR"  # torch has no other form of either.
            yield (
                f"sparse_sum of {20 * n} entries, {layout}, axis {axis}",
                partial(native.sparse_sum, axis=axis, keepdim=keepdim),
                partial(torch.sum, dim=axis, keepdim=keepdim),
                [matrix],
            )


def least_times(*calls: Callable[[], Any]) -> list[float]:
    least = [math.inf] * len(calls)
    repeats, end = 1, time.perf_counter() + SECONDS
    for turn in itertools.count():
        for i, call in enumerate(calls):
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            least[i] = min(least[i], (time.perf_counter() - start) / repeats)
        repeats = math.ceil(1e-3 / max(least))
        if turn > 3 and time.perf_counter() > end:
            break
    return least


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    native.set_num_threads(1)
    results = []
    for label, ours, theirs, inputs in rows():
        own, peer = least_times(partial(ours, *inputs), partial(theirs, *inputs))
        results.append((peer / own, f"{label}: {1e6 * own:.1f} µs against {1e6 * peer:.1f}"))
    for ratio, line in sorted(results, reverse=True):
        print(f"{ratio:6.2f}× {line}")
    print(f"{sum(ratio < 1 for ratio, _ in results)} of {len(results)} are slower than torch's.")


if __name__ == "__main__":
    main()
