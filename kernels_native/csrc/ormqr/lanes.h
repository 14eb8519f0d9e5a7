// Batches of small matrices: each lane of a register works on a different matrix.
#pragma once

#include "common/buffer.h"
#include "common/parallel.h"
#include "ormqr/even.h"
#include "ormqr/lookahead.h"
#include "ormqr/ormqr.h"
#include "ormqr/packing.h"
#include "ormqr/reflect.h"
#include "ormqr/tiny.h"
#include "ormqr/unrolled.h"

namespace opcheck::ormqr::OPCHECK_ISA {

// The matrices of a batch from `first` on, one in each lane.
template <class T>
OPCHECK_INLINE LaneMatrices<T> group_at(const MatrixBatch<T>& batch, Index first) {
  constexpr int kCount = kLanes<Real<std::remove_const_t<T>>>;
  LaneMatrices<T> lanes;
  lanes.shape = batch.first;
  if (batch.layout.rank == 1 && first + kCount <= batch.count()) {
    OPCHECK_UNROLL
    for (int i = 0; i < kCount; ++i) lanes.offsets[i] = (first + i) * batch.layout.strides[0];
  } else {
    Index offsets[kCount];
    for (int i = 0; i < kCount; ++i) {
      offsets[i] = batch.layout.offset(std::min(first + i, batch.count() - 1));
    }
    OPCHECK_UNROLL
    for (int i = 0; i < kCount; ++i) lanes.offsets[i] = offsets[i];
  }
  return lanes;
}

// Matrices of Packs, one after another. Each is stored in the same order as `like`, so that the two
// copy in one run.
template <class T>
struct PackedMatrix {
  template <class U>
  explicit PackedMatrix(const MatrixView<U>& like, Index groups = 1)
      : storage(groups * like.rows * like.cols),
        view(dense_view(storage.data(), like.rows, like.cols, like.row_stride != 1)) {}

  void clear() { std::fill_n(storage.data(), view.rows * view.cols, Pack<T>{}); }
  OPCHECK_INLINE MatrixView<Pack<T>> operator[](Index group) const {
    MatrixView<Pack<T>> matrix = view;
    matrix.data += group * view.rows * view.cols;
    return matrix;
  }

  Buffer<Pack<T>> storage;
  MatrixView<Pack<T>> view;
};

// Moves groups of a batch into matrices of Packs if T is const, and otherwise out of them.
template <class T>
class Mover {
  using Element = std::remove_const_t<T>;
  using R = Real<Element>;
  using Part = std::conditional_t<std::is_const_v<T>, const R, R>;
  static constexpr Index kParts = sizeof(T) / sizeof(R);
  static constexpr bool kOutward = !std::is_const_v<T>;

 public:
  Mover(const MatrixBatch<T>& batch, const PackedMatrix<Element>& packs)
      : batch_(batch), packs_(packs) {
    const MatrixView<T>& matrix = batch.first;
    const Index entries = matrix.rows * matrix.cols;
    if (batch.layout.rank == 1 && batch.layout.strides[0] == entries &&
        (matrix.rows == 1 || matrix.row_stride == packs.view.row_stride) &&
        (matrix.cols == 1 || matrix.col_stride == packs.view.col_stride)) {
      tiny_ = tiny_transposer<R, kOutward>(entries * kParts);
    }
    even_ = batch.layout.rank == 1 && matrix.col_stride == 1 && packs.view.col_stride == 1 &&
            matrix.cols * sizeof(T) % 16 == 0;
  }

  // With kBelowDiagonal, other entries may be left out.
  template <bool kBelowDiagonal = false>
  __attribute__((noinline)) void move(Index first, Index groups) const {
    Index done = 0;
    if (tiny_) {
      done = std::min(groups, (batch_.count() - first) / kLanes<R>);
      R* const packed = reinterpret_cast<R*>(packs_.view.data);
      T* const memory = batch_.first.data + first * batch_.layout.strides[0];
      if constexpr (kOutward) {
        tiny_(packed, reinterpret_cast<R*>(memory), done);
      } else {
        tiny_(reinterpret_cast<const R*>(memory), packed, done);
      }
    }
    for (; even_ && done < groups && first + (done + 1) * kLanes<R> <= batch_.count(); ++done) {
      move_evenly<kBelowDiagonal>(first + done * kLanes<R>, packs_[done].data);
    }
    for (; done < groups; ++done) {
      const LaneMatrices<T> lanes = group_at(batch_, first + done * kLanes<R>);
      if constexpr (kOutward) {
        scatter(lanes, packs_[done]);
      } else if constexpr (kBelowDiagonal) {
        gather_below_diagonal(lanes, packs_[done]);
      } else {
        gather(lanes, packs_[done]);
      }
    }
  }

 private:
  template <bool kBelowDiagonal>
  OPCHECK_INLINE void move_evenly(Index first, Pack<Element>* packs) const {
    const MatrixView<T>& matrix = batch_.first;
    const Index spacing = batch_.layout.strides[0], top = kBelowDiagonal;
    const bool one_run = !kBelowDiagonal && matrix.row_stride == matrix.cols;
    const Index length = (one_run ? matrix.rows : 1) * matrix.cols * kParts;
    move_even_group<kOutward>(
        reinterpret_cast<Part*>(matrix.data + first * spacing + top * matrix.row_stride),
        spacing * kParts, matrix.row_stride * kParts, one_run ? 1 : matrix.rows - top, length,
        kBelowDiagonal ? kParts : length, reinterpret_cast<Vec<R>*>(packs + top * matrix.cols));
  }

  const MatrixBatch<T>& batch_;
  const PackedMatrix<Element>& packs_;
  Transposer<R> tiny_ = nullptr;
  bool even_;
};

template <class T>
class PackedReflectors {
 public:
  PackedReflectors(const Product<T>& product, Index groups)
      : adjoint_(product.adjoint),
        vectors_(product.vectors.first, groups),
        tau_(product.tau.first, groups),
        vectors_in_(product.vectors, vectors_),
        tau_in_(product.tau, tau_) {}

  OPCHECK_INLINE void load(Index first, Index groups) {
    vectors_in_.template move<true>(first, groups);
    tau_in_.move(first, groups);
  }
  OPCHECK_INLINE Reflectors<Pack<T>> operator[](Index group) const {
    return {vectors_[group].as_const(), tau_[group].as_const(), adjoint_};
  }

 private:
  const bool adjoint_;
  const PackedMatrix<T> vectors_, tau_;
  const Mover<const T> vectors_in_, tau_in_;
};

template <class T>
void forward_in_lanes(const Product<T>& product, const MatrixBatch<T>& out) {
  constexpr Index kGroup = kLanes<Real<T>>;
  // Each step takes several groups of tiny matrices, since one is less work than the call.
  constexpr Index kBytesAtOnce = 2048;
  const Index entries = product.order() * std::max(product.columns(), product.reflectors());
  const Index at_once = std::max<Index>(1, kBytesAtOnce / (entries * sizeof(Pack<T>)));
  const Index grain = grain_for(product, kGroup * product.columns());
  parallel_for(ceil_div(product.count(), kGroup), grain, [&](Index begin, Index end) {
    PackedReflectors<T> reflectors(product, at_once);
    const auto unrolled = unrolled_kernel(reflectors[0]);
    const PackedMatrix<T> c(out.first, at_once);
    const Mover<const T> other_in(product.other, c);
    const Mover<T> result_out(out, c);
    const Index columns = product.columns(), passes = ceil_div(columns, kColumnsAtOnce<T>);
    const Index calls =
        unrolled ? std::max<Index>(1, columns / kColumnsUnrolled) : passes * product.reflectors();
    Lookahead lookahead(product, out, at_once * kGroup, at_once * calls);
    for (Index group = begin; group < end; group += at_once) {
      const Index first = group * kGroup, groups = std::min(at_once, end - group);
      other_in.move(first, groups);
      reflectors.load(first, groups);
      lookahead.aim_at(first + at_once * kGroup);
      if (unrolled) unrolled(reflectors[0], c.view, groups, lookahead);
      for (Index i = 0; i < groups && !unrolled; ++i) {
        conjugate_if(product.conjugated, c[i]);
        reflect(reflectors[i], c[i], lookahead);
        conjugate_if(product.conjugated, c[i]);
      }
      result_out.move(first, groups);
    }
  });
}

template <class T>
void backward_in_lanes(const Product<T>& product, const Gradients<T>& gradients) {
  constexpr Index kGroup = kLanes<Real<T>>, kCostInForwards = 4;
  const Index grain = grain_for(product, kCostInForwards * kGroup * product.columns());
  parallel_for(ceil_div(product.count(), kGroup), grain, [&](Index begin, Index end) {
    PackedReflectors<T> packed(product, 1);
    PackedMatrix<T> c(gradients.other.first), grad_vectors(gradients.vectors.first),
        grad_tau(gradients.tau.first),
        record(gradients.other.first.block(0, 0, product.reflectors(), product.columns()));
    const Mover<const T> cotangent_in(gradients.cotangent, c), other_in(product.other, c);
    const Mover<T> other_out(gradients.other, c), vectors_out(gradients.vectors, grad_vectors),
        tau_out(gradients.tau, grad_tau);
    for (Index first = begin * kGroup; first < end * kGroup; first += kGroup) {
      const auto sweep = [&](const Mover<const T>& start, const auto& with, bool accumulate) {
        start.move(first, 1);
        conjugate_if(product.conjugated, c.view);
        gradient_sweep(with, c.view, record.view, accumulate, grad_vectors.view, grad_tau.view);
      };
      packed.load(first, 1);
      const Reflectors<Pack<T>> reflectors = packed[0];
      grad_vectors.clear();
      grad_tau.clear();
      sweep(cotangent_in, reflectors.adjointed(), false);
      sweep(other_in, reflectors, true);
      sweep(cotangent_in, reflectors.adjointed(), true);
      conjugate_if(product.conjugated, c.view);
      for (const Mover<T>* out : {&other_out, &vectors_out, &tau_out}) out->move(first, 1);
    }
  });
}

}  // namespace opcheck::ormqr::OPCHECK_ISA
