// Matrices of middling order, one at a time: the reduction of columns.h, divide and conquer, and
// the product with the reflectors.
//
// A register's worth of such matrices would overflow the cache, and LAPACK's blocking does not pay
// yet.
#pragma once

#include <algorithm>

#include "common/buffer.h"
#include "eigh/columns.h"
#include "eigh/divide.h"
#include "eigh/groups.h"
#include "ormqr/packing.h"

namespace opcheck::eigh {
inline namespace OPCHECK_TARGET {

// Each lane of the panel is one eigenvector. `out` takes them in ascending order.
template <class T, class R = Real<T>>
void write_vectors(const Solver<T>& solver, const DivideAndConquer<R>& tridiagonal,
                   const int* order, Pack<T>* panel, T* out) {
  constexpr int lanes = kLanes<R>;
  const int n = solver.n;
  Index places[kMaxOwnOrder];
  for (int k = 0; k < n; ++k) places[order[k]] = Index{k} * n;
  // The last register moves back to stay full, and repeats vectors of the one before it.
  const auto start = [n](int pack) { return std::min(pack * lanes, n - lanes); };
  for (int first = 0; first * lanes < n; first += kPanel) {
    const int packs = std::min<int>(kPanel, ceil_div(n, lanes) - first);
    for (int i = 0; i < n; ++i) {
      for (int c = 0; c < kPanel; ++c) {
        reinterpret_cast<Vec<R>*>(panel)[i * kPanel + c] =
            load<Vec<R>>(tridiagonal.vectors(i) + start(first + c));
      }
    }
    solver.transform_back(panel, packs);
    for (int c = 0; c < packs; ++c) {
      ormqr::scatter_run(out, places + start(first + c), 1, n, panel + c, kPanel);
    }
  }
}

template <class T>
void solve_middling(const Problem<T>& problem, Index begin, Index end) {
  using R = Real<T>;
  const int n = static_cast<int>(problem.x.rows());
  const bool with_vectors = problem.vectors != nullptr;
  const Buffer<T> elements(Solver<T>::elements_needed(n));
  const Buffer<R> reals(Solver<T>::reals_needed(n));
  const Buffer<Pack<T>> panel(with_vectors ? n * kPanel : 0);
  ColumnReduction<T> reduction(n);
  DivideAndConquer<R> tridiagonal(n, with_vectors);
  Solver<T> solver;
  solver.place(n, elements.data(), reals.data(), nullptr);
  R* const d = solver.tridiagonal.d;

  for (Index position = begin; position < end; ++position) {
    read_group(problem, position, 1, solver);
    reduction.reduce(solver);
    if (solver.undo.non_finite) throw Failure{Failure::kNonFinite, position};
    if (!tridiagonal.solve(d, solver.tridiagonal.e)) throw Failure{Failure::kUnconverged, position};
    int order[kMaxOwnOrder];
    sort_places(n, d, order);
    for (int k = 0; k < n; ++k) {
      problem.values[position * n + k] = (d[order[k]] + solver.undo.offset) * solver.undo.scale;
    }
    if (with_vectors) {
      write_vectors(solver, tridiagonal, order, panel.data(), problem.vectors + position * n * n);
    }
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
