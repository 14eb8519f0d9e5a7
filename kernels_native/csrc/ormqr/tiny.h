// Packs groups of tiny matrices that lie one after another in memory.
//
// A group is a table with a row for each lane, to be transposed. Riffling its numbers like a deck
// of cards, once for each halving of the lanes, does that whatever the length of a row.
#pragma once

#include "ormqr/packing.h"

namespace opcheck::ormqr {
inline namespace OPCHECK_TARGET {

// The most real numbers in such a matrix. Beyond that, a deck would not fit the registers.
inline constexpr int kMostTinyParts = OPCHECK_VECTOR_BYTES == 16 ? 9 : 16;

// The lanes that one riffle mixes. Only AVX-512 crosses a register cheaply; elsewhere each block of
// 16 bytes holds a deck of its own.
template <class V>
inline constexpr int kRiffled = sizeof(V) == 64 ? kWidth<V> : kBlockLanes<V>;

// Lanes from `a` and `b` by turns, starting at the given half of each.
template <int kHalfOfA, int kHalfOfB, class V, int... I>
OPCHECK_INLINE V zip_halves(V a, V b, std::integer_sequence<int, I...>) {
  constexpr int kSpan = kRiffled<V>, kHalf = kSpan / 2;
  return pick_lanes<(I / kSpan * kSpan + I % kSpan / 2 +
                     (I % 2 ? kWidth<V> + kHalf * kHalfOfB : kHalf * kHalfOfA))...>(a, b);
}

// Every other lane of `a` and then of `b`, starting at the given one of each.
template <int kLaneOfA, int kLaneOfB, class V, int... I>
OPCHECK_INLINE V unzip(V a, V b, std::integer_sequence<int, I...>) {
  constexpr int kSpan = kRiffled<V>;
  return pick_lanes<(I / kSpan * kSpan + 2 * I % kSpan +
                     (I % kSpan < kSpan / 2 ? kLaneOfA : kWidth<V> + kLaneOfB))...>(a, b);
}

template <bool kUndo, class R, int... K>
OPCHECK_INLINE void riffle(const R* from, R* to, std::integer_sequence<int, K...>) {
  using V = Vec<R>;
  constexpr int kCount = sizeof...(K), kSpan = kRiffled<V>;
  constexpr bool kInBlocks = kSpan < kWidth<V>;
  constexpr auto lanes = std::make_integer_sequence<int, kWidth<V>>();
  Index starts[kWidth<V>];
  OPCHECK_UNROLL
  for (int lane = 0; lane < kWidth<V>; ++lane) starts[lane] = lane * kCount;

  V deck[kCount]{kInBlocks && !kUndo ? load_blocks<V>(from + K * kSpan, starts)
                                     : load<V>(from + K * kWidth<V>)...};
  OPCHECK_UNROLL
  for (int round = 1; round < kSpan; round *= 2) {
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
  if constexpr (kInBlocks && kUndo) {
    (store_blocks(to + K * kSpan, starts, deck[K]), ...);
  } else {
    (store(to + K * kWidth<V>, deck[K]), ...);
  }
}

template <class R>
using Transposer = void (*)(const R* from, R* to, Index groups);

// What packs (or with kUndo, unpacks) matrices of so many real numbers. Null if they are not tiny.
template <class R, bool kUndo, int kParts = kMostTinyParts>
Transposer<R> tiny_transposer([[maybe_unused]] Index parts) {
  if constexpr (kParts == 0) {
    return nullptr;
  } else {
    if (parts != kParts) return tiny_transposer<R, kUndo, kParts - 1>(parts);
    return [](const R* from, R* to, Index groups) {
      constexpr Index kGroupParts = kParts * kLanes<R>;
      for (Index i = 0; i < groups * kGroupParts; i += kGroupParts) {
        riffle<kUndo>(from + i, to + i, std::make_integer_sequence<int, kParts>());
      }
    };
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::ormqr
