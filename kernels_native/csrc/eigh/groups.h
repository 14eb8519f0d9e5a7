// Moves a group of matrices into the lanes of registers, runs the arithmetic, and moves the results
// out. Where E is a plain number, a group is one matrix.
#pragma once

#include <algorithm>

#include "common/buffer.h"
#include "eigh/eigh.h"
#include "eigh/gradient.h"
#include "eigh/solve.h"

namespace opcheck::eigh {
inline namespace OPCHECK_TARGET {

template <class V>
OPCHECK_INLINE Lane<V> get_lane(const V& from, [[maybe_unused]] int lane) {
  if constexpr (kIsVec<V>) {
    return from[lane];
  } else {
    return from;
  }
}
template <class V>
OPCHECK_INLINE Complex<Lane<V>> get_lane(const Complex<V>& from, int lane) {
  return {get_lane(from.re, lane), get_lane(from.im, lane)};
}

// The matrices [first, first + count) of a batch. Lanes beyond them repeat the last.
template <class E, class T>
class Group {
 public:
  OPCHECK_INLINE Group(const MatrixBatch<const T>& batch, Index first, int count)
      : row_stride_(batch.first.row_stride), col_stride_(batch.first.col_stride) {
    for (int lane = 0; lane < kCount; ++lane) {
      data_[lane] = batch[first + std::min(lane, count - 1)].data;
    }
  }

  OPCHECK_INLINE E operator()(Index row, Index col) const {
    return gather(row * row_stride_ + col * col_stride_, std::make_index_sequence<kCount>());
  }

 private:
  using V = Real<E>;
  static constexpr int kCount = kWidth<V>;

  template <std::size_t... kLane>
  OPCHECK_INLINE E gather(Index offset, std::index_sequence<kLane...>) const {
    if constexpr (kIsComplex<E>) {
      return {V{data_[kLane][offset].re...}, V{data_[kLane][offset].im...}};
    } else {
      return V{data_[kLane][offset]...};
    }
  }

  const T* data_[kCount];
  Index row_stride_, col_stride_;
};

template <class E, class T>
void read_group(const Problem<T>& problem, Index first, int count, const Solver<E>& solver) {
  const Group<E, T> x(problem.x, first, count);
  const int n = solver.n;
  const bool lower = problem.lower;
  E* const a = solver.a;
  for (int j = 0; j < n; ++j) {
    a[j * n + j] = from_real<E>(real_part(x(j, j)));
    for (int i = j + 1; i < n; ++i) a[j * n + i] = lower ? x(i, j) : conjugate(x(j, i));
  }
}

template <class E, class T>
void write_group(const Problem<T>& problem, Index first, int count, const Solver<E>& solver) {
  const auto faults = solver.finish();
  for (int lane = 0; any_lane(faults.non_finite | faults.unconverged); ++lane) {
    if (get_lane(faults.non_finite, lane)) throw Failure{Failure::kNonFinite, first + lane};
    if (get_lane(faults.unconverged, lane)) throw Failure{Failure::kUnconverged, first + lane};
  }
  const int n = solver.n;
  for (int j = 0; j < n; ++j) {
    if (problem.vectors && j % kPanel == 0) solver.find_vectors(j);
    const E* source = solver.panel + j % kPanel;
    for (int lane = 0; lane < count; ++lane) {
      const Index place = (first + lane) * n + static_cast<int>(get_lane(solver.ranks[j], lane));
      problem.values[place] = get_lane(solver.values[j], lane);
      if (!problem.vectors) continue;
      T* vector = problem.vectors + place * n;
      for (int i = 0; i < n; ++i) vector[i] = get_lane(source[i * kPanel], lane);
    }
  }
}

template <class E, class T>
void solve_groups(const Problem<T>& problem, Index begin, Index end) {
  using V = Real<E>;
  constexpr int kMaxGroups = kIsVec<V> ? 4 : 1, width = kWidth<V>;
  const int n = static_cast<int>(problem.x.rows());
  const bool with_vectors = problem.vectors != nullptr;

  // As many groups advance together as keep their rotations in a first-level cache.
  constexpr int kCacheBytes = 24 << 10;
  const int element_count = Solver<E>::elements_needed(n);
  const int real_count = Solver<E>::reals_needed(n, with_vectors);
  const int groups = std::clamp<int>(kCacheBytes / (real_count * sizeof(V)), 1, kMaxGroups);
  const Buffer<E> elements(groups * element_count);
  const Buffer<V> reals(groups * real_count);
  Solver<E> solvers[kMaxGroups];
  Tridiagonal<V> tridiagonals[kMaxGroups];
  for (int k = 0; k < groups; ++k) {
    solvers[k].place(n, with_vectors, &elements[k * element_count], &reals[k * real_count]);
    tridiagonals[k] = solvers[k].tridiagonal;
  }

  for (Index first = begin; first < end; first += groups * width) {
    const int count = static_cast<int>(std::min<Index>(groups * width, end - first));
    const int used = static_cast<int>(ceil_div(count, width));
    for (int k = 0; k < used; ++k) {
      read_group(problem, first + k * width, std::min(width, count - k * width), solvers[k]);
    }
    for (int k = 0; k < used; ++k) solvers[k].reduce();
    diagonalise<kMaxGroups>(n, tridiagonals, used);
    for (int k = 0; k < used; ++k) {
      write_group(problem, first + k * width, std::min(width, count - k * width), solvers[k]);
    }
  }
}

template <class E, class T, class Product>
void differentiate_groups(const GradientProblem<T>& problem, Index begin, Index end,
                          Product product) {
  using V = Real<E>;
  const Index n = problem.vectors.rows();
  const bool through_vectors = problem.through_vectors, lower = problem.lower;
  const Buffer<E> elements((through_vectors ? 4 : 3) * n * n);
  const Buffer<V> reals(2 * n);
  E *const v = elements.data(), *const g = v + n * n, *const work = g + n * n;
  V *const w = reals.data(), *const gw = w + n;

  for (Index first = begin; first < end; first += kWidth<V>) {
    const int count = static_cast<int>(std::min<Index>(kWidth<V>, end - first));
    const auto read = [&]<class To, class From>(const MatrixBatch<const From>& batch, To* to) {
      const Group<To, From> group(batch, first, count);
      for (Index j = 0; j < batch.cols(); ++j) {
        for (Index i = 0; i < n; ++i) to[j * n + i] = group(i, j);
      }
    };
    read(problem.values, w);
    read(problem.grad_values, gw);
    read(problem.vectors, v);
    if (through_vectors) read(problem.grad_vectors, g);

    const Mask<V> undefined = hermitian_gradient(n, w, v, gw, through_vectors, g, work, product);

    for (int lane = 0; lane < count; ++lane) {
      if (get_lane(undefined, lane)) throw Failure{Failure::kPhase, first + lane};
      T* out = problem.grad_x + (first + lane) * n * n;
      for (Index i = 0; i < n; ++i) {
        // The matrix is Hermitian, so column i serves as row i, and is contiguous.
        for (Index j = 0; j < n; ++j) {
          out[i * n + j] = onto_triangle(conjugate(get_lane(g[i * n + j], lane)), i, j, lower);
        }
      }
    }
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
