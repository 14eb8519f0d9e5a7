// The Bessel functions for float64, for host and device.
//
// Method.
//   |x| < 127   a polynomial of degree 9, 16 of them to each binade of |x| + 1. Near a zero it
//               holds the curve over the distance to that zero.
//   |x| >= 127  ten terms in 1/x, times x^(-1/2), x^(-3/2) or x^(-5/2).
//   exp(|x|)    2^(n / 128) from a table, times a polynomial of degree 5.
// Every factor is a 10-bit head plus a small rest. The heads multiply exactly, with or without FMA,
// so only the last addition rounds at full weight. Powers of two are applied last, so nothing
// overflows or underflows unless the result does. docs/kernels-bessel.md gives the measured error.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "bessel/functions.h"

namespace opcheck::bessel {
inline namespace OPCHECK_TARGET {

template <class F, class L>
class Wide : CommonSteps<F, L> {
  using Steps = CommonSteps<F, L>;
  using Real = typename L::Real;
  using Bits = typename L::Bits;
  using Curve = typename F::Curve;

 public:
  struct Split {  // head + rest. The head is short, and the rest at most 1/15 of it.
    Real head, rest;
  };
  struct Place {
    Bits offset;       // Where the piece lies in its table, in bytes.
    Real from_centre;  // |x| less the piece's centre.
  };

  static OPCHECK_INLINE Real value(Real x) {
    const Place place = locate(x);
    return value(x, piece(place.offset, place.from_centre));
  }

  // cotangent * F(x), rounded as one product: F(x) alone may be out of range.
  static OPCHECK_INLINE Real weighted(Real x, Real cotangent) {
    const Place place = locate(x);
    return weighted(x, piece(place.offset, place.from_centre), cotangent);
  }

  // Their three steps follow, so that a processor can take many values through each in turn.

  // Rounding |x| + 1 to its leading bits gives the centre. Far values and NaN get the first piece.
  static OPCHECK_INLINE Place locate(Real x) {
    constexpr int dropped = kFractionBits - kPieceBits;
    constexpr std::uint64_t unit = std::uint64_t{1} << dropped;
    const Real size = Steps::magnitude(x) < kFar ? Steps::magnitude(x) : Real{};
    const Bits leading = (L::bits(size + 1) + unit / 2) & ~(unit - 1);
    const Bits number = (leading >> dropped) - (kExponentBias << kPieceBits);
    return {number * sizeof(Piece), size - (L::real(leading) - 1)};
  }

  template <class Offsets>
  static OPCHECK_INLINE Split piece(Offsets offsets, Real from_centre) {
    return polynomial(L::rows(Curve::pieces(), offsets), from_centre);
  }

  static OPCHECK_INLINE Real value(Real x, const Split& piece) {
    // By 720 a growing function has overflowed.
    const Scaled whole = complete<false>(Steps::magnitude(x), piece, 720);
    Real result = whole.split.head + whole.split.rest;
    if constexpr (F::grows) result = scale<2>(result, whole.exponent);
    return Steps::with_symmetry(result, x);
  }

  static OPCHECK_INLINE Real weighted(Real x, const Split& piece, Real cotangent) {
    // By 1500 a growing function has overflowed, even times the least subnormal.
    const Scaled whole = complete<true>(Steps::magnitude(x), piece, 1500);
    const Scaled weight = normalise(cotangent);
    const Split product = times(whole.split, weight.split);
    // The rest would take the sign off a zero, and make NaN of an infinity.
    const Real size = Steps::magnitude(product.head);
    Real result = size == HUGE_VAL ? product.head : product.head + product.rest;
    result = result == 0 ? product.head : result;
    return Steps::with_symmetry(scale<4>(result, whole.exponent + weight.exponent), x);
  }

 private:
  struct Scaled {  // split * 2^exponent, the exponent in two's complement.
    Split split;
    Bits exponent;
  };

  template <class Rows>
  static OPCHECK_INLINE Split polynomial(const Rows& rows, Real t) {
    const Real t2 = t * t;
    Real sum = mul_add(Steps::linear(rows, 8, t), t2, Steps::linear(rows, 6, t));
    sum = mul_add(sum, t2, Steps::linear(rows, 4, t));
    sum = mul_add(sum, t2, Steps::linear(rows, 2, t));
    sum = mul_add(sum, t, L::pair(rows, 0).second);
    const auto [head, rest] = L::pair(rows, kDegree + 1);
    return {head, mul_add(sum, t, rest)};
  }

  static OPCHECK_INLINE Split split(Real x) {
    const Real head = L::real(L::bits(x) & (~std::uint64_t{0} << (kFractionBits + 1 - kHeadBits)));
    return {head, x - head};
  }

  // Best with the smaller rest in b, whose product is rounded twice.
  static OPCHECK_INLINE Split times(const Split& a, const Split& b) {
    return {a.head * b.head, mul_add(a.rest, b.head, (a.head + a.rest) * b.rest)};
  }

  static OPCHECK_INLINE Real power_of_two(Bits exponent) {
    return L::real((exponent + kExponentBias) << kFractionBits);
  }

  // The exponent that brings x near 1, or as near as a normal power of two can.
  static OPCHECK_INLINE Bits exponent_of(Real x) {
    const Real size =
        minimum(maximum(Steps::magnitude(x), L::splat(0x1p-1022)), L::splat(0x1p1022));
    return (L::bits(size) >> kFractionBits) - kExponentBias;
  }

  static OPCHECK_INLINE Scaled normalise(Real x) {
    const Bits exponent = exponent_of(x);
    return {split(x * power_of_two(Bits{} - exponent)), exponent};
  }

  // x * 2^exponent, in nearly equal steps because 2^exponent itself may be out of range.
  template <int steps>
  static OPCHECK_INLINE Real scale(Real x, Bits exponent) {
    const Bits step = (exponent + steps * kExponentBias) / steps - kExponentBias;
    for (int k = 1; k < steps; ++k) {
      x = x * power_of_two(step);
      exponent = exponent - step;
    }
    return x * power_of_two(exponent);
  }

  // exp(x) = 2^(n / 128) exp(r) for x >= 0, with |r| < 0.0028.
  static OPCHECK_INLINE Scaled exp(Real x) {
    constexpr std::uint64_t steps = std::uint64_t{1} << kExpTableBits;
    const Real rounded = mul_add(x, L::splat(steps * kLog2E), L::splat(kRounder));
    const Real minus_n = kRounder - rounded;
    const Real r =
        mul_add(minus_n, L::splat(kExpStepRest), mul_add(minus_n, L::splat(kExpStep), x));
    const Bits n = L::bits(rounded) & UINT32_MAX;
    const auto [head, rest] = L::pair(L::rows(kPowersOfTwo(), n % steps * sizeof(Power)), 0);

    constexpr double taylor[]{1. / 2, 1. / 6, 1. / 24, 1. / 120};
    const Real r2 = r * r;
    const Real upper = mul_add(Steps::linear(taylor, 2, r), r2, Steps::linear(taylor, 0, r));
    return {{head, mul_add(head + rest, mul_add(upper, r2, r), rest)}, n / steps};
  }

  template <bool normalised>
  static OPCHECK_INLINE Scaled far_curve(Real size) {
    const Real x = Steps::at_most(size, DBL_MAX);
    const Real rough = 1 / square_root(x);
    // With h the head, x^(-1/2) - h = (1 - x h^2) / (x (x^(-1/2) + h)). Splitting x as well makes
    // the part of 1 - x h^2 that cancels exact.
    const Real h = split(rough).head;
    const Split parts = split(x);
    const Real defect = (1 - parts.head * h * h) - parts.rest * h * h;

    const Bits exponent = normalised ? exponent_of(h) : Bits{};
    const Real factor = size == HUGE_VAL ? Real{} : power_of_two(Bits{} - exponent);
    const Split root{h * factor, defect * rough * (rough / (rough + h)) * factor};

    const Split curve = times(polynomial(Steps::far_row(), rough * rough), root);
    if constexpr (Curve::decay == 1) return {curve, exponent};
    const Split reciprocal = times(root, root), steeper = times(curve, reciprocal);
    if constexpr (Curve::decay == 3) return {steeper, 3 * exponent};
    // Two more heads would not multiply exactly, so the four so far are cut to one.
    const Split cut = split(steeper.head);
    return {times({cut.head, cut.rest + steeper.rest}, reciprocal), 5 * exponent};
  }

  // F(size). If `normalised`, the split stays far from underflow whatever the size.
  template <bool normalised>
  static OPCHECK_INLINE Scaled complete(Real size, const Split& piece, double overflowed) {
    Scaled whole{piece, Bits{}};
    if constexpr (Curve::root_to > 0) {
      const Real factor = Steps::root_factor(size);
      const Scaled parts = normalised ? normalise(factor) : Scaled{split(factor), Bits{}};
      whole = {times(piece, parts.split), parts.exponent};
    }
    if (const auto near = size < kFar; !all_lanes(near)) {
      if constexpr (F::grows) size = Steps::at_most(size, overflowed);
      const Scaled far = far_curve<normalised>(size);
      whole = {{near ? whole.split.head : far.split.head, near ? whole.split.rest : far.split.rest},
               near ? whole.exponent : far.exponent};
    }
    if constexpr (F::grows) {
      const Scaled growth = exp(size);
      whole = {times(whole.split, growth.split), whole.exponent + growth.exponent};
    }
    return whole;
  }
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::bessel
