// Packs a group of tiny matrices that lie one after another in memory.
//
// The group is a table with a row for each lane, to be transposed. Riffling its numbers like a deck
// of cards, once for each halving of the lanes, does that whatever the length of a row.
#pragma once

#include "common/simd.h"

namespace opcheck::ormqr {
inline namespace OPCHECK_TARGET {

// The most real numbers in such a matrix. Riffles cross a register, which only AVX-512 does
// cheaply.
inline constexpr int kMostTinyParts = OPCHECK_VECTOR_BYTES == 64 ? 9 : 0;

// Lanes from `a` and `b` by turns, starting at the given half of each.
template <int kHalfOfA, int kHalfOfB, class V, int... I>
OPCHECK_INLINE V zip_halves(V a, V b, std::integer_sequence<int, I...>) {
  constexpr int kHalf = kWidth<V> / 2;
  return pick_lanes<(I / 2 + kHalf * (I % 2 ? 2 + kHalfOfB : kHalfOfA))...>(a, b);
}

// Every other lane of `a` and then of `b`, starting at the given one of each.
template <int kLaneOfA, int kLaneOfB, class V, int... I>
OPCHECK_INLINE V unzip(V a, V b, std::integer_sequence<int, I...>) {
  return pick_lanes<(2 * I + (2 * I < kWidth<V> ? kLaneOfA : kLaneOfB))...>(a, b);
}

template <bool kUndo, class R, int... K>
OPCHECK_INLINE void riffle(const R* from, R* to, std::integer_sequence<int, K...>) {
  using V = Vec<R>;
  constexpr int kCount = sizeof...(K);
  constexpr auto lanes = std::make_integer_sequence<int, kWidth<V>>();
  V deck[kCount]{load<V>(from + K * kWidth<V>)...};
  OPCHECK_UNROLL
  for (int round = 1; round < kWidth<V>; round *= 2) {
    // Register K takes half-registers K and kCount + K; undone, they take its even and odd lanes.
    if constexpr (kUndo) {
      const V next[]{unzip<2 * K / kCount, (2 * K + 1) / kCount>(
          deck[2 * K % kCount], deck[(2 * K + 1) % kCount], lanes)...};
      ((deck[K] = next[K]), ...);
    } else {
      const V next[]{
          zip_halves<K % 2, (kCount + K) % 2>(deck[K / 2], deck[(kCount + K) / 2], lanes)...};
      ((deck[K] = next[K]), ...);
    }
  }
  (store(to + K * kWidth<V>, deck[K]), ...);
}

template <class R>
using Transposer = void (*)(const R* from, R* to);

// What packs (or with kUndo, unpacks) matrices of so many real numbers. Null if they are not tiny.
template <class R, bool kUndo, int kParts = kMostTinyParts>
Transposer<R> tiny_transposer([[maybe_unused]] Index parts) {
  if constexpr (kParts == 0) {
    return nullptr;
  } else {
    if (parts != kParts) return tiny_transposer<R, kUndo, kParts - 1>(parts);
    return [](const R* from, R* to) {
      riffle<kUndo>(from, to, std::make_integer_sequence<int, kParts>());
    };
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::ormqr
