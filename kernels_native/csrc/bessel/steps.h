// The values of I0 and I1 in float32, for processors without AVX-512.
//
// Method. They overflow before |x| = 92, so cubics on equal steps of 1/20 can hold I0(x) or
// I1(x) / x whole, with no exponential left to compute. The arithmetic is in float64. Each cubic
// interpolates wide.h's values at Chebyshev nodes, within step^4 / 3072 = 2e-9, or 0.04 ULP.
// docs/kernels-bessel.md gives the measured error.
#pragma once

#include <cmath>
#include <numbers>

#include "bessel/narrow.h"

namespace opcheck::bessel {
inline namespace OPCHECK_TARGET {

template <class F, class L>
class EqualSteps : CommonSteps<F, L> {
  using Steps = CommonSteps<F, L>;
  using Real = typename L::Real;
  static constexpr bool kOdd = F::symmetry == Symmetry::kOdd;
  static constexpr int kPerUnit = 20, kOverflowed = 92, kCount = kPerUnit * kOverflowed + 1;

 public:
  // exact(x, values, count) gives F in float64.
  template <class Exact>
  void fill(Exact exact) {
    double places[4];
    for (int k = 0; k < 4; ++k) places[k] = (1 - std::cos((2 * k + 1) * std::numbers::pi / 8)) / 2;
    const auto node = [&](int step, int k) { return (step + places[k]) / kPerUnit; };
    for (int i = 0; i < 4 * kCount; ++i) entries_[i] = node(i / 4, i % 4);
    exact(entries_, entries_, 4 * kCount);
    for (int step = 0; step < kCount; ++step) {
      double* const c = entries_ + 4 * step;
      for (int k = 0; kOdd && k < 4; ++k) c[k] /= node(step, k);
      // Newton's divided differences, and then his form multiplied out.
      for (int order = 1; order < 4; ++order) {
        for (int k = 3; k >= order; --k) {
          c[k] = (c[k] - c[k - 1]) / (node(step, k) - node(step, k - order));
        }
      }
      for (int order = 2; order >= 0; --order) {
        for (int k = order; k < 3; ++k) c[k] -= node(step, order) * c[k + 1];
      }
    }
  }

  // Stores |x|, or where the function has overflowed if that is less, and where its cubic lies, in
  // bytes. NaN passes through, with the last cubic.
  static OPCHECK_INLINE void locate(Vec<float> x, float* sizes, std::int32_t* offsets) {
    const Vec<float> limit = splat<Vec<float>>(kOverflowed), size = absolute(x);
    store(sizes, minimum(limit, size));
    const auto step = __builtin_convertvector(minimum(size, limit) * kPerUnit, Vec<std::int32_t>);
    store(offsets, step * int{sizeof(Cubic)});
  }

  // F(size)
  OPCHECK_INLINE Real value(Real size, const std::int32_t* offsets) const {
    const auto rows = L::rows(entries_, offsets);
    const Real sum =
        mul_add(Steps::linear(rows, 2, size), size * size, Steps::linear(rows, 0, size));
    return kOdd ? sum * size : sum;
  }

 private:
  alignas(64) double entries_[4 * kCount];
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::bessel
