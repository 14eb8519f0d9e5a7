// The reduction of tridiagonal.h for one matrix, with registers running along its columns.
#pragma once

#include <algorithm>

#include "common/buffer.h"
#include "eigh/solve.h"
#include "ormqr/arithmetic.h"

namespace opcheck::eigh {
inline namespace OPCHECK_TARGET {

// As Solver::reduce, in one pass over the trailing block for each reflector: the pass that
// subtracts v w^H + w v^H for one reflector also multiplies by the next, u.
//
// The matrix is copied so that its columns are whole registers. Vectors are indexed by its rows and
// are zero outside the trailing block, so a register may reach beyond that and change nothing.
template <class T>
class ColumnReduction {
  using R = Real<T>;
  using V = Vec<R>;
  using W = Pack<T>;
  static constexpr int kRows = kLanes<R>;
  static constexpr int kColumns = sizeof(V) == 64 && !kIsComplex<T> ? 4 : 2;

 public:
  explicit ColumnReduction(int n)
      : n_(n),
        padded_(ceil_div(n, kRows) * kRows),
        // Odd in registers, so that columns share no set of the cache.
        stride_(padded_ / kRows | 1),
        memory_(stride_ * (padded_ + 4)),
        v_(column(padded_)),
        w_(v_ + stride_),
        u_(w_ + stride_),
        y_(u_ + stride_) {}

  void reduce(Solver<T>& solver) {
    solver.undo = normalise(n_, solver.a);
    std::fill_n(memory_.data(), stride_ * (padded_ + 4), W{});
    for (int j = 0; j < n_; ++j) {
      for (int i = j; i < n_; ++i) set(column(j), i, solver.a[j * n_ + i]);
    }

    for (int k = 0; k < n_; ++k) {
      const int top = k / kRows, end = padded_ / kRows;
      W own_v = each_lane(conjugate(get(v_, k))), own_w = each_lane(conjugate(get(w_, k)));
      for (int i = top; i < end; ++i) {
        ormqr::put(u_[i], updated(column(k)[i], v_[i], w_[i], own_v, own_w));
        ormqr::put(y_[i], W{});
      }
      solver.tridiagonal.d[k] = real_part(get(u_, k));
      if (k + 1 == n_) break;
      T head = get(u_, k + 1);
      solver.tridiagonal.e[k] = real_part(head);
      if (k >= reflector_count<T>(n_)) continue;

      make_u(k + 1, head, solver.tridiagonal.e[k], solver.tau[k]);
      for (int i = k + 1; i < n_; ++i) solver.a[k * n_ + i] = get(u_, i);
      for (int j = (k + 1) / kColumns * kColumns; j < n_; j += kColumns) pass_over(j);
      advance(k + 1, solver.tau[k]);
    }
  }

 private:
  W* column(int j) const { return &memory_[j * stride_]; }

  static OPCHECK_INLINE R* part(W* vector, unsigned i) {
    return reinterpret_cast<R*>(vector + i / kRows) + i % kRows;
  }
  static OPCHECK_INLINE T get(W* vector, int i) {
    if constexpr (kIsComplex<T>) {
      return {part(vector, i)[0], part(vector, i)[kRows]};
    } else {
      return reinterpret_cast<R*>(vector)[i];
    }
  }
  static OPCHECK_INLINE void set(W* vector, int i, T value) {
    if constexpr (kIsComplex<T>) {
      part(vector, i)[0] = value.re, part(vector, i)[kRows] = value.im;
    } else {
      reinterpret_cast<R*>(vector)[i] = value;
    }
  }
  static OPCHECK_INLINE W each_lane(T value) { return ormqr::broadcast<W>(value); }

  // Zeroes the lanes before `first`, and the imaginary parts before `first_imaginary`.
  static OPCHECK_INLINE W from_lane(W entries, int first, int first_imaginary) {
    V lanes;
    for (int i = 0; i < kRows; ++i) lanes[i] = i;
    if constexpr (kIsComplex<T>) {
      return {lanes >= R(first) ? entries.re : V{}, lanes >= R(first_imaginary) ? entries.im : V{}};
    } else {
      return lanes >= R(first) ? entries : V{};
    }
  }
  static OPCHECK_INLINE W from_lane(W entries, int first) {
    return from_lane(entries, first, first);
  }

  static OPCHECK_INLINE W updated(W entry, W v, W w, W conjugate_v, W conjugate_w) {
    return ormqr::subtract_product(ormqr::subtract_product(entry, w, conjugate_v), v, conjugate_w);
  }

  // Turns the column in u, whose entry `first` is `head`, into its reflector.
  void make_u(int first, T head, R& beta, T& tau) {
    const int top = first / kRows, end = padded_ / kRows;
    ormqr::put(u_[top], from_lane(u_[top], first % kRows + 1));
    V squares{};
    for (int i = top; i < end; ++i) squares += abs_squared(u_[i]);
    T factor;
    beta = find_reflector(head, mul_add(imag_part(head), imag_part(head), sum_of_lanes(squares)),
                          tau, factor);
    for (int i = top; i < end; ++i) ormqr::put(u_[i], u_[i] * each_lane(factor));
    set(u_, first, from_real<T>(1));
  }

  // Updates kColumns columns from `first` on, and adds their part of y = B u.
  OPCHECK_INLINE void pass_over(int first) const {
    W *const a = column(first), *const y = y_, *const v = v_, *const w = w_, *const u = u_;
    const int stride = stride_, end = padded_ / kRows, top = first / kRows;
    W own_v[kColumns], own_w[kColumns], own_u[kColumns], sums[kColumns];
    OPCHECK_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      ormqr::put(own_v[c], each_lane(conjugate(get(v, first + c))));
      ormqr::put(own_w[c], each_lane(conjugate(get(w, first + c))));
      ormqr::put(own_u[c], each_lane(get(u, first + c)));
      ormqr::put(sums[c], W{});
    }
    const auto take = [&](int i, bool at_diagonal) __attribute__((always_inline)) {
      W vs = v[i], ws = w[i], us = u[i], ys = y[i];
      OPCHECK_UNROLL
      for (int c = 0; c < kColumns; ++c) {
        const int diagonal = first % kRows + c;
        W entries = updated(a[c * stride + i], vs, ws, own_v[c], own_w[c]);
        if (at_diagonal) entries = from_lane(entries, diagonal, diagonal + 1);
        ormqr::put(a[c * stride + i], entries);
        sums[c] = ormqr::add_projection(sums[c], entries, us);
        if (at_diagonal) entries = from_lane(entries, diagonal + 1);
        ys = mul_add(entries, own_u[c], ys);
      }
      ormqr::put(y[i], ys);
    };
    take(top, true);
    for (int i = top + 1; i < end; ++i) take(i, false);
    OPCHECK_UNROLL
    for (int c = 0; c < kColumns; ++c) set(y, first + c, get(y, first + c) + sum_of_lanes(sums[c]));
  }

  // Makes u the reflector to subtract, with w = tau y - (|tau|^2 u^H y / 2) u.
  void advance(int first, T tau) {
    std::swap(u_, v_);
    const int top = first / kRows, end = padded_ / kRows;
    ormqr::put(y_[top], from_lane(y_[top], first % kRows));
    W projection{};
    for (int i = top; i < end; ++i) {
      ormqr::put(y_[i], y_[i] * each_lane(tau));
      projection = ormqr::add_projection(projection, y_[i], v_[i]);
    }
    W correction = each_lane(tau * sum_of_lanes(projection) * R(-0.5));
    for (int i = top; i < end; ++i) ormqr::put(w_[i], mul_add(correction, v_[i], y_[i]));
  }

  static OPCHECK_INLINE R sum_of_lanes(V lanes) {
    return fold_lanes(lanes, [](auto a, auto b) { return a + b; });
  }
  static OPCHECK_INLINE Complex<R> sum_of_lanes(Complex<V> lanes) {
    return {sum_of_lanes(lanes.re), sum_of_lanes(lanes.im)};
  }

  const int n_, padded_, stride_;
  const Buffer<W> memory_;
  W *v_, *w_, *u_, *y_;
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
