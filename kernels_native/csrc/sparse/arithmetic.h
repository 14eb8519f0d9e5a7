// The arithmetic of the sparse operators, for host and device.
//
// A fold starts from `identity()` and takes in one stored value at a time. Sums of floats use
// `Compensated`, whose error is at most eps/2 |sum| + (n eps/2)^2 sum|terms| (Ogita, Rump and
// Oishi, "Accurate sum and dot product", 2005).
#pragma once

#include <cstring>
#include <limits>
#include <type_traits>

#include "common/simd.h"

namespace opcheck::sparse {
inline namespace OPCHECK_TARGET {

template <class T>
OPCHECK_INLINE bool is_nan(T x) {
  return x != x;
}

// Addition as the dtype does it: floats round at each step, and integers wrap.
template <class T>
struct Add {
  OPCHECK_INLINE T identity() const { return 0; }
  OPCHECK_INLINE T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      using Bits = std::make_unsigned_t<T>;
      return static_cast<T>(static_cast<Bits>(a) + static_cast<Bits>(b));
    } else {
      return a + b;
    }
  }
};

// Addition in a 16-bit format whose values are held in floats. Rounding first to float does no
// harm, since float has more than twice the digits; and a subnormal sum is exact.
struct AddNarrow {
  int digits;
  float largest;

  OPCHECK_INLINE float identity() const { return 0; }
  OPCHECK_INLINE float operator()(float a, float b) const {
    float sum = a + b;
    if (is_nan(sum)) return sum;
    const int dropped = std::numeric_limits<float>::digits - digits;
    std::uint32_t bits;
    std::memcpy(&bits, &sum, sizeof bits);
    // To nearest, ties to even: add just under a half, and the last bit that stays.
    bits += (1u << (dropped - 1)) - 1 + (bits >> dropped & 1);
    bits = bits >> dropped << dropped;
    std::memcpy(&sum, &bits, sizeof bits);
    return absolute(sum) > largest ? copy_sign(HUGE_VALF, sum) : sum;
  }
};

// The maximum or the minimum. Both pass NaN on.
template <class T, bool kLargest>
struct Extreme {
  using Limits = std::numeric_limits<T>;
  static constexpr T kTop = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T kBottom = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();

  OPCHECK_INLINE T identity() const { return kLargest ? kBottom : kTop; }
  OPCHECK_INLINE T operator()(T best, T x) const {
    if (is_nan(x)) return x;
    return kLargest ? maximum(x, best) : minimum(x, best);
  }
};

// A fold's result for one output, given the fold of the `stored` values that the array holds among
// the output's `terms`. Every other term is zero.
template <class Fold, class T>
OPCHECK_INLINE T with_absent_zeros(Fold fold, T folded, Index stored, Index terms) {
  return stored < terms ? fold(folded, T{0}) : folded;
}

// A running sum, and the rounding errors that it has shed. V is double or a vector of them.
template <class V>
struct Compensated {
  V sum, shed;

  OPCHECK_INLINE void add(V x) {
    const V total = sum + x;
    const V from_x = total - sum;
    shed += (sum - (total - from_x)) + (x - from_x);
    sum = total;
  }
  OPCHECK_INLINE void add(Compensated other) {
    add(other.sum);
    shed += other.shed;
  }
  // An infinite sum sheds NaN, which must not replace it.
  OPCHECK_INLINE V total() const { return shed == shed ? sum + shed : sum; }
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::sparse
