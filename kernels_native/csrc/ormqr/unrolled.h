// The reflections of reflect.h for a real Q of small order, with every loop over rows unrolled.
//
// At these orders a loop has two or three rounds, and starting it costs more than its arithmetic.
// The operations and their order are the same, and so are the bits.
#pragma once

#include "ormqr/lookahead.h"
#include "ormqr/reflect.h"

namespace opcheck::ormqr {
inline namespace OPCHECK_TARGET {

inline constexpr int kMostUnrolledOrder = 5, kColumnsUnrolled = 2;

template <int kOrder, int kColumns, bool kAdjoint, class V>
OPCHECK_INLINE void reflect_unrolled_columns(const V (&v)[kOrder][kOrder], const V (&tau)[kOrder],
                                             V* c, Index row_stride, Index col_stride) {
  V x[kOrder][kColumns];
  OPCHECK_UNROLL
  for (int row = 0; row < kOrder; ++row) {
    OPCHECK_UNROLL
    for (int i = 0; i < kColumns; ++i) x[row][i] = c[row * row_stride + i * col_stride];
  }
  OPCHECK_UNROLL
  for (int step = 0; step < kOrder; ++step) {
    const int j = kAdjoint ? step : kOrder - 1 - step;
    V weight[kColumns];
    OPCHECK_UNROLL
    for (int i = 0; i < kColumns; ++i) weight[i] = x[j][i];
    OPCHECK_UNROLL
    for (int row = j + 1; row < kOrder; ++row) {
      OPCHECK_UNROLL
      for (int i = 0; i < kColumns; ++i)
        weight[i] = add_projection(weight[i], v[j][row], x[row][i]);
    }
    OPCHECK_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      weight[i] = weigh(tau[j], weight[i]);
      x[j][i] -= weight[i];
    }
    OPCHECK_UNROLL
    for (int row = j + 1; row < kOrder; ++row) {
      OPCHECK_UNROLL
      for (int i = 0; i < kColumns; ++i)
        x[row][i] = subtract_product(x[row][i], v[j][row], weight[i]);
    }
  }
  OPCHECK_UNROLL
  for (int row = 0; row < kOrder; ++row) {
    OPCHECK_UNROLL
    for (int i = 0; i < kColumns; ++i) c[row * row_stride + i * col_stride] = x[row][i];
  }
}

// Takes `groups` problems, whose matrices follow one another. Each has kOrder reflectors.
template <int kOrder, bool kAdjoint, class V>
void reflect_unrolled(const Reflectors<V>& first, const MatrixView<V>& first_c, Index groups,
                      Lookahead& lookahead) {
  constexpr int kColumns = kColumnsUnrolled;
  MatrixView<const V> vectors = first.vectors;
  const V* factors = first.tau.data;
  MatrixView<V> c = first_c;
  for (Index group = 0; group < groups; ++group) {
    V v[kOrder][kOrder], tau[kOrder];
    OPCHECK_UNROLL
    for (int j = 0; j < kOrder; ++j) {
      tau[j] = factors[j];
      OPCHECK_UNROLL
      for (int row = j + 1; row < kOrder; ++row) v[j][row] = vectors(row, j);
    }
    Index col = 0;
    for (; col + kColumns <= c.cols; col += kColumns) {
      lookahead();
      reflect_unrolled_columns<kOrder, kColumns, kAdjoint>(v, tau, &c(0, col), c.row_stride,
                                                           c.col_stride);
    }
    for (; col < c.cols; ++col) {
      reflect_unrolled_columns<kOrder, 1, kAdjoint>(v, tau, &c(0, col), c.row_stride, 0);
    }
    vectors.data += kOrder * kOrder, factors += kOrder, c.data += kOrder * c.cols;
  }
}

template <class V>
using UnrolledKernel = void (*)(const Reflectors<V>&, const MatrixView<V>&, Index, Lookahead&);

// The kernel for these shapes, or null.
template <class V, int kOrder = kMostUnrolledOrder>
UnrolledKernel<V> unrolled_kernel([[maybe_unused]] const Reflectors<V>& shapes) {
  if constexpr (kIsComplex<V> || kOrder < 2) {
    return nullptr;
  } else if (shapes.vectors.rows == kOrder && shapes.count() == kOrder) {
    return shapes.adjoint ? reflect_unrolled<kOrder, true, V> : reflect_unrolled<kOrder, false, V>;
  } else {
    return unrolled_kernel<V, kOrder - 1>(shapes);
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::ormqr
