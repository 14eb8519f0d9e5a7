"""Derives the coefficients of the Bessel kernels with mpmath.

`python scripts/bessel_coefficients.py` writes kernels_native/csrc/bessel/coefficients.h. Every
polynomial interpolates its function at Chebyshev nodes, which is within a small factor of the best
possible fit. docs/kernels-bessel.md describes how the kernels use them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mpmath import mp, mpf

HEADER = Path(__file__).resolve().parents[1] / "kernels_native/csrc/bessel/coefficients.h"

WORKING_BITS = 192
DEGREE = 9
PIECE_BITS = 4  # Each binade of 1 + x holds 2**PIECE_BITS pieces.
FAR = 127  # The pieces end here, and one polynomial in 1/x takes over.
HEAD_BITS = 10  # Five heads multiply exactly in float64.
EXP_TABLE_BITS = 7
# Types narrower than float64 take cubics, 2**CUBIC_BITS to each binade of CUBIC_SHIFT + x.
CUBIC_BITS = 5
CUBIC_SHIFT = 0.125
NARROW_EXP_DEGREE = 6
# AVX-512 keeps its tables in registers. Their pieces cover eight binades of PERMUTED_SHIFT + x.
PERMUTED_SHIFT = 0.375
PERMUTED_BINADES = 8
PERMUTED_ROOT_TO = 0.625  # A join of pieces. Below it they hold i1e(x) / x.

Function = Callable[[mpf], mpf]


@functools.cache
def scaled_i(order: int, x: mpf) -> mpf:
    return mp.besseli(order, x) * mp.exp(-x)


def i0e(x: mpf) -> mpf:
    return scaled_i(0, x)


def i1e(x: mpf) -> mpf:
    return scaled_i(1, x)


def scaled_i1_slope(x: mpf) -> mpf:
    return i0e(x) - i1e(x) / x


def i0e_slope(x: mpf) -> mpf:
    return i1e(x) - i0e(x)


def i1e_slope(x: mpf) -> mpf:
    return scaled_i1_slope(x) - i1e(x)


def scaled_i1_second(x: mpf) -> mpf:
    return i1e(x) - scaled_i1_slope(x) / x + i1e(x) / x**2


def i0e_second(x: mpf) -> mpf:
    return i1e_slope(x) - i0e_slope(x)


def i1e_second(x: mpf) -> mpf:
    return scaled_i1_second(x) - 2 * scaled_i1_slope(x) + i1e(x)


@dataclass(frozen=True)
class Curve:
    """A function on x >= 0 that falls like x**(-decay/2)."""

    name: str
    formula: str
    function: Function
    decay: int
    # Polynomials for x in `around_root` hold function / (x - root), so that the relative error
    # stays small at the zero. Both ends are joins of pieces, and of cubics unless the root is 0.
    root: mpf = mp.zero
    around_root: tuple[float, float] = (0, 0)
    has_cubics: bool = True  # Second derivatives are taken in float64 alone.

    def without_root(self, x: mpf) -> mpf:
        return self.function(x) / (x - self.root)

    def fitted_on(self, low: mpf, high: mpf) -> Function:
        start, end = self.around_root
        assert not any(low < edge < high for edge in self.around_root)
        return self.without_root if start <= low < end else self.function


def curves() -> list[Curve]:
    peak_of_i1e = mp.findroot(i1e_slope, 1.5)
    inflection_of_i1e = mp.findroot(i1e_second, 2.8)
    return [
        Curve("I0e", "exp(-x) I0(x)", i0e, 1),
        Curve("I1e", "exp(-x) I1(x)", i1e, 1, around_root=(0, 0.96875)),
        Curve("ScaledI1Slope", "exp(-x) I1'(x)", scaled_i1_slope, 1),
        Curve("I0eSlope", "(exp(-x) I0(x))'", i0e_slope, 3),
        Curve(
            "I1eSlope",
            "(exp(-x) I1(x))'",
            i1e_slope,
            3,
            root=peak_of_i1e,
            around_root=(1.0625, 2.9375),
        ),
        Curve(
            "ScaledI1Second",
            "exp(-x) I1''(x)",
            scaled_i1_second,
            1,
            around_root=(0, 0.96875),
            has_cubics=False,
        ),
        Curve("I0eSecond", "(exp(-x) I0(x))''", i0e_second, 5, has_cubics=False),
        Curve(
            "I1eSecond",
            "(exp(-x) I1(x))''",
            i1e_second,
            5,
            root=inflection_of_i1e,
            around_root=(1.4375, 5.375),
            has_cubics=False,
        ),
    ]


@functools.cache
def chebyshev_nodes(degree: int) -> list[mpf]:
    return [mp.cospi(mpf(2 * k + 1) / (2 * degree + 2)) for k in range(degree + 1)]


def interpolate(function: Function, low: mpf, centre: mpf, high: mpf, degree: int) -> list[mpf]:
    """The coefficients of the powers of (x - centre), lowest first."""
    nodes = [(high + low) / 2 + (high - low) / 2 * node for node in chebyshev_nodes(degree)]
    terms = [function(node) for node in nodes]
    for order in range(1, degree + 1):  # Newton's divided differences.
        for k in range(degree, order - 1, -1):
            terms[k] = (terms[k] - terms[k - 1]) / (nodes[k] - nodes[k - order])
    for order in reversed(range(degree)):  # Multiply the nested form out.
        for k in range(order, degree):
            terms[k] -= (nodes[order] - centre) * terms[k + 1]
    return terms


def centre_of(piece: int) -> mpf:
    binade, step = divmod(piece, 2**PIECE_BITS)
    return mp.ldexp(1 + mp.ldexp(step, -PIECE_BITS), binade) - 1


def pieces() -> Iterator[tuple[mpf, mpf, mpf]]:
    """The low end, centre and high end of each piece: an input belongs to the nearest centre."""
    piece = 0
    while (centre := centre_of(piece)) <= FAR:
        low = max(mp.zero, (centre_of(piece - 1) + centre) / 2)
        yield low, centre, (centre + centre_of(piece + 1)) / 2
        piece += 1


def cubic_edge(piece: int) -> mpf:
    binade, step = divmod(piece, 2**CUBIC_BITS)
    return (mp.ldexp(1 + mp.ldexp(step, -CUBIC_BITS), binade) - 1) * CUBIC_SHIFT


def cubic_intervals() -> Iterator[tuple[mpf, mpf]]:
    piece = 0
    while (low := cubic_edge(piece)) <= FAR:
        piece += 1
        yield low, cubic_edge(piece)


def cubic(curve: Curve, low: mpf, high: mpf) -> list[mpf]:
    """The coefficients of the powers of x itself: float64 has bits to spare for what cancels."""
    if curve.root:
        return interpolate(curve.fitted_on(low, high), low, mp.zero, high, 3)
    if low == 0 < curve.around_root[1]:
        # A root at 0 costs the kernel nothing: the first cubic is x times a quadratic.
        return [mp.zero, *interpolate(curve.without_root, low, mp.zero, high, 2)]
    return interpolate(curve.function, low, mp.zero, high, 3)


def split(value: mpf, bits: int = HEAD_BITS) -> list[mpf]:
    with mp.workprec(bits):
        head = +value
    return [head, value - head]


def literals(values: Iterable[mpf]) -> str:
    return ", ".join(repr(float(value)) for value in values)


def row(terms: list[mpf]) -> str:
    return f"  {{{{{literals([*terms, *split(terms[0])])}}}}},"


def curve_source(curve: Curve) -> Iterator[str]:
    def far(reciprocal: mpf) -> mpf:
        return curve.function(1 / reciprocal) / mp.sqrt(reciprocal) ** curve.decay

    yield f"// {curve.formula}"
    yield f"OPCHECK_BESSEL_TABLE(Piece, k{curve.name}Pieces, kPieceCount + 1,"
    for low, centre, high in pieces():
        yield row(interpolate(curve.fitted_on(low, high), low, centre, high, DEGREE))
    yield row(interpolate(far, mp.zero, mp.zero, mp.one / FAR, DEGREE))
    yield ")"
    if curve.has_cubics:
        yield f"OPCHECK_BESSEL_TABLE(Cubic, k{curve.name}Cubics, kCubicCount,"
        for low, high in cubic_intervals():
            yield f"  {{{{{literals(cubic(curve, low, high))}}}}},"
        yield ")"
    root, root_rest = split(curve.root, 53)
    yield f"struct {curve.name}Curve {{"
    yield f"  static constexpr int decay = {curve.decay};"
    yield f"  static constexpr double root = {literals([root])};"
    yield f"  static constexpr double root_rest = {literals([root_rest])};"
    yield f"  static constexpr double root_from = {curve.around_root[0]};"
    yield f"  static constexpr double root_to = {curve.around_root[1]};"
    yield f"  static OPCHECK_INLINE const Piece* pieces() {{ return k{curve.name}Pieces(); }}"
    if curve.has_cubics:
        yield f"  static OPCHECK_INLINE const Cubic* cubics() {{ return k{curve.name}Cubics(); }}"
    yield "};"
    yield ""


def exponential_source() -> Iterator[str]:
    steps = 2**EXP_TABLE_BITS
    # 32 bits, so that its product with any count of steps that arises is exact.
    step, step_rest = split(mp.ln2 / steps, 32)
    yield f"constexpr double kLog2E = {literals([1 / mp.ln2])};"
    yield f"constexpr double kExpStep = {literals([step])};  // log(2) / {steps}"
    yield f"constexpr double kExpStepRest = {literals([step_rest])};"
    yield ""
    yield f"// 2^(j / {steps}), as head and rest"
    yield f"OPCHECK_BESSEL_TABLE(Power, kPowersOfTwo, {steps},"
    for j in range(steps):
        yield f"  {{{{{literals(split(mp.power(2, mpf(j) / steps)))}}}}},"
    yield ")"
    yield ""
    yield "// 2^f for |f| <= 1/2"
    terms = interpolate(lambda f: mp.power(2, f), mpf(-0.5), mp.zero, mpf(0.5), NARROW_EXP_DEGREE)
    yield f"#define OPCHECK_BESSEL_EXP2_TERMS {literals(terms)}"
    yield ""


@dataclass(frozen=True)
class Permuted:
    """The tables of permuted.h for one type."""

    name: str
    precision: int
    piece_bits: int
    degree: int
    exp_degree: int

    @property
    def count(self) -> int:
        return PERMUTED_BINADES << self.piece_bits

    def literals(self, values: Iterable[mpf]) -> str:
        return literals(split(value, self.precision)[0] for value in values)

    def table(self, name: str, rows: list[list[mpf]]) -> Iterator[str]:
        yield f"  static OPCHECK_BESSEL_TABLE(Column<{self.name}>, {name}, {len(rows[0])},"
        for column in zip(*rows, strict=True):
            yield f"    {{{{{self.literals(column)}}}}},"
        yield "  )"

    def pieces(self, function: Function, near_zero: Function) -> list[list[mpf]]:
        """In the order of the last bits of the exponent and the first of the fraction."""
        rows, edge = {}, mpf(PERMUTED_SHIFT)
        while len(rows) < self.count:
            binade = mp.frexp(edge)[1] - 1
            width = mp.ldexp(1, binade - self.piece_bits)
            low, high = edge - PERMUTED_SHIFT, edge + width - PERMUTED_SHIFT
            # Any other centre of the first piece would round the distance to it.
            centre = (low + high) / 2 if low else mp.zero
            fitted = near_zero if low < PERMUTED_ROOT_TO else function
            terms = interpolate(fitted, low, centre, high, self.degree)
            heads, rests = zip(*(split(term, self.precision) for term in terms[:2]), strict=True)
            # The exponent's bias is one less than a multiple of 8.
            index = ((binade - 2 << self.piece_bits) + int(edge / width)) % self.count
            rows[index] = [centre, *heads, *rests, *terms[2:]]
            edge += width
        return [rows[index] for index in range(self.count)]

    def source(self) -> Iterator[str]:
        reach = mp.ln2 / self.count / 2
        # An even number of nodes, so none is at 0.
        series = interpolate(
            lambda r: (mp.expm1(r) - r) / r**2, -reach, mp.zero, reach, self.exp_degree - 2
        )
        exact = [mp.power(2, mpf(j) / self.count) for j in range(self.count)]
        heads = [split(power, self.precision)[0] for power in exact]
        powers = [[head, mp.log(power / head)] for head, power in zip(heads, exact, strict=True)]
        log2, log2_rest = (self.literals([part]) for part in split(+mp.ln2, self.precision))
        yield f"template <> struct PermutedTables<{self.name}> {{"
        yield f"  static constexpr int piece_bits = {self.piece_bits}, degree = {self.degree};"
        yield f"  static constexpr {self.name} log2 = {log2}, log2_rest = {log2_rest};"
        yield "  // (exp(r) - 1 - r) / r^2, from the highest power down"
        yield f"  static constexpr {self.name} exp_terms[]{{{self.literals(series[::-1])}}};"
        yield from self.table("powers", powers)
        yield from self.table("i0e", self.pieces(i0e, i0e))
        yield from self.table("i1e", self.pieces(i1e, lambda x: i1e(x) / x))
        yield "};"
        yield ""


PERMUTED = (
    Permuted("float", precision=24, piece_bits=2, degree=7, exp_degree=3),
    Permuted("double", precision=53, piece_bits=1, degree=17, exp_degree=7),
)


def source() -> str:
    with mp.workprec(WORKING_BITS):
        lines = [
            "// Written by scripts/bessel_coefficients.py. Change that script, not this file.",
            "// clang-format off",
            "#pragma once",
            "",
            '#include "bessel/tables.h"',
            "",
            "namespace opcheck::bessel {",
            "",
            f"static_assert(kDegree == {DEGREE});",
            f"constexpr int kPieceBits = {PIECE_BITS};",
            f"constexpr int kPieceCount = {len(list(pieces()))};",
            f"constexpr int kCubicBits = {CUBIC_BITS};",
            f"constexpr int kCubicCount = {len(list(cubic_intervals()))};",
            f"constexpr float kCubicShift = {CUBIC_SHIFT};",
            f"constexpr double kFar = {FAR};",
            f"constexpr int kHeadBits = {HEAD_BITS};",
            f"constexpr int kExpTableBits = {EXP_TABLE_BITS};",
            f"constexpr double kPermutedShift = {PERMUTED_SHIFT};",
            f"constexpr double kPermutedLimit = {PERMUTED_SHIFT * (2**PERMUTED_BINADES - 1)};",
            f"constexpr double kPermutedRootTo = {PERMUTED_ROOT_TO};",
            "",
            *exponential_source(),
            *(line for curve in curves() for line in curve_source(curve)),
            "#ifdef __AVX512F__",
            *(line for tables in PERMUTED for line in tables.source()),
            "#endif",
            "",
            "}  // namespace opcheck::bessel",
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    HEADER.write_text(source(), encoding="utf-8")
