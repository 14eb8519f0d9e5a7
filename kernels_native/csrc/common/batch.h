// Strided views of a batch of matrices, with any number of batch axes. Strides count elements, and
// may be zero or negative. The views are plain data, so a CUDA kernel can take them by value.
#pragma once

#include "common/macros.h"

namespace opcheck {

template <class T>
struct MatrixView {
  T* data;
  Index rows, cols, row_stride, col_stride;

  OPCHECK_INLINE T& operator()(Index row, Index col) const {
    return data[row * row_stride + col * col_stride];
  }
  OPCHECK_INLINE MatrixView transposed() const {
    return {data, cols, rows, col_stride, row_stride};
  }
  OPCHECK_INLINE MatrixView block(Index top, Index left, Index height, Index width) const {
    return {data + top * row_stride + left * col_stride, height, width, row_stride, col_stride};
  }
  OPCHECK_INLINE MatrixView<const T> as_const() const {
    return {data, rows, cols, row_stride, col_stride};
  }
};

template <class T>
OPCHECK_INLINE MatrixView<T> dense_view(T* data, Index rows, Index cols, bool row_major) {
  return {data, rows, cols, row_major ? cols : 1, row_major ? 1 : rows};
}

// Maps a position in the batch, counted in C order, to an offset.
struct BatchLayout {
  // Axes of size 1 are dropped, and more than 63 longer ones would overflow `count`.
  static constexpr int kMaxRank = 64;

  Index count = 1;
  int rank = 0;
  Index sizes[kMaxRank] = {};
  Index strides[kMaxRank] = {};

  // Adds an axis inside the others, merging it with the last where they are evenly spaced.
  void append(Index size, Index stride) {
    count *= size;
    if (size == 1 || count == 0) return;
    if (rank > 0 && strides[rank - 1] == size * stride) {
      sizes[rank - 1] *= size;
    } else {
      sizes[rank++] = size;
    }
    strides[rank - 1] = stride;
  }

  OPCHECK_INLINE Index offset(Index position) const {
    Index total = 0;
    for (int axis = rank - 1; axis > 0; --axis) {
      total += position % sizes[axis] * strides[axis];
      position /= sizes[axis];
    }
    return total + position * strides[0];
  }
};

// A batch of vectors is a batch of matrices with one column.
template <class T>
struct MatrixBatch {
  MatrixView<T> first;
  BatchLayout layout;

  OPCHECK_INLINE Index count() const { return layout.count; }
  OPCHECK_INLINE Index rows() const { return first.rows; }
  OPCHECK_INLINE Index cols() const { return first.cols; }
  OPCHECK_INLINE MatrixView<T> operator[](Index position) const {
    MatrixView<T> matrix = first;
    matrix.data += layout.offset(position);
    return matrix;
  }
  MatrixBatch transposed() const { return {first.transposed(), layout}; }
};

}  // namespace opcheck
