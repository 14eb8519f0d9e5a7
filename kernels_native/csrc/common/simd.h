// Vectors on the GCC and Clang vector extensions, with functions that take a scalar or a vector.
//
// An algorithm written for a type V runs on one value (float, double; also on a CUDA device) or on
// a register of them (Vec<float>, Vec<double>). Arithmetic and comparisons are the built-in
// operators, and `mask ? a : b` selects in each lane.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "common/macros.h"

#if defined(__AVX2__) && !defined(__CUDACC__)
#include <immintrin.h>
#endif

namespace opcheck {
inline namespace OPCHECK_TARGET {

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__CUDA_ARCH__)
inline constexpr bool kHasFma = true;
#else
inline constexpr bool kHasFma = false;
#endif

// How many T fill a register of this instruction set.
template <class T>
inline constexpr int kLanes = OPCHECK_VECTOR_BYTES / sizeof(T);

template <class T, int N>
struct VecType {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kLanes<T>>
using Vec = typename VecType<T, N>::type;

template <class V>
inline constexpr bool kIsVec = !std::is_arithmetic_v<V> && !std::is_class_v<V>;

template <class V, bool = kIsVec<V>>
struct LaneType {
  using type = V;
};
template <class V>
struct LaneType<V, true> {
  using type = std::decay_t<decltype(std::declval<V>()[0])>;
};
// The type of one lane; a scalar is its own lane.
template <class V>
using Lane = typename LaneType<V>::type;

template <class V>
inline constexpr int kWidth = sizeof(V) / sizeof(Lane<V>);

// What a comparison gives: bool, or integer lanes of 0 and -1.
template <class V>
using Mask = decltype(std::declval<V>() < std::declval<V>());

template <class V>
OPCHECK_INLINE V splat(Lane<V> value) {
  return value - V{};  // Subtracting keeps the sign of a zero, which adding would lose.
}

// Neither load nor store needs alignment.
template <class V>
OPCHECK_INLINE V load(const Lane<V>* from) {
  V value;
  std::memcpy(&value, from, sizeof(V));
  return value;
}

template <class V>
OPCHECK_INLINE void store(Lane<V>* to, V value) {
  std::memcpy(to, &value, sizeof(V));
}

// a * b + c, rounded once where kHasFma and twice elsewhere.
template <class V, std::enable_if_t<!std::is_class_v<V>, int> = 0>
OPCHECK_INLINE V mul_add(V a, V b, V c) {
  [[maybe_unused]] constexpr bool single = std::is_same_v<Lane<V>, float>;
  if constexpr (!kHasFma) {
    return a * b + c;
  } else if constexpr (!kIsVec<V>) {
    return std::fma(a, b, c);
#if defined(__AVX512F__) && !defined(__CUDACC__)
  } else if constexpr (sizeof(V) == 64 && single) {
    return _mm512_fmadd_ps(a, b, c);
  } else if constexpr (sizeof(V) == 64) {
    return _mm512_fmadd_pd(a, b, c);
#endif
#if defined(__AVX2__) && !defined(__CUDACC__)
  } else if constexpr (sizeof(V) == 32 && single) {
    return _mm256_fmadd_ps(a, b, c);
  } else if constexpr (sizeof(V) == 32) {
    return _mm256_fmadd_pd(a, b, c);
#endif
  } else {
    for (int i = 0; i < kWidth<V>; ++i) c[i] = std::fma(a[i], b[i], c[i]);
    return c;
  }
}

template <class V>
OPCHECK_INLINE V square_root(V x) {
  [[maybe_unused]] constexpr bool single = std::is_same_v<Lane<V>, float>;
  if constexpr (!kIsVec<V>) {
    return std::sqrt(x);
#if defined(__AVX512F__) && !defined(__CUDACC__)
  } else if constexpr (sizeof(V) == 64 && single) {
    return _mm512_maskz_sqrt_ps(0xffff, x);  // The unmasked form draws a false warning in GCC 12.
  } else if constexpr (sizeof(V) == 64) {
    return _mm512_maskz_sqrt_pd(0xff, x);
#endif
#if defined(__AVX2__) && !defined(__CUDACC__)
  } else if constexpr (sizeof(V) == 32 && single) {
    return _mm256_sqrt_ps(x);
  } else if constexpr (sizeof(V) == 32) {
    return _mm256_sqrt_pd(x);
#endif
  } else {
    for (int i = 0; i < kWidth<V>; ++i) x[i] = std::sqrt(x[i]);
    return x;
  }
}

template <class V>
OPCHECK_INLINE V copy_sign(V magnitude, V sign) {
  if constexpr (kIsVec<V>) {
    const auto bit = (Mask<V>)splat<V>(-0.0);
    return (V)(((Mask<V>)magnitude & ~bit) | ((Mask<V>)sign & bit));
  } else {
    return std::copysign(magnitude, sign);
  }
}

template <class V>
OPCHECK_INLINE V absolute(V x) {
  return copy_sign(x, V{});
}

// These two return b where either argument is NaN.
template <class V>
OPCHECK_INLINE V minimum(V a, V b) {
  return a < b ? a : b;
}

template <class V>
OPCHECK_INLINE V maximum(V a, V b) {
  return a > b ? a : b;
}

#ifndef __CUDACC__
template <class V>
OPCHECK_INLINE auto half_of(V lanes, int which) {
  std::conditional_t<kWidth<V> == 2, Lane<V>, Vec<Lane<V>, kWidth<V> / 2>> half;
  std::memcpy(&half, reinterpret_cast<const char*>(&lanes) + which * sizeof half, sizeof half);
  return half;
}

template <class V, class Combine>
OPCHECK_INLINE Lane<V> fold_lanes(V lanes, Combine combine) {
  if constexpr (kIsVec<V>) {
    return fold_lanes(combine(half_of(lanes, 0), half_of(lanes, 1)), combine);
  } else {
    return lanes;
  }
}

// The lanes with these numbers, where those of b follow those of a.
template <int... kSources, class V>
OPCHECK_INLINE V pick_lanes(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kSources...);
#else
  return __builtin_shuffle(a, b, Mask<V>{kSources...});
#endif
}
#endif

template <class M>
OPCHECK_INLINE bool any_lane(M mask) {
  if constexpr (!kIsVec<M>) {
    return mask;
#if defined(__AVX512F__) && !defined(__CUDACC__)
  } else if constexpr (sizeof(M) == 64) {
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#endif
#if defined(__AVX2__) && !defined(__CUDACC__)
  } else if constexpr (sizeof(M) == 32) {
    return _mm256_movemask_epi8((__m256i)mask) != 0;
  } else if constexpr (sizeof(M) == 16) {
    return _mm_movemask_epi8((__m128i)mask) != 0;
#endif
  } else {
    Lane<M> found = 0;
    for (int i = 0; i < kWidth<M>; ++i) found |= mask[i];
    return found != 0;
  }
}

template <class M>
OPCHECK_INLINE bool all_lanes(M mask) {
#if defined(__AVX2__) && !defined(__CUDACC__)
  if constexpr (sizeof(M) == 32) return _mm256_movemask_epi8((__m256i)mask) == -1;
#endif
  return !any_lane(mask == 0);
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck
