// The few operations that a reflection is made of, on real and complex scalars and Packs.
//
// Locals that may be complex Packs are never declared const here or in the callers: GCC keeps a
// const struct on the stack, which halves the speed.
#pragma once

#include "common/complex.h"

namespace opcheck::ormqr {
inline namespace OPCHECK_TARGET {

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

// to = value. GCC would copy a whole struct through the stack, 16 bytes at a time.
template <class V>
OPCHECK_INLINE void put(V& to, V value) {
  if constexpr (kIsComplex<V>) {
    to.re = value.re;
    to.im = value.im;
  } else {
    to = value;
  }
}

// c - a * b. Naming the instruction stops the compiler from spending a register on -a or -b.
template <class V>
OPCHECK_INLINE V subtract_product(V c, V a, V b) {
  if constexpr (kIsComplex<V>) {
    return {subtract_product(mul_add(a.im, b.im, c.re), a.re, b.re),
            subtract_product(subtract_product(c.im, a.im, b.re), a.re, b.im)};
#if defined(__AVX512F__) && !defined(__CUDACC__)
  } else if constexpr (std::is_same_v<V, Vec<float, 16>>) {
    return _mm512_fnmadd_ps(a, b, c);
  } else if constexpr (std::is_same_v<V, Vec<double, 8>>) {
    return _mm512_fnmadd_pd(a, b, c);
#endif
#if defined(__AVX2__) && !defined(__CUDACC__)
  } else if constexpr (std::is_same_v<V, Vec<float, 8>>) {
    return _mm256_fnmadd_ps(a, b, c);
  } else if constexpr (std::is_same_v<V, Vec<double, 4>>) {
    return _mm256_fnmadd_pd(a, b, c);
#endif
  } else if constexpr (!kHasFma) {
    return c - a * b;
  } else {
    return mul_add(-a, b, c);
  }
}

// c + conj(a) * b
template <class V>
OPCHECK_INLINE V add_projection(V c, V a, V b) {
  if constexpr (kIsComplex<V>) {
    return {mul_add(a.re, b.re, mul_add(a.im, b.im, c.re)),
            mul_add(a.re, b.im, subtract_product(c.im, a.im, b.re))};
  } else {
    return mul_add(a, b, c);
  }
}

// tau * projection. A tau of zero means the identity, even if the projection has overflowed.
template <class V>
OPCHECK_INLINE V weigh(V tau, V projection) {
  const Real<V> zero{};
  V weight = tau * projection;
  if constexpr (kIsComplex<V>) {
    const auto identity = absolute(tau.re) + absolute(tau.im) == zero;
    return {identity ? zero : weight.re, identity ? zero : weight.im};
  } else {
    return tau == zero ? zero : weight;
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::ormqr
