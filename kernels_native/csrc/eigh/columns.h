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

// As Solver::reduce, in one pass over the trailing block for each reflector: the pass that
// subtracts v w^T + w v^T for one reflector also multiplies by the next, u.
//
// The matrix is copied so that its columns are whole registers. Vectors are indexed by its rows and
// are zero outside the trailing block, so a register may reach beyond that and change nothing.
template <class T>
class ColumnReduction {
  using W = Vec<T>;
  static constexpr int kRows = kLanes<T>, kColumns = sizeof(W) == 64 ? 4 : 2;

 public:
  explicit ColumnReduction(int n)
      : n_(n),
        padded_(ceil_div(n, kRows) * kRows),
        stride_(padded_ | kRows),  // Odd in registers, so that columns share no set of the cache.
        memory_(stride_ * (padded_ + 4)),
        v_(&memory_[stride_ * padded_]),
        w_(v_ + stride_),
        u_(w_ + stride_),
        y_(u_ + stride_) {}

  void reduce(Solver<T>& solver) {
    solver.undo = normalise(n_, solver.a);
    std::fill_n(memory_.data(), stride_ * (padded_ + 4), T{});
    for (int j = 0; j < n_; ++j) std::copy_n(solver.a + j * n_ + j, n_ - j, column(j) + j);

    for (int k = 0; k < n_; ++k) {
      T* const own = solver.a + k * n_;
      for (int i = k; i < n_; ++i) own[i] = updated(column(k)[i], v_[i], w_[i], v_[k], w_[k]);
      v_[k] = w_[k] = 0;
      solver.tridiagonal.d[k] = own[k];
      if (k >= reflector_count<T>(n_)) {
        if (k + 1 < n_) solver.tridiagonal.e[k] = own[k + 1];
        continue;
      }
      solver.tridiagonal.e[k] = make_reflector(n_ - k - 1, own + k + 1, solver.tau[k]);
      std::fill_n(u_, k + 1, T{});
      std::copy(own + k + 1, own + n_, u_ + k + 1);
      std::fill_n(y_, padded_, T{});
      for (int j = (k + 1) / kColumns * kColumns; j < n_; j += kColumns) pass_over(j);
      std::fill_n(y_, k + 1, T{});
      advance(k + 1, solver.tau[k]);
    }
  }

 private:
  T* column(int j) const { return &memory_[j * stride_]; }

  template <class V>
  static OPCHECK_INLINE V updated(V entry, V v, V w, V v_of_column, V w_of_column) {
    return mul_add(v, -w_of_column, mul_add(w, -v_of_column, entry));
  }

  // Updates kColumns columns from `first` on, and adds their part of y = B u.
  OPCHECK_INLINE void pass_over(int first) const {
    T *const a = column(first), *const y = y_;
    const T *const v = v_, *const w = w_, *const u = u_;
    const int stride = stride_, end = padded_, top = first / kRows * kRows;
    W own_v[kColumns], own_w[kColumns], own_u[kColumns], sums[kColumns], rows;
    for (int i = 0; i < kRows; ++i) rows[i] = i;
    for (int c = 0; c < kColumns; ++c) {
      own_v[c] = splat<W>(v[first + c]), own_w[c] = splat<W>(w[first + c]);
      own_u[c] = splat<W>(u[first + c]), sums[c] = W{};
    }
    const auto take = [&](int i, bool at_diagonal) __attribute__((always_inline)) {
      const W vs = load<W>(v + i), ws = load<W>(w + i), us = load<W>(u + i);
      W ys = load<W>(y + i);
      OPCHECK_UNROLL
      for (int c = 0; c < kColumns; ++c) {
        const T diagonal = first + c - top;
        W entries = updated(load<W>(a + c * stride + i), vs, ws, own_v[c], own_w[c]);
        if (at_diagonal) entries = rows >= diagonal ? entries : W{};
        store(a + c * stride + i, entries);
        sums[c] = mul_add(entries, us, sums[c]);
        if (at_diagonal) entries = rows > diagonal ? entries : W{};
        ys = mul_add(entries, own_u[c], ys);
      }
      store(y + i, ys);
    };
    take(top, true);
    for (int i = top + kRows; i < end; i += kRows) take(i, false);
    OPCHECK_UNROLL
    for (int c = 0; c < kColumns; ++c) y[first + c] += sum_of_lanes(sums[c]);
  }

  // Makes u the reflector to subtract, with w = tau y - (tau^2 u^T y / 2) u.
  void advance(int first, T tau) {
    std::swap(u_, v_);
    W projection{};
    const int top = first / kRows * kRows;
    for (int i = top; i < padded_; i += kRows) {
      store(y_ + i, load<W>(y_ + i) * tau);
      projection = mul_add(load<W>(y_ + i), load<W>(v_ + i), projection);
    }
    const W correction = splat<W>(tau * sum_of_lanes(projection) / -2);
    for (int i = top; i < padded_; i += kRows) {
      store(w_ + i, mul_add(correction, load<W>(v_ + i), load<W>(y_ + i)));
    }
  }

  static OPCHECK_INLINE T sum_of_lanes(W lanes) {
    return fold_lanes(lanes, [](auto a, auto b) { return a + b; });
  }

  const int n_, padded_, stride_;
  const Buffer<T> memory_;
  T *v_, *w_, *u_, *y_;
};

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
  const int n = static_cast<int>(problem.x.rows());
  const bool with_vectors = problem.vectors != nullptr;
  const Buffer<T> elements(Solver<T>::elements_needed(n));
  const Buffer<T> reals(Solver<T>::reals_needed(n, with_vectors));
  const Buffer<Vec<T>> panel(with_vectors ? n * kPanel : 0);
  ColumnReduction<T> reduction(n);
  Solver<T> solver;
  solver.place(n, with_vectors, elements.data(), reals.data());

  Problem<T> values_only = problem;
  values_only.vectors = nullptr;
  for (Index position = begin; position < end; ++position) {
    read_group(problem, position, 1, solver);
    reduction.reduce(solver);
    diagonalise<1>(n, &solver.tridiagonal, 1);
    write_group(values_only, position, 1, solver);
    if (with_vectors) write_vectors(solver, panel.data(), problem.vectors + position * n * n);
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
