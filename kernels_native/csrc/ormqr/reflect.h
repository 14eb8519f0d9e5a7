// Householder reflections and their gradient, for host and device.
//
// V is the type of an entry of C: a scalar, or a Pack whose lanes are different matrices or
// different columns. S is that of a reflector's entry: V itself, or a scalar that all lanes share.
// The method is LAPACK's unblocked one, c -= v (tau (v^H c)), and so is the error.
#pragma once

#include "common/batch.h"
#include "ormqr/arithmetic.h"

namespace opcheck::ormqr {
inline namespace OPCHECK_TARGET {

template <class S>
struct Reflectors {
  MatrixView<const S> vectors, tau;
  bool adjoint;

  OPCHECK_INLINE Index count() const { return tau.rows; }
  // Q applies its last reflector first, and Q^H its first.
  OPCHECK_INLINE Index at_step(Index step) const { return adjoint ? step : count() - 1 - step; }
  OPCHECK_INLINE S factor(Index j) const {
    S value = tau(j, 0);
    if constexpr (kIsComplex<S>) value.im = adjoint ? -value.im : value.im;
    return value;
  }
  OPCHECK_INLINE Reflectors adjointed() const { return {vectors, tau, !adjoint}; }
};

struct NothingMeanwhile {
  OPCHECK_INLINE void operator()() const {}
};

// Applies every reflector to Width columns, whose strides are `down` and `across`. One pass over
// the rows subtracts a reflector and projects on the next, so each load and store feeds two
// multiply-adds. `meanwhile` is called once for each reflector.
//
// Short reflectors take less time than finding their addresses anew would, so pointers step along.
template <int Width, bool kAdjoint, class V, class S, class Meanwhile>
__attribute__((noinline)) void reflect_columns(const Reflectors<S>& reflectors, V* c, Index down,
                                               Index across, Meanwhile& meanwhile) {
  constexpr Index kDirection = kAdjoint ? 1 : -1;
  const Index v_down = reflectors.vectors.row_stride;
  const Index to_next = kDirection * reflectors.vectors.col_stride;
  const Index tau_step = kDirection * reflectors.tau.row_stride;
  const Index first = kAdjoint ? 0 : reflectors.count() - 1;
  const S *diagonal = &reflectors.vectors(first, first), *factor = &reflectors.tau(first, 0);
  V *head = c + first * down, *const end = c + reflectors.vectors.rows * down;
  V projection[Width], weight[Width];

  OPCHECK_UNROLL
  for (int i = 0; i < Width; ++i) put(projection[i], head[i * across]);
  const S* entry = diagonal;
  for (V* row = head + down; row != end; row += down) {
    V v = broadcast<V>(*(entry += v_down));
    OPCHECK_UNROLL
    for (int i = 0; i < Width; ++i)
      projection[i] = add_projection(projection[i], v, row[i * across]);
  }

  for (Index left = reflectors.count();;) {
    meanwhile();
    V tau = broadcast<V>(kAdjoint ? conjugate(*factor) : *factor), top[Width];
    OPCHECK_UNROLL
    for (int i = 0; i < Width; ++i) {
      weight[i] = weigh(tau, projection[i]);
      put(top[i], head[i * across] - weight[i]);
      put(head[i * across], top[i]);
    }
    if (--left == 0) break;

    // The two reflectors start on neighbouring rows, each with its implied 1.
    V *const next_head = head + kDirection * down, *row = kAdjoint ? next_head : head;
    entry = kAdjoint ? diagonal + v_down : diagonal;
    V beside = broadcast<V>(entry[kAdjoint ? 0 : to_next]);
    OPCHECK_UNROLL
    for (int i = 0; i < Width; ++i) {
      if constexpr (kAdjoint) {
        projection[i] = subtract_product(next_head[i * across], beside, weight[i]);
        put(next_head[i * across], projection[i]);
      } else {
        projection[i] = add_projection(next_head[i * across], beside, top[i]);
      }
    }
    for (row += down; row != end; row += down) {
      entry += v_down;
      V v = broadcast<V>(*entry), u = broadcast<V>(entry[to_next]);
      OPCHECK_UNROLL
      for (int i = 0; i < Width; ++i) {
        V updated = subtract_product(row[i * across], v, weight[i]);
        put(row[i * across], updated);
        projection[i] = add_projection(projection[i], u, updated);
      }
    }
    head = next_head, diagonal += kDirection * v_down + to_next, factor += tau_step;
  }

  for (V* row = head + down; row != end; row += down) {
    V v = broadcast<V>(*(diagonal += v_down));
    OPCHECK_UNROLL
    for (int i = 0; i < Width; ++i)
      put(row[i * across], subtract_product(row[i * across], v, weight[i]));
  }
}

// Enough independent sums to hide the latency of a multiply-add, and few enough for 16 registers.
template <class V>
inline constexpr int kColumnsAtOnce = kIsComplex<V> ? 2 : 4;

// c = op(Q) c, for one reflector or more.
template <class V, class S, int Width = kColumnsAtOnce<V>, class Meanwhile = NothingMeanwhile>
OPCHECK_INLINE void reflect(const Reflectors<S>& reflectors, const MatrixView<V>& c,
                            Meanwhile&& meanwhile = {}) {
  Index done = 0;
  for (; done + Width <= c.cols; done += Width) {
    if (reflectors.adjoint) {
      reflect_columns<Width, true>(reflectors, &c(0, done), c.row_stride, c.col_stride, meanwhile);
    } else {
      reflect_columns<Width, false>(reflectors, &c(0, done), c.row_stride, c.col_stride, meanwhile);
    }
  }
  if constexpr (Width > 1) {
    if (done < c.cols) {
      reflect<V, S, Width - 1>(reflectors, c.block(0, done, c.rows, c.cols - done), meanwhile);
    }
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
    V tau = reflectors.factor(j);
    for (Index col = 0; col < c.cols; ++col) {
      V projection = c(j, col);
      for (Index row = j + 1; row < c.rows; ++row) {
        projection = add_projection(projection, v(row, j), c(row, col));
      }
      if (accumulate) {
        V partner = record(j, col), scale = tau * conjugate(partner);
        for (Index row = j + 1; row < c.rows; ++row) {
          put(grad_vectors(row, j), subtract_product(grad_vectors(row, j), c(row, col), scale));
        }
        // Of the two sweeps that accumulate, one applies tau and the other its conjugate.
        if (!reflectors.adjoint) {
          put(grad_tau(j, 0), subtract_product(grad_tau(j, 0), partner, conjugate(projection)));
        }
      }
      put(record(j, col), projection);
      V weight = weigh(tau, projection);
      put(c(j, col), c(j, col) - weight);
      for (Index row = j + 1; row < c.rows; ++row) {
        put(c(row, col), subtract_product(c(row, col), v(row, j), weight));
      }
    }
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::ormqr
