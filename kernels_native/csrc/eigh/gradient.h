// The gradient of eigh and eigvalsh, for one matrix or one in each lane of a register.
//
// With cotangents gw and G for w and V, the gradient among Hermitian matrices is V K V^H, where
//   K[j, j] = gw[j],   K[i, j] = (M[i, j] - conj(M[j, i])) / (2 (w[j] - w[i])),   M = V^H G.
// The operator reads one triangle, so an entry there stands for its mirror image too and gets twice
// that; the other triangle gets zero. All matrices here are n x n and column-major.
#pragma once

#include "eigh/tridiagonal.h"

namespace opcheck::eigh {
inline namespace OPCHECK_TARGET {

// The product that `hermitian_gradient` needs, by plain loops. 'C' takes the conjugate transpose.
template <char kLeft, char kRight, class E>
OPCHECK_HD void multiply_by_loops(int n, const E* __restrict a, const E* __restrict b,
                                  E* __restrict product) {
  for (int j = 0; j < n; ++j) {
    for (int first = 0; first < n; first += kPanel) {
      int rows[kPanel];
      E sums[kPanel] = {};
      for (int c = 0; c < kPanel; ++c) rows[c] = first + c < n ? first + c : first;
      for (int k = 0; k < n; ++k) {
        const E right = kRight == 'C' ? conjugate(b[k * n + j]) : b[j * n + k];
        for (int c = 0; c < kPanel; ++c) {
          const E left = kLeft == 'C' ? conjugate(a[rows[c] * n + k]) : a[k * n + rows[c]];
          sums[c] = mul_add(left, right, sums[c]);
        }
      }
      for (int c = 0; c < kPanel; ++c) product[j * n + rows[c]] = sums[c];
    }
  }
}

struct LoopProduct {
  template <char kLeft, char kRight, class E>
  OPCHECK_HD void run(int n, const E* a, const E* b, E* product) const {
    multiply_by_loops<kLeft, kRight>(n, a, b, product);
  }
};

// A pair of vectors that the loss does not tell apart adds nothing, even if their eigenvalues are
// equal. So the gradient through the other vectors stays finite.
template <class V>
OPCHECK_INLINE V over_gap(V numerator, V gap) {
  return numerator / (numerator == 0 ? splat<V>(1) : gap) / 2;
}
template <class V>
OPCHECK_INLINE Complex<V> over_gap(Complex<V> numerator, V gap) {
  return {over_gap(numerator.re, gap), over_gap(numerator.im, gap)};
}

// The lanes where the loss changes with the phase of a vector, which is arbitrary. Im M[j, j] is
// that derivative; the margin is wide, since a cotangent that should be zero may be all rounding.
template <class E, class V = Real<E>>
OPCHECK_INLINE Mask<V> depends_on_phase(Index n, const E* m) {
  Mask<V> found{};
  for (Index j = 0; kIsComplex<E> && j < n; ++j) {
    V size = splat<V>(1);
    for (Index i = 0; i < n; ++i) size = maximum(size, absolute(real_part(m[j * n + i])));
    found |= absolute(imag_part(m[j * n + j])) > size / 100;
  }
  return found;
}

// Overwrites g, which holds G if `through_vectors`, with V K V^H. `work` holds 2 n^2 elements.
// Returns the lanes that have no gradient because the loss depends on a phase.
template <class E, class Product, class V = Real<E>>
OPCHECK_HD Mask<V> hermitian_gradient(Index n, const V* w, const E* v, const V* gw,
                                      bool through_vectors, E* g, E* work, Product product) {
  E *const vk = work, *const k = work + n * n;
  Mask<V> undefined{};
  if (through_vectors) {
    product.template run<'C', 'N'>(n, v, g, k);
    undefined = depends_on_phase(n, k);
    for (Index j = 0; j < n; ++j) {
      k[j * n + j] = from_real<E>(gw[j]);
      for (Index i = j + 1; i < n; ++i) {
        k[j * n + i] = over_gap(k[j * n + i] - conjugate(k[i * n + j]), w[j] - w[i]);
        k[i * n + j] = conjugate(k[j * n + i]);
      }
    }
    product.template run<'N', 'N'>(n, v, k, vk);
  } else {
    for (Index j = 0; j < n; ++j) {
      for (Index i = 0; i < n; ++i) vk[j * n + i] = v[j * n + i] * gw[j];
    }
  }
  product.template run<'N', 'C'>(n, vk, v, g);
  return undefined;
}

// Entry (row, col) of the operator's gradient, from that entry of V K V^H.
template <class T>
OPCHECK_INLINE T onto_triangle(T entry, Index row, Index col, bool lower) {
  if (row == col) return from_real<T>(real_part(entry));
  return (row > col) == lower ? entry + entry : T{};
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
