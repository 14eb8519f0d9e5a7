// Moves a group of matrices into the lanes of registers, runs the arithmetic, and moves the results
// out. Where E is a plain number, a group is one matrix.
#pragma once

#include <algorithm>

#include "common/buffer.h"
#include "eigh/eigh.h"
#include "eigh/gradient.h"
#include "eigh/solve.h"
#include "ormqr/packing.h"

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

template <class E, class T, class Order>
void read_group(const Problem<T>& problem, Index first, int count, const Solver<E, Order>& solver) {
  const Group<E, T> x(problem.x, first, count);
  const int n = solver.n;
  const bool lower = problem.lower;
  E* const a = solver.a;
  for (int j = 0; j < n; ++j) {
    a[j * n + j] = from_real<E>(real_part(x(j, j)));
    for (int i = j + 1; i < n; ++i) a[j * n + i] = lower ? x(i, j) : conjugate(x(j, i));
  }
}

// The vectors of a lone matrix fill the lanes instead, with the same roundings.
template <class T>
void write_lone(const Problem<T>& problem, Index position, const Solver<T>& solver,
                Pack<T>* panel) {
  constexpr int lanes = kLanes<Real<T>>;
  const int n = solver.n;
  for (int j = 0; j < n; ++j) {
    const Index place = position * n + static_cast<int>(solver.ranks[j]);
    problem.values[place] = solver.values[j];
    if (!problem.vectors) continue;
    if (j % (kPanel * lanes) == 0) solver.find_vectors(j, panel);
    const Pack<T>* source = panel + j / lanes % kPanel;
    for (int i = 0; i < n; ++i)
      problem.vectors[place * n + i] = get_lane(source[i * kPanel], j % lanes);
  }
}

template <class T, class Order>
void write_lanes(const Problem<T>& problem, Index first, int count,
                 const Solver<Pack<T>, Order>& solver, Pack<T>* panel) {
  using V = Vec<Real<T>>;
  using Places = Vec<std::int32_t, kWidth<V>>;
  const int n = solver.n;
  // Spare lanes repeat the last matrix, and so store the same values again.
  Places starts;
  for (int lane = 0; lane < kWidth<V>; ++lane) starts[lane] = lane;
  starts = minimum(starts, splat<Places>(count - 1)) * n;
  Real<T>* const values = problem.values + first * n;
  T* const vectors = problem.vectors ? problem.vectors + first * n * n : nullptr;
  for (int j = 0; j < n; ++j) {
    if (vectors && j % kPanel == 0) solver.find_vectors(j, panel);
    const Places places = starts + __builtin_convertvector(solver.ranks[j], Places);
    Index offsets[kWidth<V>];
    OPCHECK_UNROLL
    for (int lane = 0; lane < kWidth<V>; ++lane) {
      values[places[lane]] = solver.values[j][lane];
      offsets[lane] = places[lane] * n;
    }
    if (vectors) ormqr::scatter_run(vectors, offsets, 1, n, panel + j % kPanel, kPanel);
  }
}

// kGroups groups advance together. All but the last of the batch must be full.
template <class E, int kGroups, class T, class Order>
void solve_groups(const Problem<T>& problem, Order n, Index begin, Index end) {
  using V = Real<E>;
  constexpr int width = kWidth<V>;
  const int element_count = Solver<E>::elements_needed(n), real_count = Solver<E>::reals_needed(n);
  const Buffer<E> elements(kGroups * element_count);
  const Buffer<V> reals(kGroups * real_count);
  const Buffer<Pack<T>> panel(n * kPanel);
  Rotations<V> rotations[kGroups];
  Solver<E, Order> solvers[kGroups];
  Tridiagonal<V> tridiagonals[kGroups];
  for (int k = 0; k < kGroups; ++k) {
    solvers[k].place(n, &elements[k * element_count], &reals[k * real_count],
                     problem.vectors ? &rotations[k] : nullptr);
    tridiagonals[k] = solvers[k].tridiagonal;
  }

  for (Index next = begin; next < end; next += kGroups * width) {
    const auto count_from = [&](Index first) {
      return static_cast<int>(std::min<Index>(width, end - first));
    };
    for (int k = 0; k < kGroups; ++k) {
      const Index first = next + k * width;
      read_group(problem, first, count_from(first), solvers[k]);
    }
    Solver<E, Order>::reduce(solvers);
    diagonalise<kGroups>(n, tridiagonals);
    for (int k = 0; k < kGroups; ++k) {
      const Index first = next + k * width;
      const auto faults = solvers[k].finish();
      for (int lane = 0; any_lane(faults.non_finite | faults.unconverged); ++lane) {
        if (get_lane(faults.non_finite, lane)) throw Failure{Failure::kNonFinite, first + lane};
        if (get_lane(faults.unconverged, lane)) throw Failure{Failure::kUnconverged, first + lane};
      }
      if constexpr (kIsVec<V>) {
        write_lanes(problem, first, count_from(first), solvers[k], panel.data());
      } else {
        write_lone(problem, first, solvers[k], panel.data());
      }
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
