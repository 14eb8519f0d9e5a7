// Asks for the next matrices of a batch while those before them are multiplied. Small matrices take
// about as long to fetch as to multiply, and the processor would do one after the other.
#pragma once

#include <algorithm>

#include "ormqr/ormqr.h"

namespace opcheck::ormqr {
inline namespace OPCHECK_TARGET {

class Lookahead {
 public:
  // While `count` matrices are multiplied, this will be called `calls` times.
  template <class T>
  Lookahead(const Product<T>& product, const MatrixBatch<T>& out, Index count, Index calls)
      : streams_{stream_of(product.vectors), stream_of(product.other), stream_of(out)} {
    Index largest = 0;
    for (const Stream& stream : streams_) largest = std::max(largest, stream.matrix_bytes);
    if (largest * count < kLeastBytes || largest * count > kMostBytes) return;
    lines_ = ceil_div(largest * count, kLineBytes * calls);
    for (Stream& stream : streams_) {
      stream.step = ceil_div(stream.matrix_bytes * count, lines_ * calls);
    }
  }

  OPCHECK_INLINE void aim_at(Index matrix) {
    for (Stream& stream : streams_) stream.next = stream.start + matrix * stream.matrix_bytes;
  }

  // A prefetch cannot fault, so it may run past the end of the batch.
  OPCHECK_INLINE void operator()() {
    std::uintptr_t next[]{streams_[0].next, streams_[1].next, streams_[2].next};
    for (Index line = 0; line < lines_; ++line) {
      OPCHECK_UNROLL
      for (int i = 0; i < 3; ++i) {
        __builtin_prefetch(reinterpret_cast<const void*>(next[i]));
        next[i] += streams_[i].step;
      }
    }
    OPCHECK_UNROLL
    for (int i = 0; i < 3; ++i) streams_[i].next = next[i];
  }

 private:
  // The processor itself looks as far ahead as the least. More than the most would push the
  // matrices at hand out of the cache.
  static constexpr Index kLeastBytes = 1024, kMostBytes = 64 * 1024, kLineBytes = 64;

  struct Stream {
    std::uintptr_t start;
    Index matrix_bytes;  // Zero unless each matrix follows the last in memory.
    std::uintptr_t next = 0, step = 0;
  };

  template <class T>
  static Stream stream_of(const MatrixBatch<T>& batch) {
    const Index entries = batch.rows() * batch.cols();
    const bool dense = batch.layout.rank == 1 && batch.layout.strides[0] == entries;
    return {reinterpret_cast<std::uintptr_t>(batch.first.data), dense * entries * Index{sizeof(T)}};
  }

  Stream streams_[3];
  Index lines_ = 0;
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::ormqr
