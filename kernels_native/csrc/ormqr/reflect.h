// Householder reflections and their gradient, for host and device.
//
// V is the type of an entry of C: a scalar, or a Pack whose lanes are different matrices or
// different columns. S is that of a reflector's entry: V itself, or a scalar that all lanes share.
// The method is LAPACK's unblocked one, c -= v (tau (v^H c)), and so is the error: below
// q eps |C| in the 1-norm on the conformance cases.
#pragma once

#include "common/batch.h"
#include "common/complex.h"

namespace opcheck::ormqr {
inline namespace OPCHECK_TARGET {

template <class S>
struct Reflectors {
  MatrixView<const S> vectors, tau;
  bool adjoint;

  OPCHECK_INLINE Index count() const { return tau.rows; }
  // Q applies its last reflector first, and Q^H its first.
  OPCHECK_INLINE Index at_step(Index step) const { return adjoint ? step : count() - 1 - step; }
  OPCHECK_INLINE S factor(Index j) const { return adjoint ? conjugate(tau(j, 0)) : tau(j, 0); }
  OPCHECK_INLINE Reflectors adjointed() const { return {vectors, tau, !adjoint}; }
};

template <class V, class S>
OPCHECK_INLINE V broadcast(S value) {
  if constexpr (std::is_same_v<V, S>) {
    return value;
  } else if constexpr (kIsComplex<V>) {
    return {splat<Real<V>>(value.re), splat<Real<V>>(value.im)};
  } else {
    return splat<V>(value);
  }
}

// tau * projection. A tau of zero means the identity, even if the projection has overflowed.
template <class V>
OPCHECK_INLINE V weigh(V tau, V projection) {
  const Real<V> zero{};
  const V weight = tau * projection;
  if constexpr (kIsComplex<V>) {
    const auto identity = absolute(tau.re) + absolute(tau.im) == zero;
    return {identity ? zero : weight.re, identity ? zero : weight.im};
  } else {
    return tau == zero ? zero : weight;
  }
}

// Applies every reflector to the first Width columns of c. One pass over the rows subtracts a
// reflector and projects on the next, so each load and store feeds two multiply-adds.
template <int Width, class V, class S>
OPCHECK_HD void reflect_columns(const Reflectors<S> reflectors, const MatrixView<V> c) {
  const auto entry = [=](Index row, Index j) { return broadcast<V>(reflectors.vectors(row, j)); };
  V projection[Width], weight[Width];

  Index j = reflectors.at_step(0);
  OPCHECK_UNROLL for (int i = 0; i < Width; ++i) projection[i] = c(j, i);
  for (Index row = j + 1; row < c.rows; ++row) {
    const V v = conjugate(entry(row, j));
    OPCHECK_UNROLL for (int i = 0; i < Width; ++i) {
      projection[i] = mul_add(v, c(row, i), projection[i]);
    }
  }

  for (Index step = 1;; ++step) {
    const V tau = broadcast<V>(reflectors.factor(j));
    OPCHECK_UNROLL for (int i = 0; i < Width; ++i) {
      weight[i] = weigh(tau, projection[i]);
      c(j, i) = c(j, i) - weight[i];
    }
    if (step == reflectors.count()) break;

    // The two reflectors start on neighbouring rows, each with its implied 1.
    const Index next = reflectors.at_step(step);
    if (reflectors.adjoint) {
      const V v = -entry(next, j);
      OPCHECK_UNROLL for (int i = 0; i < Width; ++i) {
        projection[i] = mul_add(v, weight[i], c(next, i));
        c(next, i) = projection[i];
      }
    } else {
      const V u = conjugate(entry(j, next));
      OPCHECK_UNROLL for (int i = 0; i < Width; ++i) projection[i] =
          mul_add(u, c(j, i), c(next, i));
    }
    for (Index row = (reflectors.adjoint ? next : j) + 1; row < c.rows; ++row) {
      const V v = -entry(row, j), u = conjugate(entry(row, next));
      OPCHECK_UNROLL for (int i = 0; i < Width; ++i) {
        const V updated = mul_add(v, weight[i], c(row, i));
        c(row, i) = updated;
        projection[i] = mul_add(u, updated, projection[i]);
      }
    }
    j = next;
  }

  for (Index row = j + 1; row < c.rows; ++row) {
    const V v = -entry(row, j);
    OPCHECK_UNROLL for (int i = 0; i < Width; ++i) c(row, i) = mul_add(v, weight[i], c(row, i));
  }
}

// Enough independent sums to hide the latency of a multiply-add, and few enough for 16 registers.
template <class V>
inline constexpr int kColumnsAtOnce = kIsComplex<V> ? 2 : 4;

// c = op(Q) c, for one reflector or more.
template <class V, class S, int Width = kColumnsAtOnce<V>>
OPCHECK_INLINE void reflect(const Reflectors<S>& reflectors, const MatrixView<V>& c) {
  Index done = 0;
  for (; done + Width <= c.cols; done += Width) {
    reflect_columns<Width>(reflectors, c.block(0, done, c.rows, Width));
  }
  if constexpr (Width > 1) {
    if (done < c.cols)
      reflect<V, S, Width - 1>(reflectors, c.block(0, done, c.rows, c.cols - done));
  }
}

// The gradient. Let X_j be `other` as it reaches reflector j, G_j the cotangent as it reaches that
// reflector from the other end, a = v^H X_j and b = v^H G_j. Then
//
//   grad tau = -b a^H        grad v = -tau X_j b^H - conj(tau) G_j a^H.
//
// Recovering X_j from the result would divide by a singular H_j, or cancel after a large one. So
// there are three sweeps, none of which undoes a step: G, to record b; X, for the first term of
// grad v, recording a; and G again, for the second term. The last leaves the gradient of `other`.
//
// This is one sweep. Row j of `record` holds the other side's projection, and receives this side's.
template <class V>
OPCHECK_HD void gradient_sweep(const Reflectors<V> reflectors, const MatrixView<V> c,
                               const MatrixView<V> record, bool accumulate,
                               const MatrixView<V> grad_vectors, const MatrixView<V> grad_tau) {
  const MatrixView<const V> v = reflectors.vectors;
  for (Index step = 0; step < reflectors.count(); ++step) {
    const Index j = reflectors.at_step(step);
    const V tau = reflectors.factor(j);
    for (Index col = 0; col < c.cols; ++col) {
      V projection = c(j, col);
      for (Index row = j + 1; row < c.rows; ++row) {
        projection = mul_add(conjugate(v(row, j)), c(row, col), projection);
      }
      if (accumulate) {
        const V partner = record(j, col), scale = -(tau * conjugate(partner));
        for (Index row = j + 1; row < c.rows; ++row) {
          grad_vectors(row, j) = mul_add(c(row, col), scale, grad_vectors(row, j));
        }
        // Of the two sweeps that accumulate, one applies tau and the other its conjugate.
        if (!reflectors.adjoint) {
          grad_tau(j, 0) = mul_add(-partner, conjugate(projection), grad_tau(j, 0));
        }
      }
      record(j, col) = projection;
      const V weight = weigh(tau, projection);
      c(j, col) = c(j, col) - weight;
      for (Index row = j + 1; row < c.rows; ++row) {
        c(row, col) = mul_add(-v(row, j), weight, c(row, col));
      }
    }
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::ormqr
