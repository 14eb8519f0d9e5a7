// Large real matrices: the method of blocked.cpp, with blocks so small that their projections on a
// strip of columns stay in registers, from the first product through the triangular solve to the
// second. BLAS would pack both factors anew for each of those steps.
#pragma once

#include "common/buffer.h"
#include "common/parallel.h"
#include "common/prefetch.h"
#include "ormqr/ormqr.h"
#include "ormqr/packing.h"
#include "ormqr/reflect.h"

namespace opcheck::ormqr::OPCHECK_ISA {

// All the reflectors of one matrix, laid out in the order that they are read.
template <class T>
class Panels {
  using V = Vec<T>;
  // Three quarters of the registers hold the projections of kBlock reflectors on kPacks registers.
  static constexpr int kPacks = 2, kStrip = kPacks * kLanes<T>;
  static constexpr int kBlock = std::min((sizeof(V) == 64 ? 24 : 12) / kPacks, kStrip);
  static constexpr int kCouplingPacks = ceil_div(kBlock, kLanes<T>);
  static constexpr int kRowsAhead = 8;
  using Projections = V[kBlock][kPacks];

 public:
  // So many columns stay in the level 2 cache while every block passes over them.
  static constexpr Index kSlice = 512 / sizeof(T);

  explicit Panels(const Reflectors<T>& all)
      : order_(all.vectors.rows),
        count_(ceil_div(all.count(), kBlock)),
        blocks_(count_),
        entries_(entries_needed(all)) {
    T* free = entries_.data();
    for (Index b = 0; b < count_; ++b) {
      blocks_[b].top = top_of(all, b);
      blocks_[b].vectors = free;
      free = fill(all, b * kBlock, blocks_[b]);
    }
  }

  // out = op(Q) other, on the slices [begin, end) of their columns. The two may be one matrix.
  void multiply(MatrixView<const T> other, MatrixView<T> out, Index begin, Index end) const {
    // An odd number of registers to a row spreads a strip over all sets of the cache.
    const Index stride = ceil_div(std::min(kSlice, out.cols), kStrip) * kStrip + kLanes<T>;
    const Buffer<T> scratch(order_ * stride);
    for (Index left = begin * kSlice; left < std::min(out.cols, end * kSlice); left += kSlice) {
      const Index width = std::min(kSlice, out.cols - left);
      const MatrixView<T> slice{scratch.data(), order_, width, stride, 1};
      copy_matrix(other.block(0, left, order_, width), slice);
      for (Index row = 0; row < order_ && width % kStrip; ++row) {
        std::fill_n(&slice(row, width), kStrip - width % kStrip, T{});
      }
      for (Index b = 0; b < count_; ++b) {
        for (Index col = 0; col < width; col += kStrip) {
          reflect_strip(blocks_[b], &slice(blocks_[b].top, col), stride);
        }
      }
      copy_matrix(slice.as_const(), out.block(0, left, order_, width));
    }
  }

 private:
  // Reflectors are numbered in the order that they act. Spare ones are zero.
  struct Block {
    Index top;   // The first row that it touches.
    T* vectors;  // kBlock entries for each row from there on.
    T tau[kBlock];
    T coupling[kBlock][kCouplingPacks * kLanes<T>];  // V^T V
  };

  static Index top_of(const Reflectors<T>& all, Index block) {
    const Index first = block * kBlock, last = std::min(first + kBlock, all.count()) - 1;
    return std::min(all.at_step(first), all.at_step(last));
  }

  Index entries_needed(const Reflectors<T>& all) const {
    Index rows = 0;
    for (Index b = 0; b < count_; ++b) rows += order_ - top_of(all, b);
    return rows * kBlock + kStrip;
  }

  // Returns the end of the block's entries.
  T* fill(const Reflectors<T>& all, Index first_step, Block& block) const {
    const Index count = std::min<Index>(kBlock, all.count() - first_step);
    const Index rows = order_ - block.top;
    // Finding the coupling reads whole registers from each row, and so past the last.
    const Index filled = count == kBlock ? rows * kBlock : 0;
    std::fill(block.vectors + filled, block.vectors + rows * kBlock + kStrip, T{});
    MatrixView<const T> from = all.vectors.block(block.top, all.at_step(first_step), rows, count);
    if (!all.adjoint) from.col_stride = -from.col_stride;
    const MatrixView<T> to{block.vectors, rows, count, kBlock, 1};
    for (Index row = 0; row < rows; ++row) {
      if (count == kBlock) {
        OPCHECK_UNROLL
        for (int i = 0; i < kBlock; ++i) to(row, i) = from(row, i);
      } else {
        for (Index i = 0; i < count; ++i) to(row, i) = from(row, i);
      }
    }
    std::fill_n(block.tau, kBlock, T{});
    for (Index i = 0; i < count; ++i) {
      const Index j = all.at_step(first_step + i);
      block.tau[i] = all.factor(j);
      // With a tau of zero the vector is left out, lest its coupling overflow.
      const Index zeros = block.tau[i] == 0 ? rows : j - block.top;
      for (Index row = 0; row < zeros; ++row) to(row, i) = 0;
      to(j - block.top, i) = 1;
    }
    V products[kBlock][kCouplingPacks];
    project(block, block.vectors, kBlock, products);
    OPCHECK_UNROLL
    for (int i = 0; i < kBlock; ++i) {
      OPCHECK_UNROLL
      for (int p = 0; p < kCouplingPacks; ++p)
        store(block.coupling[i] + p * kLanes<T>, products[i][p]);
    }
    return block.vectors + rows * kBlock;
  }

  template <int kWide>
  OPCHECK_INLINE void project(const Block& block, const T* c, Index stride,
                              V (&sums)[kBlock][kWide]) const {
    OPCHECK_UNROLL
    for (int i = 0; i < kBlock; ++i) {
      OPCHECK_UNROLL
      for (int p = 0; p < kWide; ++p) sums[i][p] = V{};
    }
    const T* v = block.vectors;
    for (Index row = block.top; row < order_; ++row, v += kBlock, c += stride) {
      V entries[kWide];
      OPCHECK_UNROLL
      for (int p = 0; p < kWide; ++p) {
        entries[p] = load<V>(c + p * kLanes<T>);
        prefetch(c, kRowsAhead * stride + p * kLanes<T>);
      }
      OPCHECK_UNROLL
      for (int i = 0; i < kBlock; ++i) {
        OPCHECK_UNROLL
        for (int p = 0; p < kWide; ++p)
          sums[i][p] = mul_add(splat<V>(v[i]), entries[p], sums[i][p]);
      }
    }
  }

  template <int kRows>
  static OPCHECK_INLINE void subtract(const T* v, const Projections& weights, T* c, Index stride) {
    V entries[kRows][kPacks];
    OPCHECK_UNROLL
    for (int r = 0; r < kRows; ++r) {
      OPCHECK_UNROLL
      for (int p = 0; p < kPacks; ++p) {
        entries[r][p] = load<V>(c + r * stride + p * kLanes<T>);
        prefetch(c, (kRowsAhead + r) * stride + p * kLanes<T>);
      }
    }
    OPCHECK_UNROLL
    for (int i = 0; i < kBlock; ++i) {
      OPCHECK_UNROLL
      for (int r = 0; r < kRows; ++r) {
        OPCHECK_UNROLL
        for (int p = 0; p < kPacks; ++p) {
          entries[r][p] =
              subtract_product(entries[r][p], splat<V>(v[r * kBlock + i]), weights[i][p]);
        }
      }
    }
    OPCHECK_UNROLL
    for (int r = 0; r < kRows; ++r) {
      OPCHECK_UNROLL
      for (int p = 0; p < kPacks; ++p) store(c + r * stride + p * kLanes<T>, entries[r][p]);
    }
  }

  __attribute__((noinline)) void reflect_strip(const Block& block, T* c, Index stride) const {
    Projections weights;
    project(block, c, stride, weights);
    OPCHECK_UNROLL
    for (int i = 0; i < kBlock; ++i) {
      OPCHECK_UNROLL
      for (int p = 0; p < kPacks; ++p) {
        weights[i][p] = weigh(splat<V>(block.tau[i]), weights[i][p]);
        OPCHECK_UNROLL
        for (int later = i + 1; later < kBlock; ++later) {
          weights[later][p] = subtract_product(weights[later][p],
                                               splat<V>(block.coupling[i][later]), weights[i][p]);
        }
      }
    }
    // Each entry waits for one multiply-add after another, so rows go in pairs.
    constexpr int kRows = 2;
    const T* v = block.vectors;
    Index rows = order_ - block.top;
    for (; rows >= kRows; rows -= kRows, v += kRows * kBlock, c += kRows * stride) {
      subtract<kRows>(v, weights, c, stride);
    }
    for (; rows > 0; --rows, v += kBlock, c += stride) subtract<1>(v, weights, c, stride);
  }

  const Index order_, count_;
  const Buffer<Block> blocks_;
  const Buffer<T> entries_;
};

template <class T>
void multiply_in_panels(const Product<T>& product, Index matrix, MatrixView<T> out, bool threaded) {
  const Panels<T> panels({product.vectors[matrix], product.tau[matrix], product.adjoint});
  const Index slices = ceil_div(out.cols, Panels<T>::kSlice);
  const Index grain = threaded ? grain_for(product, Panels<T>::kSlice) : slices;
  parallel_for(slices, grain, [&](Index begin, Index end) {
    panels.multiply(product.other[matrix], out, begin, end);
  });
}

}  // namespace opcheck::ormqr::OPCHECK_ISA
