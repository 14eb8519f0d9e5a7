// I0, I1, their scaled forms and two derivatives of each, described for narrow.h and wide.h.
//
// Each is a smooth, slowly falling curve of |x| (coefficients.h), times exp(|x|) where it grows.
// Below kFar the curve comes from a table of polynomial pieces. From there on it is one polynomial
// in 1/x, times x^(-1/2), x^(-3/2) or x^(-5/2).
//
// `L` is a set of float64 lanes: one_lane.h shows what it must offer. No lane's result depends on
// its neighbours.
#pragma once

#include <cstdint>

#include "bessel/coefficients.h"
#include "common/simd.h"

namespace opcheck::bessel {

// An odd function that jumps at 0 is the slope at a kink, and there we give the mean of both sides.
enum class Symmetry { kEven, kOdd, kOddWithJump };

template <class CurveOfSize, Symmetry kSymmetry, bool kGrows>
struct Function {
  using Curve = CurveOfSize;
  static constexpr Symmetry symmetry = kSymmetry;
  static constexpr bool grows = kGrows;
};

using I0 = Function<I0eCurve, Symmetry::kEven, true>;
using I0e = Function<I0eCurve, Symmetry::kEven, false>;
using I1 = Function<I1eCurve, Symmetry::kOdd, true>;
using I1e = Function<I1eCurve, Symmetry::kOdd, false>;
using I0Slope = I1;
using I0eSlope = Function<I0eSlopeCurve, Symmetry::kOddWithJump, false>;
using I1Slope = Function<ScaledI1SlopeCurve, Symmetry::kEven, true>;
using I1eSlope = Function<I1eSlopeCurve, Symmetry::kEven, false>;
using I0Second = I1Slope;
using I0eSecond = Function<I0eSecondCurve, Symmetry::kEven, false>;
using I1Second = Function<ScaledI1SecondCurve, Symmetry::kOdd, true>;
using I1eSecond = Function<I1eSecondCurve, Symmetry::kOddWithJump, false>;

constexpr int kFractionBits = 52;
constexpr std::uint64_t kExponentBias = 1023;
constexpr std::uint64_t kSignBit = std::uint64_t{1} << 63;
// Adding this rounds to an integer, which then stands in the low bits of the sum.
constexpr double kRounder = 0x1.8p52;

inline namespace OPCHECK_TARGET {

// The steps that both precisions take.
template <class F, class L>
struct CommonSteps {
  using Real = typename L::Real;

  static OPCHECK_INLINE Real magnitude(Real x) { return L::real(L::bits(x) & ~kSignBit); }

  // NaN passes through.
  static OPCHECK_INLINE Real at_most(Real x, double limit) {
    return x > limit ? L::splat(limit) : x;
  }

  // F(x) from F(|x|).
  static OPCHECK_INLINE Real with_symmetry(Real result, Real x) {
    if constexpr (F::symmetry == Symmetry::kEven) return result;
    if constexpr (F::symmetry == Symmetry::kOddWithJump) result = x == 0 ? result * 0 : result;
    return L::real(L::bits(result) ^ (L::bits(x) & kSignBit));
  }

  // What a polynomial near the curve's zero leaves out: the distance to it. Elsewhere 1.
  static OPCHECK_INLINE Real root_factor(Real size) {
    using Curve = typename F::Curve;
    // This sum rounds as the one that chooses a piece does, so the two agree.
    const Real shifted = size + 1;
    if constexpr (Curve::root == 0) return shifted < Curve::root_to + 1 ? size : L::splat(1);
    const auto around = (shifted >= Curve::root_from + 1) & (shifted < Curve::root_to + 1);
    return around ? (size - Curve::root) - Curve::root_rest : L::splat(1);
  }

  // entries[k] + entries[k + 1] * t
  template <class Rows>
  static OPCHECK_INLINE Real linear(const Rows& rows, int k, Real t) {
    const auto [constant, slope] = L::pair(rows, k);
    return mul_add(slope, t, constant);
  }

  // The polynomial in 1/x follows the last piece.
  static OPCHECK_INLINE const double* far_row() { return F::Curve::pieces()[kPieceCount].entries; }
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::bessel
