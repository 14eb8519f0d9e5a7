// The Bessel functions for float32, float16 and bfloat16, for host and device. On the host,
// permuted.h and steps.h take some of the values instead.
//
// Method. The arithmetic is in float64, whose range also holds any product with a cotangent.
//   |x| < 127   a cubic in |x|, 32 of them to each binade of |x| + 1/8.
//   |x| >= 127  six terms in 1/x, times x^(-1/2) or x^(-3/2).
//   exp(|x|)    a power of two times a polynomial of degree 6.
// docs/kernels-bessel.md gives the measured error.
#pragma once

#include <cstdint>
#include <cstring>

#include "bessel/functions.h"

namespace opcheck::bessel {
inline namespace OPCHECK_TARGET {

OPCHECK_INLINE std::int32_t magnitude_bits(float x) {
  std::int32_t bits;
  std::memcpy(&bits, &x, sizeof x);
  return bits & INT32_MAX;
}

// Where the cubic for x lies in its table, in bytes. Far values and NaN get the last one.
OPCHECK_INLINE std::uint32_t cubic_offset(float x) {
  constexpr int dropped = 23 - kCubicBits;
  const std::int32_t size = minimum(magnitude_bits(std::fabs(x) + kCubicShift),
                                    magnitude_bits(float{kFar} + kCubicShift));
  return ((size - magnitude_bits(kCubicShift)) >> dropped) * std::uint32_t{sizeof(Cubic)};
}

template <class F, class L>
class Narrow : CommonSteps<F, L> {
  using Steps = CommonSteps<F, L>;
  using Real = typename L::Real;

 public:
  // F(x), given each lane's `cubic_offset`. A caller that knows |x| < kFar can spare the test.
  template <bool may_be_far = true, class Offsets>
  static OPCHECK_INLINE Real value(Real x, Offsets offsets) {
    Real size = Steps::magnitude(x);
    const auto rows = L::rows(F::Curve::cubics(), offsets);
    Real result = mul_add(Steps::linear(rows, 2, size), size * size, Steps::linear(rows, 0, size));
    if constexpr (F::Curve::root != 0) result = result * Steps::root_factor(size);
    if (const auto near = size < kFar; may_be_far && !all_lanes(near)) {
      // By 250 a growing function has overflowed, even times the least subnormal.
      if constexpr (F::grows) size = Steps::at_most(size, 250);
      result = near ? result : far_curve(size);
    }
    if constexpr (F::grows) result = result * exp(size);
    return Steps::with_symmetry(result, x);
  }

 private:
  static OPCHECK_INLINE Real far_curve(Real x) {
    const Real root = 1 / square_root(x);
    const Real u = root * root, u2 = u * u;
    const double* row = Steps::far_row();
    Real sum = mul_add(Steps::linear(row, 4, u), u2, Steps::linear(row, 2, u));
    sum = mul_add(sum, u2, Steps::linear(row, 0, u)) * root;
    return F::Curve::decay == 3 ? sum * u : sum;
  }

  static OPCHECK_INLINE Real exp(Real x) {
    constexpr double terms[7]{OPCHECK_BESSEL_EXP2_TERMS};
    const Real rounded = mul_add(x, L::splat(kLog2E), L::splat(kRounder + kExponentBias));
    const Real f = mul_add(x, L::splat(kLog2E), (kRounder + kExponentBias) - rounded);
    const Real f2 = f * f;
    Real sum = mul_add(L::splat(terms[6]), f2, Steps::linear(terms, 4, f));
    sum = mul_add(sum, f2, Steps::linear(terms, 2, f));
    sum = mul_add(sum, f2, Steps::linear(terms, 0, f));
    return sum * L::real(L::bits(rounded) << kFractionBits);
  }
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::bessel
