// Batches of small matrices: each lane of a register works on a different matrix.
#pragma once

#include "common/buffer.h"
#include "common/parallel.h"
#include "ormqr/ormqr.h"
#include "ormqr/packing.h"
#include "ormqr/reflect.h"

namespace opcheck::ormqr::OPCHECK_ISA {

// The matrices of a batch from `first` on, one in each lane.
template <class T>
OPCHECK_INLINE LaneMatrices<T> group_at(const MatrixBatch<T>& batch, Index first) {
  constexpr int kCount = kLanes<Real<std::remove_const_t<T>>>;
  LaneMatrices<T> lanes;
  lanes.shape = batch.first;
  if (batch.layout.rank == 1 && first + kCount <= batch.count()) {
    for (int i = 0; i < kCount; ++i) lanes.offsets[i] = (first + i) * batch.layout.strides[0];
  } else {
    for (int i = 0; i < kCount; ++i) {
      lanes.offsets[i] = batch.layout.offset(std::min(first + i, batch.count() - 1));
    }
  }
  return lanes;
}

// A matrix of Packs, stored in the same order as `like`, so that the two copy in one run.
template <class T>
struct PackedMatrix {
  template <class U>
  explicit PackedMatrix(const MatrixView<U>& like)
      : storage(like.rows * like.cols),
        view(dense_view(storage.data(), like.rows, like.cols, like.row_stride != 1)) {}

  void clear() { std::fill_n(storage.data(), view.rows * view.cols, Pack<T>{}); }

  Buffer<Pack<T>> storage;
  MatrixView<Pack<T>> view;
};

template <class T>
class PackedReflectors {
 public:
  explicit PackedReflectors(const Product<T>& product)
      : product_(product), vectors_(product.vectors.first), tau_(product.tau.first) {}

  OPCHECK_INLINE Reflectors<Pack<T>> load(Index first) {
    gather(group_at(product_.vectors, first), vectors_.view);
    gather(group_at(product_.tau, first), tau_.view);
    return {vectors_.view.as_const(), tau_.view.as_const(), product_.adjoint};
  }

 private:
  const Product<T>& product_;
  PackedMatrix<T> vectors_, tau_;
};

template <class T>
void forward_in_lanes(const Product<T>& product, const MatrixBatch<T>& out) {
  constexpr Index kGroup = kLanes<Real<T>>;
  const Index grain = grain_for(product, kGroup * product.columns());
  parallel_for(ceil_div(product.count(), kGroup), grain, [&](Index begin, Index end) {
    PackedReflectors<T> reflectors(product);
    const PackedMatrix<T> c(out.first);
    for (Index first = begin * kGroup; first < end * kGroup; first += kGroup) {
      gather(group_at(product.other, first), c.view);
      conjugate_if(product.conjugated, c.view);
      reflect(reflectors.load(first), c.view);
      conjugate_if(product.conjugated, c.view);
      scatter(group_at(out, first), c.view);
    }
  });
}

template <class T>
void backward_in_lanes(const Product<T>& product, const Gradients<T>& gradients) {
  constexpr Index kGroup = kLanes<Real<T>>, kCostInForwards = 4;
  const Index grain = grain_for(product, kCostInForwards * kGroup * product.columns());
  parallel_for(ceil_div(product.count(), kGroup), grain, [&](Index begin, Index end) {
    PackedReflectors<T> packed(product);
    PackedMatrix<T> c(gradients.other.first), grad_vectors(gradients.vectors.first),
        grad_tau(gradients.tau.first),
        record(gradients.other.first.block(0, 0, product.reflectors(), product.columns()));
    for (Index first = begin * kGroup; first < end * kGroup; first += kGroup) {
      const auto sweep = [&](const MatrixBatch<const T>& start, const auto& with, bool accumulate) {
        gather(group_at(start, first), c.view);
        conjugate_if(product.conjugated, c.view);
        gradient_sweep(with, c.view, record.view, accumulate, grad_vectors.view, grad_tau.view);
      };
      const Reflectors<Pack<T>> reflectors = packed.load(first);
      grad_vectors.clear();
      grad_tau.clear();
      sweep(gradients.cotangent, reflectors.adjointed(), false);
      sweep(product.other, reflectors, true);
      sweep(gradients.cotangent, reflectors.adjointed(), true);
      conjugate_if(product.conjugated, c.view);
      scatter(group_at(gradients.other, first), c.view);
      scatter(group_at(gradients.vectors, first), grad_vectors.view);
      scatter(group_at(gradients.tau, first), grad_tau.view);
    }
  });
}

}  // namespace opcheck::ormqr::OPCHECK_ISA
