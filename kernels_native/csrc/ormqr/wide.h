// The reflections of reflect.h for a real Q, on more columns at once. The bits are the same.
//
// With two passes for each reflector, a column needs one register and not two. So twice as many
// columns can fill the wait between one short reflector and the next.
#pragma once

#include "ormqr/lookahead.h"
#include "ormqr/reflect.h"

namespace opcheck::ormqr {
inline namespace OPCHECK_TARGET {

inline constexpr int kWideColumns = 8;

// Takes kWideColumns columns of a row-major matrix. The factors must be contiguous.
template <class V>
__attribute__((noinline)) void reflect_wide(const Reflectors<V>& reflectors, V* c, Index stride,
                                            Lookahead& lookahead) {
  const Index count = reflectors.count(), v_stride = reflectors.vectors.row_stride;
  const Index direction = reflectors.adjoint ? 1 : -1, first = reflectors.at_step(0);
  const Index diagonal_step = direction * (v_stride + reflectors.vectors.col_stride);
  const V *diagonal = &reflectors.vectors(first, first), *tau = reflectors.tau.data + first;
  V *head = c + first * stride, *const end = c + reflectors.vectors.rows * stride;
  for (Index step = 0; step < count; ++step) {
    lookahead();
    V weight[kWideColumns];
    OPCHECK_UNROLL
    for (int i = 0; i < kWideColumns; ++i) weight[i] = head[i];
    const V* entry = diagonal;
    for (V* row = head + stride; row != end; row += stride) {
      V v = *(entry += v_stride);
      OPCHECK_UNROLL
      for (int i = 0; i < kWideColumns; ++i) weight[i] = add_projection(weight[i], v, row[i]);
    }
    V factor = *tau;
    OPCHECK_UNROLL
    for (int i = 0; i < kWideColumns; ++i) weight[i] = weigh(factor, weight[i]);
    entry = diagonal;
    V v = splat<V>(1);
    for (V* row = head;; v = *(entry += v_stride)) {
      OPCHECK_UNROLL
      for (int i = 0; i < kWideColumns; ++i) row[i] = subtract_product(row[i], v, weight[i]);
      if ((row += stride) == end) break;
    }
    head += direction * stride, diagonal += diagonal_step, tau += direction;
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::ormqr
