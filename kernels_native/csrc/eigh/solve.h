// Eigenvalues and eigenvectors of a small Hermitian matrix, or of one in each lane of a register.
//
// Method: scale, reduce to tridiagonal form, run the QR algorithm, and multiply its vectors by the
// reflectors. It is backward stable; docs/kernels-eigh.md gives the limits.
#pragma once

#include "eigh/qr.h"
#include "eigh/tridiagonal.h"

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
// `values` and `ranks`; and then ask for the vectors. The caller owns the memory.
template <class E>
struct Solver {
  using V = Real<E>;

  struct Faults {
    Mask<V> non_finite, unconverged;
  };

  OPCHECK_HD static constexpr int elements_needed(int n) { return n * (n + 1 + kPanel); }
  OPCHECK_HD static constexpr int reals_needed(int n, bool with_vectors) {
    return n * (3 + (with_vectors ? n : 0));
  }

  int n;
  E *a, *tau, *panel;
  V* values;
  V* ranks;  // Where each value stands in ascending order.
  Tridiagonal<V> tridiagonal;
  Normalisation<V> undo;

  OPCHECK_HD void place(int order, bool with_vectors, E* elements, V* reals) {
    n = order;
    a = elements;
    tau = a + n * n;
    panel = tau + n;
    values = reals;
    ranks = reals + 2 * n;
    tridiagonal = {values, reals + n, ranks, with_vectors ? reals + 3 * n : nullptr};
  }

  OPCHECK_HD void reduce() {
    undo = normalise(n, a);
    tridiagonalise(n, a, tridiagonal.d, tridiagonal.e, tau, panel);
  }

  // After a fault, `values` and `ranks` mean nothing in that lane.
  OPCHECK_HD Faults finish() const {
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

  // Puts entry i of the vector for values[first + c] in panel[i * kPanel + c].
  OPCHECK_HD void find_vectors(int first) const {
    E* const out = panel;
    const int order = n;
    for (int c = 0; c < kPanel; ++c) {
      const V* source = tridiagonal.z + (first + c < order ? first + c : first) * order;
      for (int i = 0; i < order; ++i) out[i * kPanel + c] = from_real<E>(source[i]);
    }
    apply_reflectors(order, a, tau, out);
    restore_lengths(order, out);
  }
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
