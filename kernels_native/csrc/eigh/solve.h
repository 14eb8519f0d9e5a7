// Eigenvalues and eigenvectors of a small Hermitian matrix, or of one in each lane of a register.
//
// Method: scale, reduce to tridiagonal form, run the QR algorithm, and multiply its vectors by the
// reflectors. It is backward stable; docs/kernels-eigh.md gives the limits.
#pragma once

#include <span>

#include "eigh/qr.h"
#include "eigh/tridiagonal.h"
#include "ormqr/reflect.h"

namespace opcheck::eigh {
inline namespace OPCHECK_TARGET {

// Rotations let the length of a vector drift, which is half of the error. One Newton step restores
// it.
template <class E>
OPCHECK_INLINE void restore_lengths(int n, E* panel) {
  Real<E> length[kPanel] = {};
  for (int i = 0; i < n; ++i) {
    for (int c = 0; c < kPanel; ++c) length[c] += abs_squared(panel[i * kPanel + c]);
  }
  for (int c = 0; c < kPanel; ++c) length[c] = (1 - length[c]) / 2;
  for (int i = 0; i < n; ++i) {
    E* row = panel + i * kPanel;
    // Adding zero turns -0 into +0: that sign is all that the other lanes could have changed.
    for (int c = 0; c < kPanel; ++c) row[c] = (row[c] + row[c] * length[c]) + E{};
  }
}

// Fill the lower triangle of `a`; call `reduce`, `diagonalise` on `tridiagonal`, and `finish`; read
// `values` and `ranks`; and then ask for the vectors. The caller owns the memory. Order is int,
// or a constant.
template <class E, class Order = int>
struct Solver {
  using V = Real<E>;

  struct Faults {
    Mask<V> non_finite, unconverged;
  };

  static constexpr int elements_needed(int n) { return n * (n + 2); }
  static constexpr int reals_needed(int n) { return 3 * n; }

  Order n;
  E *a, *tau, *work;
  V* values;
  V* ranks;  // Where each value stands in ascending order.
  Tridiagonal<V> tridiagonal;
  Normalisation<V> undo;

  void place(Order order, E* elements, V* reals, Rotations<V>* rotations) {
    n = order;
    a = elements;
    tau = a + n * n;
    work = tau + n;
    values = reals;
    ranks = reals + 2 * n;
    tridiagonal = {values, reals + n, ranks, rotations};
  }

  // Several solvers take each step together, and fill each other's waits for a root and a division.
  static void reduce(std::span<Solver> solvers) {
    const Order n = solvers[0].n;
    for (Solver& solver : solvers) solver.undo = normalise(n, solver.a);
    for (int k = 0; k < n; ++k) {
      const int below = k * n + k + 1;
      const bool reflects = k < reflector_count<E>(n);
      for (const Solver& s : solvers) {
        s.tridiagonal.d[k] = real_part(s.a[below - 1]);
        if (k + 1 == n) continue;
        s.tridiagonal.e[k] =
            reflects ? make_reflector(n - k - 1, s.a + below, s.tau[k]) : real_part(s.a[below]);
      }
      for (const Solver& s : solvers) {
        if (reflects) reflect_block(n - k - 1, n, s.a + below + n, s.a + below, s.tau[k], s.work);
      }
    }
  }

  // After a fault, `values` and `ranks` mean nothing in that lane.
  Faults finish() const {
    Mask<V> unconverged{};
    for (int i = 0; i + 1 < n; ++i) unconverged |= tridiagonal.e[i] != 0;

    // Counting sorts without a branch, and without moving the vectors.
    const V one = splat<V>(1);
    for (int j = 0; j < n; ++j) {
      V rank{};
      for (int i = 0; i < j; ++i) rank += values[i] <= values[j] ? one : V{};
      for (int i = j + 1; i < n; ++i) rank += values[i] < values[j] ? one : V{};
      ranks[j] = rank;
    }
    for (int j = 0; j < n; ++j) values[j] = (values[j] + undo.offset) * undo.scale;
    return {undo.non_finite, unconverged};
  }

  // Turns vectors of the tridiagonal matrix, which fill the start of the panel, into those of `a`.
  // Entry i of vector c is panel[i * kPanel + c], for c below `count`. P is E; or, if that is a
  // number, a register whose lanes are all vectors of the one matrix.
  template <class P>
  OPCHECK_INLINE void transform_back(P* panel, int count) const {
    if constexpr (kIsComplex<P>) {
      const Real<P>* const real = &panel->re;
      for (int i = n * kPanel - 1; i >= 0; --i) ormqr::put(panel[i], from_real<P>(real[i]));
    }
    // The reflectors start below the diagonal, so they leave the first row alone.
    if (const int k = reflector_count<E>(n); k > 0) {
      ormqr::reflect(ormqr::Reflectors<E>{{a + 1, n - 1, k, 1, n}, {tau, k, 1, 1, 1}, false},
                     MatrixView<P>{panel + kPanel, n - 1, count, kPanel, 1});
    }
    restore_lengths(n, panel);
  }

  // Fills the panel with the vectors from that of values[first] on.
  template <class P>
  void find_vectors(int first, P* panel) const {
    constexpr int kEach = kWidth<Real<P>> / kWidth<V>;
    tridiagonal.rotations->find_vectors(n, first, reinterpret_cast<Real<P>*>(panel));
    transform_back(panel, minimum<int>(kPanel, ceil_div(n - first, kEach)));
  }
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
