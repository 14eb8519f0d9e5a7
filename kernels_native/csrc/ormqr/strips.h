// Medium matrices: each lane works on a different column. A strip of columns, a few registers wide,
// stays in the cache while every reflector passes over it.
#pragma once

#include "common/buffer.h"
#include "common/parallel.h"
#include "ormqr/blocks.h"
#include "ormqr/lookahead.h"
#include "ormqr/ormqr.h"
#include "ormqr/packing.h"
#include "ormqr/reflect.h"

namespace opcheck::ormqr::OPCHECK_ISA {

// Reflectors that take more than this are copied, since walking down a column would miss the cache.
constexpr Index kBytesReadInPlace = 16 * 1024;
constexpr Index kBytesCopiedPerRow = 256;

// The columns of a matrix from `first` on, one in each lane.
template <class T>
LaneMatrices<T> columns_at(const MatrixView<T>& matrix, Index first) {
  LaneMatrices<T> lanes;
  lanes.shape = matrix.block(0, 0, matrix.rows, 1);
  for (Index i = 0; i < std::ssize(lanes.offsets); ++i) {
    lanes.offsets[i] = std::min(first + i, matrix.cols - 1) * matrix.col_stride;
  }
  return lanes;
}

// `other` may be `out` itself.
template <class T>
void multiply_strips(const Reflectors<T>& reflectors, bool conjugated,
                     const MatrixView<const T> other, const MatrixView<T> out, Pack<T>* scratch,
                     Lookahead& lookahead) {
  constexpr Index kGroup = kLanes<Real<T>>, kPacks = kColumnsAtOnce<T>;
  const Index rows = out.rows, cols = out.cols;
  // load_pack orders complex lanes in its own way, so it serves both matrices or neither.
  const bool whole_out = cols >= kGroup && out.col_stride == 1;
  const bool whole_in = cols >= kGroup && other.col_stride == 1;
  const bool load_whole = whole_in && (whole_out || !kIsComplex<T>);
  const bool store_whole = whole_out && (whole_in || !kIsComplex<T>);

  // The last Pack moves back to stay full, and repeats columns of the one before it. The two must
  // be loaded together, so it is the first strip that is narrow.
  Index packs = (ceil_div(cols, kGroup) - 1) % kPacks + 1;
  for (Index left = 0; left < cols; left += kGroup * packs, packs = kPacks) {
    const MatrixView<Pack<T>> strip{scratch, rows, packs, kPacks, 1};
    const auto start = [&](Index pack) {
      return std::max<Index>(0, std::min(left + pack * kGroup, cols - kGroup));
    };
    for (Index pack = 0; pack < packs; ++pack) {
      const Index col = start(pack);
      if (load_whole) {
        for (Index row = 0; row < rows; ++row) put(strip(row, pack), load_pack(&other(row, col)));
      } else {
        gather(columns_at(other, col), strip.block(0, pack, rows, 1));
      }
    }
    conjugate_if(conjugated, strip);
    reflect(reflectors, strip, lookahead);
    conjugate_if(conjugated, strip);
    for (Index pack = 0; pack < packs; ++pack) {
      const Index col = start(pack);
      if (store_whole) {
        for (Index row = 0; row < rows; ++row) store_pack(&out(row, col), strip(row, pack));
      } else {
        scatter(columns_at(out, col), strip.block(0, pack, rows, 1));
      }
    }
  }
}

template <class T>
void forward_in_strips(const Product<T>& product, const MatrixBatch<T>& out) {
  const Index order = product.order(), columns = product.columns(), count = product.reflectors();
  const bool copy_vectors =
      product.vectors.first.row_stride != 1 && order * count * Index{sizeof(T)} > kBytesReadInPlace;
  const Index block = copy_vectors ? std::min<Index>(count, kBytesCopiedPerRow / sizeof(T)) : count;
  // Threads share a wide matrix in slices of columns. The last slice also takes the remainder.
  constexpr Index kSlice = 4 * kColumnsAtOnce<T> * kLanes<Real<T>>;
  const Index slices = std::max<Index>(1, columns / kSlice);
  const Index grain = grain_for(product, columns / slices);

  parallel_for(product.count() * slices, grain, [&](Index begin, Index end) {
    const Buffer<Pack<T>> strip(order * kColumnsAtOnce<T>);
    const Buffer<T> copy(copy_vectors ? order * block : 0);
    const Index strips = ceil_div(columns, kColumnsAtOnce<T> * kLanes<Real<T>>);
    Lookahead lookahead(product, out, 1, count * strips);
    for (Index matrix = begin / slices; matrix * slices < end; ++matrix) {
      lookahead.aim_at(matrix + 1);
      const Reflectors<T> all{product.vectors[matrix], product.tau[matrix], product.adjoint};
      const Index left = std::max<Index>(0, begin - matrix * slices) * kSlice;
      const Index right = end >= (matrix + 1) * slices ? columns : (end - matrix * slices) * kSlice;
      const MatrixView<const T> other = product.other[matrix].block(0, left, order, right - left);
      const MatrixView<T> c = out[matrix].block(0, left, order, right - left);
      if (!copy_vectors) {
        multiply_strips(all, product.conjugated, other, c, strip.data(), lookahead);
        continue;
      }
      copy_matrix(other, c);
      for_each_block(all, block, copy.data(), [&](const Reflectors<T>& some, Index top) {
        const MatrixView<T> rows = c.block(top, 0, order - top, c.cols);
        multiply_strips(some, product.conjugated, rows.as_const(), rows, strip.data(), lookahead);
      });
    }
  });
}

}  // namespace opcheck::ormqr::OPCHECK_ISA
