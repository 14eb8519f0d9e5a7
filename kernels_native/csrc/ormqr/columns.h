// Tall matrices with a few columns, as in least squares: the lanes run down a column.
#pragma once

#include "common/buffer.h"
#include "common/parallel.h"
#include "ormqr/blocks.h"
#include "ormqr/ormqr.h"
#include "ormqr/packing.h"
#include "ormqr/reflect.h"

namespace opcheck::ormqr::OPCHECK_ISA {

template <class T>
T sum_lanes(Pack<T> pack) {
  if constexpr (kIsComplex<T>) {
    return {sum_lanes<Real<T>>(pack.re), sum_lanes<Real<T>>(pack.im)};
  } else {
    T sum = 0;
    for (int lane = 0; lane < kLanes<T>; ++lane) sum += pack[lane];
    return sum;
  }
}

// Reflects the column (*head, c[0], ..., c[length - 1]) in the vector (1, v[0], ...).
template <class T>
void reflect_column(const T* v, T tau, T* head, Index length) {
  constexpr Index kGroup = kLanes<Real<T>>, kSums = kColumnsAtOnce<T>;
  T* const c = head + 1;
  const Index whole = length - length % kGroup;

  Pack<T> sums[kSums] = {};
  const auto add = [&](int sum, Index at) {
    sums[sum] = add_projection(sums[sum], load_pack(v + at), load_pack(c + at));
  };
  Index i = 0;
  for (; i + kSums * kGroup <= whole; i += kSums * kGroup) {
    OPCHECK_UNROLL
    for (int sum = 0; sum < kSums; ++sum) add(sum, i + sum * kGroup);
  }
  for (; i < whole; i += kGroup) add(0, i);
  OPCHECK_UNROLL
  for (int sum = 1; sum < kSums; ++sum) sums[0] = sums[0] + sums[sum];
  T projection = *head;
  for (; i < length; ++i) projection = add_projection(projection, v[i], c[i]);

  T weight = weigh(tau, projection + sum_lanes<T>(sums[0]));
  Pack<T> weights = broadcast<Pack<T>>(weight);
  *head = *head - weight;
  for (i = 0; i < whole; i += kGroup) {
    store_pack(c + i, subtract_product(load_pack(c + i), load_pack(v + i), weights));
  }
  for (; i < length; ++i) c[i] = subtract_product(c[i], v[i], weight);
}

template <class T>
void multiply_columns(const Reflectors<T>& reflectors, const MatrixView<T> c) {
  for (Index col = 0; col < c.cols; ++col) {
    for (Index step = 0; step < reflectors.count(); ++step) {
      const Index j = reflectors.at_step(step);
      reflect_column(&reflectors.vectors(j, j) + 1, reflectors.factor(j), &c(j, col),
                     c.rows - j - 1);
    }
  }
}

template <class T>
void forward_by_columns(const Product<T>& product, const MatrixBatch<T>& out) {
  const Index order = product.order(), columns = product.columns();
  // At most half of the reflectors, to keep the scratch smaller than the input.
  const Index block = std::clamp<Index>(product.reflectors() / 2, 1, 16);
  const bool in_place = out.first.row_stride == 1;
  parallel_for(product.count(), grain_for(product, 4 * columns), [&](Index begin, Index end) {
    const Buffer<T> vectors(product.vectors.first.row_stride == 1 ? 0 : order * block);
    const Buffer<T> work(in_place ? 0 : order * columns);
    for (Index i = begin; i < end; ++i) {
      const MatrixView<T> c = in_place ? out[i] : dense_view(work.data(), order, columns, false);
      copy_matrix(product.other[i], c);
      conjugate_if(product.conjugated, c);
      const Reflectors<T> all{product.vectors[i], product.tau[i], product.adjoint};
      for_each_block(all, block, vectors.data(), [&](const Reflectors<T>& some, Index top) {
        multiply_columns(some, c.block(top, 0, order - top, columns));
      });
      conjugate_if(product.conjugated, c);
      if (!in_place) copy_matrix(c.as_const(), out[i]);
    }
  });
}

}  // namespace opcheck::ormqr::OPCHECK_ISA
