"""softmax and logsumexp, which share their cases."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.cases.cuts import axes_of_first, halves
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.empty import each_at_zero
from opcheck.conformance.model import Axis, Case, Family, Gradient, Output, Spec
from opcheck.conformance.operators.nn import softmax_exact as exact

_ROWS = (3, 9)  # Most families use this shape, so that static mode needs few graphs.


def _along_last(x: Any, **options: Any) -> Case:
    return Case((x,), {"axis": -1}, **options)


def _underflow(draw: Draw) -> float:
    """-log of the smallest normal number, by arithmetic that is the same on every machine."""
    return (1 - math.frexp(draw.limits.tiny)[1]) * 0.693


def lengths(draw: Draw) -> Iterator[Case]:
    for length in (1, 2, 7, 16, 33):
        yield _along_last(draw.values((2, length), 2))
    for length in (8, 65, 129, 1025, 4099):
        # Flat enough that every quotient is a normal number in float16.
        yield _along_last(draw.values((2, length), 0.5), level="standard")
    yield _along_last(draw.values((1, 70_001), 0.5), level="deep", traits=("subnormal",))


def peaks(draw: Draw) -> Iterator[Case]:
    """One entry carries the sum, so a kernel that drops it, or misses the maximum, is far off."""
    for length in (33, 1025):
        for height in (_underflow(draw) / 2, 3 * _underflow(draw)):
            x = draw.uniform((4, length), -0.25, 0.25)
            x[range(4), [0, length // 2, length - 2, length - 1]] += height
            yield _along_last(draw.cast(x), level="quick" if length == 33 else "standard")


def axes(draw: Draw) -> Iterator[Case]:
    yield Case((draw.values(_ROWS, 2),))
    for axis in (0, 1, -3):
        yield Case((draw.values((3, 1 + abs(axis), 17), 2),), {"axis": axis})


def ranks(draw: Draw) -> Iterator[Case]:
    yield _along_last(draw.values(5, 2))
    for shape in ((2, 2, 3, 2), (2, 1, 2, 1, 1, 2, 1, 2, 3), (2, 1, 2, 1, 1, 2, 1, 2, 1, 3)):
        yield Case((draw.values(shape, 2),), {"axis": 2}, level="standard")


def empty(draw: Draw) -> Iterator[Case]:
    yield _along_last(draw.values((0, 3)))


def empty_axis(draw: Draw) -> Iterator[Case]:
    yield _along_last(draw.values((3, 0)))


def nothing_to_scale(draw: Draw) -> Iterator[Case]:
    """No entries can sum to 1, so a refusal is as right as an empty result."""
    yield _along_last(draw.values((3, 0)), may_raise=True, may_refuse=True)


def _empty_axes(*, may_refuse: bool) -> Family:
    """`may_refuse` is for the cases in which the axis that is summed over is the empty one."""

    def empty_axes(draw: Draw) -> Iterator[Case]:
        for lengths, axis in (((3,), -1), ((2, 3), 0), ((2, 3, 4), -1), ((2, 3, 4), 1)):
            for shape in each_at_zero(lengths):
                free = may_refuse and not shape[axis]
                case = Case((draw.values(shape),), {"axis": axis}, level="standard")
                yield replace(case, may_raise=free, may_refuse=free)

    return empty_axes


def layouts(draw: Draw) -> Iterator[Case]:
    for layout in ("transposed", "strided", "reversed"):
        yield _along_last(draw.values(_ROWS, 2), layout=layout)


def offsets(draw: Draw) -> Iterator[Case]:
    """Rows far from zero and from each other: each needs the shift by its own maximum."""
    for offset in (_underflow(draw) / 2, 3 * _underflow(draw), draw.limits.max / 4):
        rows = np.array([[offset], [-offset], [0.0]])
        yield _along_last(draw.cast(draw.uniform(_ROWS, -2, 2) + rows))
    yield _along_last(draw.cast(np.full(_ROWS, 0.75)))


def wide_range(draw: Draw) -> Iterator[Case]:
    steps = np.arange(_ROWS[1]) / (1 - _ROWS[1])
    yield _along_last(draw.cast(steps * (_underflow(draw) - 5) + draw.uniform(_ROWS, 0, 0.5)))


def masked(draw: Draw) -> Iterator[Case]:
    """As attention masks them. A mask over the first block makes a running maximum -inf."""
    for mask in (-np.inf, -draw.limits.max):
        x = draw.uniform(_ROWS, -2, 2)
        x[0, :-1], x[1, 1::2], x[2, 0] = mask, mask, mask
        yield _along_last(draw.cast(x), traits=("masked",))
    x = draw.uniform((4, 1025), -0.5, 0.5)
    x[:2, :1024], x[2:, 1:] = -np.inf, -np.inf
    yield _along_last(draw.cast(x), traits=("masked",), level="standard")


def masked_blocks(draw: Draw) -> Iterator[Case]:
    """Whole blocks of 128 at -inf: the first, one in the middle, and the last."""
    x = draw.uniform((3, 3, 128), -0.5, 0.5)
    x[range(3), range(3)] = -np.inf
    yield _along_last(draw.cast(x.reshape(3, -1)), traits=("masked",))


def remainders(draw: Draw) -> Iterator[Case]:
    """Each length of a vector loop's tail. JAX compiles for each, so other dtypes take a few."""
    for length in range(64, 128, 1 if draw.dtype == "float32" else 9):
        yield _along_last(draw.values((2, length), 0.5))


def real_sizes(draw: Draw) -> Iterator[Case]:
    yield _along_last(draw.values((259, 273), 0.5))
    for shape in ((128, 256), (2, 8192), (4099, 5)):
        yield _along_last(draw.values(shape, 0.5), level="standard")
    yield Case((draw.values((4099, 17), 0.5),), {"axis": 0}, level="standard")
    # In the first row the last entry weighs as much as all the others, so its loss shows.
    x = draw.uniform((2, 2**17 + 3), -0.5, 0.5)
    x[0, -1] = 12
    traits = ("subnormal",) * (draw.dtype == "float16")
    yield _along_last(draw.cast(x), level="standard", traits=traits)


def nans(draw: Draw) -> Iterator[Case]:
    x = draw.values(_ROWS, 2)
    x[0, 0], x[2, -1] = np.nan, np.nan
    yield _along_last(x)


def infinities(draw: Draw) -> Iterator[Case]:
    """softmax has no value on such rows, and logsumexp no gradient."""
    x = draw.values(_ROWS, 2)
    x[0], x[2, 1] = -np.inf, np.inf
    yield _along_last(x, grad=False)


def several_axes(draw: Draw) -> Iterator[Case]:
    yield Case((draw.values(()),))
    for axis, keepdim in ((None, True), (1, True), ((0, 2), False), ((-1, 0), True)):
        yield Case((draw.values((2, 3, 5), 2),), {"axis": axis, "keepdim": keepdim})


def axis_out_of_range(draw: Draw) -> Iterator[Case]:
    for axis in (2, -3):
        yield Case((draw.values(_ROWS),), {"axis": axis})


def repeated_axis(draw: Draw) -> Iterator[Case]:
    yield Case((draw.values(_ROWS),), {"axis": (1, -1)})


def _at_shapes(shapes: Mapping[str, tuple[int, ...]], draw: Draw) -> Iterator[Case]:
    yield _along_last(draw.values(shapes["x"], 2))


def _axes(case: Case) -> list[Axis]:
    return [] if "masked" in case.traits else axes_of_first(case, "x")


def _shrink(case: Case, index: tuple[int, ...] | None) -> Iterator[Case]:
    (x,) = case.arrays
    for axis, length in enumerate(x.shape):
        others = [np.delete(np.arange(length), i) for i in range(length)] if 2 < length < 6 else []
        for kept in (*halves(length), *others):
            part = x.take(kept, axis)
            # A row that is all mask has no softmax.
            if not case.traits or np.all(np.any(abs(part) < 10, -1)):
                yield replace(case, arrays=(part,))


_DTYPES = ("float16", "bfloat16", "float32", "float64")
_FAMILIES = (lengths, peaks, axes, ranks, empty, layouts, offsets, wide_range, masked, nans)
_SIZES = (masked_blocks, remainders, real_sizes)

softmax = Spec(
    name="softmax",
    summary="exp(x), scaled to sum to 1 along an axis",
    arguments=("x",),
    params={"axis": -1},
    dtypes=_DTYPES,
    families=(*_FAMILIES, nothing_to_scale, *_SIZES, _empty_axes(may_refuse=True)),
    invalid=(axis_out_of_range,),
    outputs=lambda case: [Output(case.arrays[0].shape, case.arrays[0].dtype.name)],
    reference=exact.softmax,
    gradient=Gradient(reference=exact.softmax_gradient),
    in_place=True,
    shrink=_shrink,
    axes=_axes,
    at_shapes=_at_shapes,
)

logsumexp = Spec(
    name="logsumexp",
    summary="The logarithm of the sum of exp(x) over some axes",
    arguments=("x",),
    params={"axis": None, "keepdim": False},
    dtypes=_DTYPES,
    families=(
        *(*_FAMILIES, empty_axis, infinities, several_axes, *_SIZES),
        _empty_axes(may_refuse=False),
    ),
    invalid=(axis_out_of_range, repeated_axis),
    outputs=lambda case: [Output(exact.reduced(case), case.arrays[0].dtype.name)],
    reference=exact.logsumexp,
    gradient=Gradient(reference=exact.logsumexp_gradient),
    shrink=_shrink,
    axes=_axes,
    at_shapes=_at_shapes,
)
