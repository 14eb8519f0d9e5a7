// Real matrices of middling order, one at a time, with registers running along the columns.
//
// A register's worth of such matrices would overflow the cache, and LAPACK's blocking does not pay
// yet. The method is that of solve.h, with the cubic loops of the reduction vectorised.
#pragma once

#include <algorithm>

#include "common/buffer.h"
#include "eigh/groups.h"

namespace opcheck::eigh {
inline namespace OPCHECK_TARGET {

// As reflect_block. The last register of a column runs on into the memory after it, which must be
// finite: v and w are padded with zeros, so it adds nothing to a sum and is stored back unchanged.
template <class T>
void reflect_along_columns(int size, int stride, T* block, const T* v, T tau, T* w) {
  using W = Vec<T>;
  constexpr int lanes = kLanes<T>;
  std::fill_n(w, size + lanes, T{});
  T projection = 0;
  for (int j = 0; j < size; ++j) {
    const T* column = block + j * stride;
    const W factor = splat<W>(v[j]);
    W sums{};
    for (int i = j + 1; i < size; i += lanes) {
      const W entries = load<W>(column + i);
      sums = mul_add(entries, load<W>(v + i), sums);
      store(w + i, mul_add(entries, factor, load<W>(w + i)));
    }
    T sum = mul_add(column[j], v[j], w[j]);
    for (int lane = 0; lane < lanes; ++lane) sum += sums[lane];
    w[j] = sum * tau;
    projection = mul_add(w[j], v[j], projection);
  }
  const T correction = tau * projection / -2;
  for (int i = 0; i < size; ++i) w[i] = mul_add(correction, v[i], w[i]);
  std::fill_n(w + size, lanes, T{});
  for (int j = 0; j < size; ++j) {
    T* column = block + j * stride;
    const W minus_v = splat<W>(-v[j]), minus_w = splat<W>(-w[j]);
    for (int i = j; i < size; i += lanes) {
      const W partial = mul_add(load<W>(w + i), minus_v, load<W>(column + i));
      store(column + i, mul_add(load<W>(v + i), minus_w, partial));
    }
  }
}

// As Solver::reduce. `v` and `w` each hold n + kLanes numbers.
template <class T>
void reduce_along_columns(Solver<T>& solver, T* v, T* w) {
  const int n = solver.n;
  solver.undo = normalise(n, solver.a);
  for (int k = 0; k < n; ++k) {
    T* below = solver.a + k * n + k + 1;
    const int size = n - k - 1;
    solver.tridiagonal.d[k] = below[-1];
    if (k < reflector_count<T>(n)) {
      solver.tridiagonal.e[k] = make_reflector(size, below, solver.tau[k]);
      std::fill_n(std::copy_n(below, size, v), kLanes<T>, T{});
      reflect_along_columns(size, n, below + n, v, solver.tau[k], w);
    } else if (size > 0) {
      solver.tridiagonal.e[k] = below[0];
    }
  }
}

// Each lane of the panel is one eigenvector. `out` takes them in ascending order.
template <class T>
void write_vectors(const Solver<T>& solver, Vec<T>* panel, T* out) {
  constexpr int lanes = kLanes<T>, width = kPanel * lanes;
  const int n = solver.n;
  for (int first = 0; first < n; first += width) {
    for (int c = 0; c < width; ++c) {
      const T* source = solver.tridiagonal.z + std::min(first + c, n - 1) * n;
      for (int i = 0; i < n; ++i) panel[i * kPanel + c / lanes][c % lanes] = source[i];
    }
    apply_reflectors(n, solver.a, solver.tau, panel);
    restore_lengths(n, panel);
    for (int c = 0; c < std::min(width, n - first); ++c) {
      T* vector = out + static_cast<int>(solver.ranks[first + c]) * n;
      for (int i = 0; i < n; ++i) vector[i] = panel[i * kPanel + c / lanes][c % lanes];
    }
  }
}

template <class T>
void solve_along_columns(const Problem<T>& problem, Index begin, Index end) {
  const int n = static_cast<int>(problem.x.rows()), padded = n + kLanes<T>;
  const bool with_vectors = problem.vectors != nullptr;
  const Buffer<T> elements(Solver<T>::elements_needed(n)), work(2 * padded);
  const Buffer<T> reals(Solver<T>::reals_needed(n, with_vectors));
  const Buffer<Vec<T>> panel(with_vectors ? n * kPanel : 0);
  std::fill_n(elements.data(), Solver<T>::elements_needed(n), T{});
  Solver<T> solver;
  solver.place(n, with_vectors, elements.data(), reals.data());

  Problem<T> values_only = problem;
  values_only.vectors = nullptr;
  for (Index position = begin; position < end; ++position) {
    read_group(problem, position, 1, solver);
    reduce_along_columns(solver, &work[0], &work[padded]);
    diagonalise<1>(n, &solver.tridiagonal, 1);
    write_group(values_only, position, 1, solver);
    if (with_vectors) write_vectors(solver, panel.data(), problem.vectors + position * n * n);
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
