// The operations of one_lane.h on a vector register.
#pragma once

#include <cstdint>

#include "common/simd.h"

namespace opcheck::bessel {
inline namespace OPCHECK_TARGET {

struct RegisterLanes {
  // Fetching each lane's row is most of the work, and eight lanes measured slower than four.
  static constexpr int kCount = kLanes<double> < 4 ? kLanes<double> : 4;
  using Real = Vec<double, kCount>;
  using Bits = Vec<std::uint64_t, kCount>;
  struct Pair {
    Real first, second;
  };
  struct Rows {
    const char* rows[kCount];
  };

  static OPCHECK_INLINE Real splat(double value) { return opcheck::splat<Real>(value); }
  static OPCHECK_INLINE Bits bits(Real x) { return (Bits)x; }
  static OPCHECK_INLINE Real real(Bits x) { return (Real)x; }

  template <class Offset>
  static OPCHECK_INLINE Rows rows(const void* table, const Offset* offsets) {
    Rows found;
    for (int i = 0; i < kCount; ++i) found.rows[i] = static_cast<const char*>(table) + offsets[i];
    return found;
  }
  static OPCHECK_INLINE Rows rows(const void* table, Bits offsets) {
    std::uint64_t lanes[kCount];
    store(lanes, offsets);
    return rows(table, lanes);
  }

  static OPCHECK_INLINE Pair pair(const double* row, int k) {
    return {splat(row[k]), splat(row[k + 1])};
  }

  // Loading neighbours together and transposing them is several times faster than two gathers.
  static OPCHECK_INLINE Pair pair(const Rows& rows, int k) {
    const Real even = pairs<kCount>(rows, 0, k), odd = pairs<kCount>(rows, 1, k);
    return transpose(even, odd, std::make_index_sequence<kCount>{});
  }

 private:
  // Entries k and k + 1 of the rows of every other lane, from `lane` on.
  template <int N>
  static OPCHECK_INLINE Vec<double, N> pairs(const Rows& rows, int lane, int k) {
    if constexpr (N == 2) {
      const auto* row = reinterpret_cast<const double*>(rows.rows[lane]);
      return load<Vec<double, 2>>(row + k);
    } else {
      const auto low = pairs<N / 2>(rows, lane, k), high = pairs<N / 2>(rows, lane + N / 2, k);
#ifdef __AVX2__
      // Unlike the generic shuffle, this takes its upper half straight from memory.
      if constexpr (N == 4) return _mm256_set_m128d(high, low);
#endif
      return join<N>(low, high, std::make_index_sequence<N>{});
    }
  }

  template <int N, class Half, std::size_t... I>
  static OPCHECK_INLINE Vec<double, N> join(Half low, Half high, std::index_sequence<I...>) {
    return Vec<double, N>{(I < N / 2 ? low : high)[I % (N / 2)]...};
  }

  template <std::size_t... I>
  static OPCHECK_INLINE Pair transpose(Real even, Real odd, std::index_sequence<I...>) {
    return {Real{(I % 2 ? odd : even)[I - I % 2]...}, Real{(I % 2 ? odd : even)[I - I % 2 + 1]...}};
  }
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::bessel
