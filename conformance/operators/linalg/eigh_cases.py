"""The case families of eigh and eigvalsh."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.spectra import from_lower, halvings, with_spectrum
from opcheck.conformance.model import Case, Layout, Level
from opcheck.conformance.model.arrays.entries import Array

DISTINCT = "distinct eigenvalues"
"""The trait of cases whose eigenvalues lie well apart, so that their vectors have a gradient."""

# A shape is written as the batch and then the order. Families share shapes where they can, since a
# framework may compile for each; most have a case of this one.
_USUAL = (3, 4)
_UPPER = {"UPLO": "U"}


def _random(draw: Draw, *shape: int, weights: Array | float = 1.0) -> Array:
    """Uniform entries times `weights`."""
    real, imaginary = draw.uniform((2, *shape, shape[-1]))
    return from_lower(draw, real * weights, imaginary * weights)


def _even_spectrum(draw: Draw, *shape: int) -> Array:
    """Values in (-1, 1), each in the middle half of its own share of that interval."""
    n = shape[-1]
    return (2 * np.arange(n) + draw.uniform(shape, 0.5, 1.5)) / n - 1


def _even(draw: Draw, *shape: int, scale: Array | float = 1.0) -> Array:
    return with_spectrum(draw, _even_spectrum(draw, *shape) * scale)


def _with_unread(x: Array, rubbish: Array | float, uplo: str) -> Array:
    below = np.tri(x.shape[-1], dtype=bool)
    return np.where(below if uplo in "Ll" else below.T, x, rubbish).astype(x.dtype)


def even_spectrum(draw: Draw) -> Iterator[Case]:
    """Orders on each side of the usual closed forms, vector widths and block sizes."""
    yield Case((_even(draw, *_USUAL),), traits=(DISTINCT,))
    uplos = cycle("LU")
    for n in (1, 2, 3, 5, 8, 17):
        yield Case((_even(draw, n),), {"UPLO": next(uplos)}, traits=(DISTINCT,))
    for shape in [(3, 2), (3, 3), (3, 9), (33,), (65,)]:
        x = _even(draw, *shape)
        yield Case((x,), {"UPLO": next(uplos)}, traits=(DISTINCT,), level="standard")
    for n in (4, 6, 7, 16, 32):
        yield Case((_even(draw, n),), {"UPLO": next(uplos)}, grad=False, level="standard")
    for n in (6, 7, 12, 15, 16, 25, 26, 31, 32, 63, 64):
        yield Case((_even(draw, 2, n),), {"UPLO": next(uplos)}, traits=(DISTINCT,), level="deep")
    yield Case((_even(draw, 129 if draw.is_complex else 200),), level="deep")


def random_entries(draw: Draw) -> Iterator[Case]:
    yield Case((_random(draw, *_USUAL),))
    for shape in [(3, 2), (17, 3), (3, 9)]:
        yield Case((_random(draw, *shape),), _UPPER, level="standard")


def geometric_spectrum(draw: Draw) -> Iterator[Case]:
    """From 1 down to eps, with random signs."""
    for shape in [_USUAL, (3, 3), (3, 9)]:
        spectrum = np.copysign(halvings(shape[-1], draw.limits.precision), draw.uniform(shape))
        yield Case((with_spectrum(draw, spectrum),))


def clustered_spectrum(draw: Draw) -> Iterator[Case]:
    """One or two clusters, from a few eps wide to wide enough for a loose tolerance to pass."""
    bits = draw.limits.precision
    widths = np.ldexp(1.0, -np.array([[bits - 4], [bits * 3 // 4], [bits // 2]]))
    for n in (4, 2, 3, 9):
        spread = widths * draw.uniform((3, n))
        level: Level = "quick" if n == 4 else "standard"
        yield Case((with_spectrum(draw, 1 + spread),), level=level)
        yield Case((with_spectrum(draw, np.where(np.arange(n), 1, -0.5) + spread),), level=level)
    yield Case((with_spectrum(draw, 1 + widths[1] * draw.uniform(33)),), level="standard")


def repeated_eigenvalues(draw: Draw) -> Iterator[Case]:
    """Equal exactly (multiples of I, twin blocks), and equal but for rounding."""
    twins = np.zeros((4, 4), draw.dtype)
    twins[::2, ::2] = twins[1::2, 1::2] = _random(draw, 2)
    identity, ones = from_lower(draw, np.eye(4)), from_lower(draw, np.ones((4, 4)) - 2 * np.eye(4))
    yield Case((np.stack([identity, twins, ones]),))
    for n in (2, 3):
        yield Case((from_lower(draw, draw.uniform(()) * np.eye(n)),), level="standard")
    for shape in [_USUAL, (3, 3), (3, 9)]:
        spectrum = np.where(draw.uniform(shape) > 0, 1.0, -0.75)
        yield Case((with_spectrum(draw, spectrum),), level="standard")


def rank_deficient(draw: Draw) -> Iterator[Case]:
    ranks = np.arange(4) < np.arange(3)[:, None]
    yield Case((with_spectrum(draw, draw.uniform(_USUAL) * ranks),))
    for n in (1, 2, 3, 8):
        yield Case((from_lower(draw, np.zeros((n, n))),), level="standard")
        yield Case((from_lower(draw, np.ones((n, n))),), level="standard")


def zero_patterns(draw: Draw) -> Iterator[Case]:
    """Columns that need no reflector, problems that split, and diagonals that give no shift."""
    for n in (4, 2, 3, 9):
        level: Level = "quick" if n == 4 else "standard"
        rows, columns = np.indices((n, n))
        distance = np.abs(rows - columns)
        unsorted = _even_spectrum(draw, 3, n)[:, draw.permutation(n), None]
        yield Case((from_lower(draw, unsorted * np.eye(n)),), traits=(DISTINCT,), level=level)
        tridiagonal, hollow, arrow = distance <= 1, distance == 1, (columns == 0) | (distance == 0)
        blocks, exchange = (rows < n // 2) == (columns < n // 2), rows + columns == n - 1
        detached = (columns > 0) | (distance == 0)
        for patterns in [(tridiagonal, hollow, arrow), (blocks, exchange, detached)]:
            yield Case((_random(draw, 3, n, weights=np.stack(patterns)),), level=level)
        # Constant diagonals, purely imaginary entries, and Wilkinson's close pairs.
        wilkinson = np.abs(rows - n // 2) * np.eye(n) + hollow
        imaginary = np.stack([0 * hollow, hollow, 0 * hollow])
        real = np.stack([2 * np.eye(n) - hollow, hollow * (not draw.is_complex), wilkinson])
        yield Case((from_lower(draw, real, imaginary),), level=level)


def graded(draw: Draw) -> Iterator[Case]:
    """Entries of very different sizes: falling, rising, shuffled, and all but diagonal."""
    bits = draw.limits.precision
    for n in (4, 3, 9):
        level: Level = "quick" if n == 4 else "standard"
        falling = halvings(n, bits)
        sizes = np.stack([falling, falling[::-1], falling[draw.permutation(n)]])
        yield Case((_random(draw, 3, n, weights=sizes[:, None] * sizes[..., None]),), level=level)
        small = np.ldexp(1.0, -np.array([bits // 3, bits // 2, bits * 3 // 4]))[:, None, None]
        distance = np.abs(np.arange(n) - np.arange(n)[:, None])
        for band in (0, 1):
            weights = np.where(distance <= band, 1, small)
            yield Case((_random(draw, 3, n, weights=weights),), level=level)


def scaled(draw: Draw) -> Iterator[Case]:
    """Norms from tiny/eps to max·eps, where squares underflow and overflow."""
    limits = draw.limits
    low, high = 16 * limits.tiny / limits.eps, limits.max * limits.eps / 16
    for scale in (low, high, limits.eps, 1 / limits.eps):
        yield Case((_even(draw, *_USUAL, scale=scale),), traits=(DISTINCT,))
    for n in (2, 3, 17):
        for scale in (low, high):
            yield Case((_even(draw, n, scale=scale),), traits=(DISTINCT,), level="standard")
    # One scale, or one tolerance, for the whole batch loses the smaller matrices.
    mixed = np.array([[high], [1], [low]])
    yield Case((_even(draw, *_USUAL, scale=mixed),), traits=(DISTINCT,))


def near_overflow(draw: Draw) -> Iterator[Case]:
    """The norm and the eigenvalues are finite, but twice the largest entry is not."""
    for n in (1, 2, 3):
        large = np.eye(n)[::-1] * draw.uniform((n, n), 0.55, 0.65)
        real, imaginary = draw.uniform((2, n, n), -0.04, 0.04)
        x = from_lower(draw, (large + real) * draw.limits.max, imaginary * draw.limits.max)
        yield Case((x,), grad=False, level="standard")


def unread_triangle(draw: Draw) -> Iterator[Case]:
    """Rubbish where the operator must not look."""
    for uplo, params in [("L", {}), ("U", _UPPER)]:
        for shape in [_USUAL, (2,), (3,), (3, 9), (33,)]:
            x = _even(draw, *shape)
            plausible = _with_unread(x, draw.values(x.shape), uplo)
            level: Level = "quick" if shape == _USUAL else "standard"
            yield Case((plausible,), params, traits=(DISTINCT,), level=level)
        for rubbish in (draw.limits.max, np.nan):
            x = _with_unread(_even(draw, *_USUAL), rubbish, uplo)
            yield Case((x,), params, traits=(DISTINCT,), grad=uplo == "L")
    # A lower-case letter may be refused, but must not choose the other triangle.
    for uplo in "lu":
        x = _with_unread(_even(draw, *_USUAL), draw.values((4, 4)), uplo)
        yield Case((x,), {"UPLO": uplo}, may_raise=True, grad=False, level="standard")
    for uplo in "LU":
        x = _with_unread(_even(draw, 2, 65), np.nan, uplo)
        yield Case((x,), {"UPLO": uplo}, level="deep")


def not_finite(draw: Draw) -> Iterator[Case]:
    """NaN or infinity in the triangle that is read."""
    x = _random(draw, *_USUAL)
    x[1, 2, 1] = np.nan
    yield Case((x,), may_raise=True)
    for n in (1, 2, 3, 33):
        places = dict.fromkeys([(0, 0), (n - 1, n - 1), (n - 1, 0)])
        for row, column in places:
            for pattern in (np.ones((n, n)), np.eye(n))[: 2 if n in (2, 3) else 1]:
                x = _random(draw, n, weights=pattern)
                x[row, column] = x[column, row] = np.nan
                yield Case((x,), may_raise=True, grad=False, level="standard")
    for row, value in [(0, np.inf), (1, -np.inf)]:
        x = _random(draw, 2)
        x[row, 0] = x[0, row] = value
        yield Case((x,), may_raise=True, grad=False, level="standard")


def batches(draw: Draw) -> Iterator[Case]:
    """Counts around vector widths, ranks to above 9, and members that converge at other speeds."""
    for batch in [(2, 3), (2, 1, 1, 2, 1, 1, 1, 1, 2)]:
        yield Case((_even(draw, *batch, 3),), traits=(DISTINCT,))
    others = [(1,), (8,), (17,), (67,), (3, 3), (2, 1, 3), (2, *[1] * 5, 2)]
    for batch, uplo in zip(others, cycle("LU")):
        yield Case((_even(draw, *batch, 3),), {"UPLO": uplo}, traits=(DISTINCT,), level="standard")
    yield Case((_even(draw, 3, 1),), traits=(DISTINCT,), level="standard")
    dense = (np.arange(17) % 3 == 1)[:, None, None]
    yield Case((_random(draw, 17, 3, weights=np.where(dense, 1, np.eye(3))),), level="standard")
    yield Case((_even(draw, 1031, 3),), traits=(DISTINCT,), level="deep")


def empty(draw: Draw) -> Iterator[Case]:
    for shape in [(0, 0), (0, 3, 3), (2, 0, 0), (2, 0, 3, 3)]:
        yield Case((draw.values(shape),))


def empty_axes(draw: Draw) -> Iterator[Case]:
    for shape in [(1, 0, 0), (0, 1, 1), (0, 2, 3, 3), (2, 3, 0, 0)]:
        yield Case((draw.values(shape),), level="standard")


def layouts(draw: Draw) -> Iterator[Case]:
    """With rubbish in the other triangle, since a Hermitian matrix hides a transposition."""
    kinds: tuple[Layout, ...] = ("transposed", "strided", "permuted", "reversed")
    for layout in kinds:
        for shape, uplo in [(_USUAL, "L"), ((2, 3, 3), "U")]:
            x = _even(draw, *shape)
            x = _with_unread(x, draw.values(x.shape), uplo)
            level: Level = "quick" if shape == _USUAL else "standard"
            yield Case((x,), {"UPLO": uplo}, layout=layout, traits=(DISTINCT,), level=level)


def wrong_shape(draw: Draw) -> Iterator[Case]:
    for shape in [(2, 3), (3, 2), (3, 3, 2), (3, 1)]:
        yield Case((draw.values(shape),), traits=("not square",))
    for shape in [(4,), ()]:
        yield Case((draw.values(shape),), traits=("not a matrix",))


def wrong_uplo(draw: Draw) -> Iterator[Case]:
    for uplo in ("X", ""):
        yield Case((_random(draw, 3),), {"UPLO": uplo}, traits=("no such triangle",))


FAMILIES = (
    even_spectrum,
    random_entries,
    geometric_spectrum,
    clustered_spectrum,
    repeated_eigenvalues,
    rank_deficient,
    zero_patterns,
    graded,
    scaled,
    near_overflow,
    unread_triangle,
    not_finite,
    batches,
    empty,
    layouts,
    empty_axes,
)
INVALID = (wrong_shape, wrong_uplo)
