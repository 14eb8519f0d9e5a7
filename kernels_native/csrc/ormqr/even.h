// Packs a group of evenly spaced matrices whose rows are contiguous, and whole blocks long.
//
// This is the usual batch. packing.h takes any other, but its addresses do not fit the registers.
#pragma once

#include "ormqr/packing.h"

namespace opcheck::ormqr {
inline namespace OPCHECK_TARGET {

// Moves rows into row-major Packs, or with kOutward out of them. Sizes count real numbers. Row r
// moves only its first `(r + 1) * growth` numbers, rounded up to a block.
template <bool kOutward, class R, class V>
__attribute__((noinline)) void move_even_group(R* memory, Index lane_stride, Index row_stride,
                                               Index rows, Index length, Index growth, V* packs) {
  constexpr int kBlock = kBlockLanes<V>;
  Index offsets[kWidth<V>];
  OPCHECK_UNROLL
  for (int lane = 0; lane < kWidth<V>; ++lane) offsets[lane] = lane * lane_stride;
  for (Index wanted = growth; rows > 0;
       --rows, wanted += growth, memory += row_stride, packs += length) {
    V* pack = packs;
    for (R *at = memory, *const end = at + std::min(wanted, length); at < end;
         at += kBlock, pack += kBlock) {
      asm("" : "+r"(at));  // Or each lane would get a pointer of its own.
      V block[kBlock];
      OPCHECK_UNROLL
      for (int i = 0; i < kBlock; ++i)
        block[i] = kOutward ? pack[i] : load_blocks<V>(at, offsets + i);
      transpose_blocks(block);
      OPCHECK_UNROLL
      for (int i = 0; i < kBlock; ++i) {
        if constexpr (kOutward) {
          store_blocks(at, offsets + i, block[i]);
        } else {
          pack[i] = block[i];
        }
      }
    }
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::ormqr
