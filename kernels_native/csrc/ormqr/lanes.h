// Batches of small matrices: each lane of a register works on a different matrix.
#pragma once

#include "common/buffer.h"
#include "common/parallel.h"
#include "ormqr/lookahead.h"
#include "ormqr/ormqr.h"
#include "ormqr/packing.h"
#include "ormqr/reflect.h"
#include "ormqr/tiny.h"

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

// Moves groups of a batch into a matrix of Packs if T is const, and otherwise out of it.
template <class T>
class Mover {
  using Element = std::remove_const_t<T>;
  using R = Real<Element>;
  static constexpr bool kOutward = !std::is_const_v<T>;

 public:
  Mover(const MatrixBatch<T>& batch, MatrixView<Pack<Element>> packs)
      : batch_(batch), packs_(packs) {
    const MatrixView<T>& matrix = batch.first;
    const Index entries = matrix.rows * matrix.cols;
    if (batch.layout.rank == 1 && batch.layout.strides[0] == entries &&
        (matrix.rows == 1 || matrix.row_stride == packs.row_stride) &&
        (matrix.cols == 1 || matrix.col_stride == packs.col_stride)) {
      tiny_ = tiny_transposer<R, kOutward>(entries * (sizeof(T) / sizeof(R)));
    }
  }

  OPCHECK_INLINE void move(Index first) const {
    const bool whole = tiny_ && first + kLanes<R> <= batch_.count();
    R* const packed = reinterpret_cast<R*>(packs_.data);
    T* const group = batch_.first.data + (whole ? first * batch_.layout.strides[0] : 0);
    if constexpr (kOutward) {
      whole ? tiny_(packed, reinterpret_cast<R*>(group)) : scatter(group_at(batch_, first), packs_);
    } else {
      whole ? tiny_(reinterpret_cast<const R*>(group), packed)
            : gather(group_at(batch_, first), packs_);
    }
  }

 private:
  const MatrixBatch<T>& batch_;
  const MatrixView<Pack<Element>> packs_;
  Transposer<R> tiny_ = nullptr;
};

template <class T>
class PackedReflectors {
 public:
  explicit PackedReflectors(const Product<T>& product)
      : adjoint_(product.adjoint),
        vectors_(product.vectors.first),
        tau_(product.tau.first),
        vectors_in_(product.vectors, vectors_.view),
        tau_in_(product.tau, tau_.view) {}

  OPCHECK_INLINE Reflectors<Pack<T>> load(Index first) {
    vectors_in_.move(first);
    tau_in_.move(first);
    return {vectors_.view.as_const(), tau_.view.as_const(), adjoint_};
  }

 private:
  const bool adjoint_;
  const PackedMatrix<T> vectors_, tau_;
  const Mover<const T> vectors_in_, tau_in_;
};

template <class T>
void forward_in_lanes(const Product<T>& product, const MatrixBatch<T>& out) {
  constexpr Index kGroup = kLanes<Real<T>>;
  const Index grain = grain_for(product, kGroup * product.columns());
  parallel_for(ceil_div(product.count(), kGroup), grain, [&](Index begin, Index end) {
    PackedReflectors<T> reflectors(product);
    const PackedMatrix<T> c(out.first);
    const Mover<const T> other_in(product.other, c.view);
    const Mover<T> result_out(out, c.view);
    const Index passes = ceil_div(product.columns(), kColumnsAtOnce<T>);
    Lookahead lookahead(product, out, kGroup, passes * product.reflectors());
    for (Index first = begin * kGroup; first < end * kGroup; first += kGroup) {
      other_in.move(first);
      conjugate_if(product.conjugated, c.view);
      lookahead.aim_at(first + kGroup);
      reflect(reflectors.load(first), c.view, lookahead);
      conjugate_if(product.conjugated, c.view);
      result_out.move(first);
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
