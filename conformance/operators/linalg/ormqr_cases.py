"""The inputs on which ormqr is tried."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.empty import each_at_zero
from opcheck.conformance.model import Case, Family, Layout
from opcheck.conformance.model.arrays.entries import Array

FORMS = tuple({"left": left, "transpose": t} for left in (True, False) for t in (False, True))


def _squared_lengths(input: Array) -> Array:
    """‖vᵢ‖², summed row after row so that the order is the same everywhere."""
    below = np.tril(input[..., : min(input.shape[-2:])], -1)
    squares = below.real.astype(np.float64) ** 2 + below.imag.astype(np.float64) ** 2
    total = np.ones(squares.shape[:-2] + squares.shape[-1:])
    for row in np.moveaxis(squares, -2, 0):
        total += row
    return total


def _tau(draw: Draw, input: Array, modulus: Any = 1.0) -> Array:
    """The tau for which each reflector's own eigenvalue, 1 − τ‖v‖², has this modulus."""
    lengths = _squared_lengths(input)
    # (1 − t² + 2ti)/(1 + t²) runs round the unit circle, without sine or cosine.
    t = draw.uniform(lengths.shape, -2, 2) if draw.is_complex else np.zeros(lengths.shape)
    real, imaginary = (1 - t * t) / (1 + t * t), 2 * t / (1 + t * t)
    return draw.cast((1 + modulus * real) / lengths, modulus * imaginary / lengths)


def _case(
    draw: Draw,
    form: dict[str, bool],
    order: int,
    columns: int,
    width: int,
    batch: Sequence[int] = (),
    *,
    spread: float | None = None,
    **options: Any,
) -> Case:
    """A unitary Q. As in a real QR, ‖v‖² is at most about 2, unless `spread` sizes the entries."""
    input = draw.values((*batch, order, columns), spread or 1 / math.sqrt(max(order, 1)))
    other = draw.values((*batch, order, width) if form["left"] else (*batch, width, order))
    return Case((input, _tau(draw, input), other), form, **options)


def _with(case: Case, *traits: str, **arrays: Array) -> Case:
    named = dict(zip(("input", "tau", "other"), case.arrays, strict=True)) | arrays
    return replace(case, arrays=tuple(named.values()), traits=(*case.traits, *traits))


def _scaled(draw: Draw, array: Array, exponents: Any) -> Array:
    parts = (np.ldexp(part.astype(np.float64), exponents) for part in (array.real, array.imag))
    return draw.cast(*parts)


def shapes(draw: Draw) -> Iterator[Case]:
    """Square, tall and wide reflectors, against square and oblong matrices."""
    for form in FORMS:
        for order, columns, width in [(1, 1, 1), (2, 2, 2), (5, 3, 2), (3, 5, 4)]:
            yield _case(draw, form, order, columns, width)
        for order, columns, width in [(2, 1, 1), (1, 3, 2), (4, 4, 1), (6, 6, 6), (7, 4, 7)]:
            yield _case(draw, form, order, columns, width, level="standard")


def defaults(draw: Draw) -> Iterator[Case]:
    for given in ({}, {"transpose": True}, {"left": False}):
        yield replace(_case(draw, FORMS[0], 4, 4, 4), params=given)


def reflector_counts(draw: Draw) -> Iterator[Case]:
    for count, form in zip(range(8), cycle(FORMS)):
        yield _case(draw, form, 7, count, 3, (2,), level="quick" if count < 2 else "standard")


def empty(draw: Draw) -> Iterator[Case]:
    sizes = [(0, 0, 3, ()), (3, 3, 0, ()), (0, 2, 2, ()), (3, 3, 3, (0,)), (3, 2, 2, (2, 0, 1))]
    for (order, columns, width, batch), form in zip(sizes * 2, cycle(FORMS)):
        yield _case(draw, form, order, columns, width, batch)


def empty_axes(draw: Draw) -> Iterator[Case]:
    sizes = (*each_at_zero((4, 3, 2)), *each_at_zero((4, 3, 2, 5)))
    for (order, columns, width, *batch), form in zip(sizes, cycle(FORMS)):
        yield _case(draw, form, order, columns, width, batch, level="standard")


def ranks(draw: Draw) -> Iterator[Case]:
    for rank, form in zip(range(3, 13), cycle(FORMS)):
        batch = [2 if axis in (0, rank - 3) else 3 if axis == 2 else 1 for axis in range(rank - 2)]
        yield _case(draw, form, 3, 3, 2, batch, level="quick" if rank in (4, 10) else "standard")
    for form in FORMS:
        yield _case(draw, form, 2, 2, 2, (2, 2), level="standard")
        yield _case(draw, form, 3, 3, 3, (3,), level="standard")


def batch_lengths(draw: Draw) -> Iterator[Case]:
    """Around the widths of vector registers, and long enough to be split among threads."""
    for length, form in zip((1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 65), cycle(FORMS)):
        yield _case(draw, form, 3, 3, 2, (length,), level="quick" if length == 17 else "standard")
    yield _case(draw, FORMS[1], 4, 4, 4, (1031,), level="standard")
    yield _case(draw, FORMS[2], 8, 8, 8, (4099,), level="deep")


def block_sizes(draw: Draw) -> Iterator[Case]:
    """Orders and widths around the sizes at which kernels change their method."""
    for order, form in zip((8, 9, 15, 16, 17, 31, 32, 33), cycle(FORMS)):
        level = "quick" if order == 9 else "standard"
        yield _case(draw, form, order, order, 3, (2,), level=level)
        yield _case(draw, form, 4, 4, order, level=level)
    for form in FORMS:
        yield _case(draw, form, 17, 17, 17, (9,), level="standard")
        yield _case(draw, form, 37, 35, 33, level="standard")
    for order, form in zip((63, 64, 65, 129), cycle(FORMS)):
        yield _case(draw, form, order, order, 5, level="standard")
        yield _case(draw, form, 3, 3, 2 * order + 1, level="standard")
    yield _case(draw, FORMS[0], 70, 67, 66, level="standard")
    yield _case(draw, FORMS[3], 261, 5, 3, level="standard")
    for form in FORMS:
        yield _case(draw, form, 131, 131, 67, level="deep")
        yield _case(draw, form, 515, 70, 9, level="deep")


def layouts(draw: Draw) -> Iterator[Case]:
    plain: Layout = "contiguous"
    forms = cycle(FORMS)
    for layout in ("transposed", "permuted", "strided", "reversed"):
        yield _case(draw, next(forms), 4, 3, 5, (2, 3), layout=layout)
        yield _case(draw, next(forms), 4, 4, 4, layout=layout, level="standard")
        for alone in ((layout, plain, plain), (plain, layout, plain), (plain, plain, layout)):
            yield _case(draw, next(forms), 4, 4, 3, (3,), layout=alone, level="standard")
        yield _case(draw, next(forms), 35, 34, 4, layout=layout, level="standard")


def unread_part(draw: Draw) -> Iterator[Case]:
    """The diagonal and what lies above it hold R, which must have no effect."""
    for rubbish in (math.nan, math.inf, draw.limits.max, 0.0):
        large = (34, 34) if math.isnan(rubbish) else (9, 2)
        for form, (order, columns) in zip(FORMS, [(4, 4), (5, 3), (3, 5), large], strict=True):
            level = "quick" if math.isnan(rubbish) and order < 9 else "standard"
            case = _case(draw, form, order, columns, 3, level=level)
            input = np.where(np.tri(order, columns, -1, bool), case.arrays[0], draw.cast(rubbish))
            yield _with(case, f"{rubbish:.0e} in the unread part", input=input)


def tau_zero(draw: Draw) -> Iterator[Case]:
    """LAPACK's QR gives tau = 0 for a column with nothing to eliminate."""
    for form, zeros in zip(cycle(FORMS), [[0], [2], [4], [1, 3], [0, 1, 2, 3, 4]]):
        case = _case(draw, form, 5, 5, 3, (3,))
        tau = case.arrays[1].copy()
        tau[1:, zeros] = 0  # The first member keeps its own, so the members differ.
        yield _with(case, "tau of zero", tau=tau)
    for form in FORMS[1:3]:
        case = _case(draw, form, 36, 36, 4, level="standard")
        tau = case.arrays[1].copy()
        tau[::5] = 0
        yield _with(case, "tau of zero", tau=tau)


def arbitrary_tau(draw: Draw) -> Iterator[Case]:
    """Reflectors that are not unitary, so that Qᴴ is not Q⁻¹ and tau does not follow from v."""
    for form in FORMS:
        for order, columns in [(1, 1), (4, 4), (6, 3)]:
            case = _case(draw, form, order, columns, 3)
            modulus = draw.uniform(case.arrays[1].shape, 0.6, 1.4)
            yield _with(case, "not unitary", tau=_tau(draw, case.arrays[0], modulus))
    case = _case(draw, FORMS[0], 4, 4, 3)
    small = _scaled(draw, case.arrays[1], -draw.limits.precision // 2 - 2)
    yield _with(case, "not unitary", tau=small)


def singular(draw: Draw) -> Iterator[Case]:
    """τ‖v‖² = 1 makes a projection, which a gradient must not try to invert."""
    for form, order in zip(FORMS, (1, 2, 4, 3), strict=True):
        case = _case(draw, form, order, order, 2)
        tau = case.arrays[1].copy()
        tau[-1] = 1
        yield _with(case, "singular reflector", tau=tau)


def structured(draw: Draw) -> Iterator[Case]:
    """Zeros that invite short cuts, and entries of very different sizes."""
    for form in FORMS:
        case = _case(draw, form, 6, 6, 6, level="standard")
        yield _with(case, other=draw.cast(np.eye(6)))
        yield _with(case, other=draw.cast(np.zeros((6, 6))))
        yield _with(case, other=_scaled(draw, case.arrays[2], -6 * np.arange(6)))
        holes = np.where(draw.integers((6, 6), 0, 2) == 0, 0, case.arrays[0])
        yield _with(case, input=holes, tau=_tau(draw, holes))
        yield _case(draw, form, 6, 6, 6, spread=30.0, level="standard", traits=("long reflectors",))


def scaled(draw: Draw) -> Iterator[Case]:
    """Norms near max·eps and tiny/eps, alone and side by side in one batch."""
    high = math.frexp(draw.limits.max * draw.limits.eps)[1] - 5
    low = math.frexp(draw.limits.tiny / draw.limits.eps)[1] + 1
    mixed = np.array([high, 0, low])[:, None, None]
    forms = cycle(FORMS)
    for trait, exponents in [("huge", high), ("tiny", low), ("mixed scales", mixed)]:
        for level in ("quick", "standard"):
            case = _case(draw, next(forms), 5, 5, 4, (3,), level=level)
            yield _with(case, trait, other=_scaled(draw, case.arrays[2], exponents))


def wrong_shapes(draw: Draw) -> Iterator[Case]:
    wrong = {
        "input of rank 1": [(3,), (3,), (3, 3)],
        "tau of rank 0": [(3, 1), (), (3, 3)],
        "other of rank 1": [(3, 3), (3,), (3,)],
        "tau too long": [(3, 3), (5,), (3, 3)],
        "tau longer than the columns of input": [(5, 2), (3,), (5, 5)],
        "tau for no reflectors": [(5, 0), (5,), (5, 5)],
        "other larger than Q": [(3, 3), (3,), (4, 4)],
        "other smaller than Q": [(4, 2), (2,), (2, 2)],
        "batch of tau differs": [(2, 3, 3), (3, 3), (2, 3, 3)],
        "batch of other differs": [(2, 3, 3), (2, 3), (3, 3, 3)],
    }
    for (why, sizes), form in zip(wrong.items(), cycle(FORMS)):
        yield Case(tuple(draw.values(size) for size in sizes), form, traits=(why,))
    for form, size in [(FORMS[0], (2, 4)), (FORMS[2], (4, 2))]:
        arrays = (draw.values((4, 4)), draw.values(4), draw.values(size))
        yield Case(arrays, form, traits=("other fits only the other side",))


FAMILIES: tuple[Family, ...] = (
    shapes,
    defaults,
    reflector_counts,
    empty,
    ranks,
    batch_lengths,
    block_sizes,
    layouts,
    unread_part,
    tau_zero,
    arbitrary_tau,
    singular,
    structured,
    scaled,
    empty_axes,
)
INVALID: tuple[Family, ...] = (wrong_shapes,)
