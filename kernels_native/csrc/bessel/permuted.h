// The values of the Bessel functions below kPermutedLimit, for AVX-512, in float32 and float64.
//
// Method. One instruction there picks each lane's entry from two registers, which is several times
// quicker than fetching a row of a table for each lane. So there are only as many pieces as two
// registers have lanes, and the degree is higher.
//   float32   32 polynomials of degree 7, four to each binade of |x| + 3/8
//   float64   16 polynomials of degree 17, two to each binade
//   exp(|x|)  2^(j / 32) or 2^(j / 16) from such a table, times a polynomial of degree 3 or 7
// The arithmetic is in the type itself. A polynomial's first two terms, and each product, carry
// their rounding error along, so only the last operation rounds at full weight.
// docs/kernels-bessel.md gives the measured error.
#pragma once

#include <immintrin.h>

#include <iterator>
#include <limits>

#include "bessel/functions.h"

namespace opcheck::bessel {
inline namespace OPCHECK_TARGET {

template <class F, class T>
class Permuted {
  using V = Vec<T>;
  using Bits = Mask<V>;
  using Tables = PermutedTables<T>;
  static constexpr bool kSingle = std::is_same_v<T, float>, kOdd = F::symmetry == Symmetry::kOdd;
  static constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;

 public:
  // So many registers go through each step together, to share its table and to hide its latency.
  static constexpr int kWays = 4;

  // Overwrites each x with F(x). A lane from the limit on gets a meaningless value.
  static OPCHECK_INLINE void evaluate(V (&x)[kWays]) {
    const Column<T>* const columns = kOdd ? Tables::i1e() : Tables::i0e();
    V t[kWays], sum[kWays];
    Bits piece[kWays];
    OPCHECK_UNROLL
    for (int i = 0; i < kWays; ++i) {
      piece[i] = (Bits)shifted(absolute(x[i])) >> (kMantissaBits - Tables::piece_bits);
      t[i] = absolute(x[i]) - pick(columns[kCentre], piece[i]);
      sum[i] = pick(columns[kRests + Tables::degree], piece[i]);
    }
#pragma GCC unroll 32
    for (int power = Tables::degree - 1; power >= 0; --power) {
      V low = load<V>(columns[kRests + power].entries);
      V high = load<V>(columns[kRests + power].entries + kLanes<T>);
      asm("" : "+v"(low), "+v"(high));  // Or each of the ways would load them again.
      OPCHECK_UNROLL
      for (int i = 0; i < kWays; ++i) sum[i] = mul_add(sum[i], t[i], pick(low, high, piece[i]));
    }
    OPCHECK_UNROLL
    for (int i = 0; i < kWays; ++i) {
      const Split line =
          add_product(pick(columns[kConstant], piece[i]), pick(columns[kSlope], piece[i]), t[i]);
      const V result = complete({line.head, line.rest + sum[i]}, absolute(x[i]));
      x[i] = kOdd ? copy_sign(result, x[i]) : result;
    }
  }

 private:
  // The columns of a table. From kRests on come the coefficients, less the two heads before them.
  enum { kCentre, kConstant, kSlope, kRests };

  struct Split {
    V head, rest;
  };

  // c + a b with its rounding error, given that the product is less than half of c.
  static OPCHECK_INLINE Split add_product(V c, V a, V b) {
    const V head = mul_add(a, b, c);
    return {head, mul_add(a, b, c - head)};
  }

  static OPCHECK_INLINE V complete(Split curve, V size) {
    if constexpr (kOdd) {
      const V factor = size < T{kPermutedRootTo} ? size : splat<V>(1);
      if constexpr (!F::grows) return mul_add(curve.head, factor, curve.rest * factor);
      const V head = curve.head * factor;
      curve = {head, mul_add(curve.rest, factor, mul_add(curve.head, factor, -head))};
    }
    if constexpr (!F::grows) return curve.head + curve.rest;

    // Adding this rounds to a whole number of the table's steps, which then stands in the low bits.
    const V rounder = splat<V>(T(std::uint64_t{3} << (kMantissaBits - 1)) / (2 * kLanes<T>));
    const V rounded = mul_add(size, splat<V>(kLog2E), rounder), n = rounded - rounder;
    // The second column holds the logarithm of what the first one's rounding lost.
    const V r = mul_add(n, splat<V>(-Tables::log2), size) +
                mul_add(n, splat<V>(-Tables::log2_rest), pick(Tables::powers()[1], (Bits)rounded));
    V series = splat<V>(Tables::exp_terms[0]);
    constexpr int terms = std::size(Tables::exp_terms);
    OPCHECK_UNROLL
    for (int k = 1; k < terms; ++k) {
      series = mul_add(series, r, splat<V>(Tables::exp_terms[k]));
    }
    const V power = pick(Tables::powers()[0], (Bits)rounded);
    const Split growth = add_product(power, power, mul_add(series, r * r, r));
    const V small = mul_add(curve.rest, growth.head, curve.head * growth.rest);
    return scaled(mul_add(curve.head, growth.head, small), n);
  }

  // Only the low bits of the index count.
  static OPCHECK_INLINE V pick(const Column<T>& column, Bits index) {
    return pick(load<V>(column.entries), load<V>(column.entries + kLanes<T>), index);
  }
  static OPCHECK_INLINE V pick(V low, V high, Bits index) {
    if constexpr (kSingle) {
      return _mm512_permutex2var_ps(low, (__m512i)index, high);
    } else {
      return _mm512_permutex2var_pd(low, (__m512i)index, high);
    }
  }

  // Rounding down keeps each size within its piece, where its distance from the centre is exact.
  static OPCHECK_INLINE V shifted(V size) {
    constexpr int down = _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC;
    if constexpr (kSingle) {
      return _mm512_maskz_add_round_ps(-1, size, splat<V>(kPermutedShift), down);
    } else {
      return _mm512_maskz_add_round_pd(-1, size, splat<V>(kPermutedShift), down);
    }
  }

  // x * 2^floor(n)
  static OPCHECK_INLINE V scaled(V x, V n) {
    if constexpr (kSingle) {
      return _mm512_maskz_scalef_ps(-1, x, n);
    } else {
      return _mm512_maskz_scalef_pd(-1, x, n);
    }
  }
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::bessel
