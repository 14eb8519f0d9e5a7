// Householder reduction of a Hermitian matrix to a real tridiagonal one: A = Q T Q^H.
//
// E is an element: a real or complex number (on the host or a CUDA device), or a register of them
// with one matrix in each lane. No branch depends on a value, so a lane's bits do not depend on the
// other lanes, and equal those of the scalar code.
//
// A is column-major, a[j * n + i] with i >= j. Afterwards column k holds reflector k below the
// diagonal, and Q = H_0 H_1 ..., where H_k = I - tau[k] v v^H.
#pragma once

#include <cfloat>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "common/complex.h"

namespace opcheck::eigh {
inline namespace OPCHECK_TARGET {

template <class V>
struct Limits {
  using Scalar = Lane<V>;
  static constexpr bool kSingle = std::is_same_v<Scalar, float>;
  static constexpr Scalar kEps = kSingle ? FLT_EPSILON : DBL_EPSILON;
  static constexpr Scalar kTiny = kSingle ? FLT_MIN : DBL_MIN;
  // In a matrix scaled to about 1, an entry whose square is below this counts as zero. It is far
  // below eps, and high enough that a sum of squares above it has lost nothing to underflow.
  static constexpr Scalar kNegligibleSquare = kTiny / kEps / kEps;
};

template <class V>
OPCHECK_INLINE V imag_part(V) {
  return V{};
}
template <class V>
OPCHECK_INLINE V imag_part(Complex<V> x) {
  return x.im;
}

// The greatest power of two that is at most x, for a positive normal x.
template <class V>
OPCHECK_INLINE V power_of_two_below(V x) {
  using Word = std::conditional_t<Limits<V>::kSingle, std::int32_t, std::int64_t>;
  constexpr Word exponent = static_cast<Word>(Limits<V>::kSingle ? 0xffLL << 23 : 0x7ffLL << 52);
  std::conditional_t<kIsVec<V>, Mask<V>, Word> bits;
  std::memcpy(&bits, &x, sizeof x);
  bits &= exponent;
  std::memcpy(&x, &bits, sizeof x);
  return x;
}

// An eigenvalue of the original matrix is (eigenvalue + offset) * scale.
template <class V>
struct Normalisation {
  V offset, scale;
  Mask<V> non_finite;
};

// Scales the largest entry to about 1, so that no square overflows. Then, if the whole diagonal is
// within a factor of two of its first entry, subtracts that entry: the subtraction is exact, and a
// tight cluster no longer collects the rounding errors of its common part. The diagonal must be
// real.
template <class E, class V = Real<E>>
OPCHECK_HD Normalisation<V> normalise(int n, E* a) {
  constexpr Lane<V> tiny = Limits<V>::kTiny;
  V largest = splat<V>(tiny), probe{};
  for (int j = 0; j < n; ++j) {
    V column_largest{}, column_probe{};
    for (int i = j; i < n; ++i) {
      const V re = real_part(a[j * n + i]), im = imag_part(a[j * n + i]);
      const V size = kIsComplex<E> ? maximum(absolute(re), absolute(im)) : absolute(re);
      column_largest = maximum(size, column_largest);
      column_probe += kIsComplex<E> ? (re - re) + (im - im) : re - re;  // NaN unless finite.
    }
    largest = maximum(column_largest, largest);
    probe += column_probe;
  }
  // Both factors stay normal, which matters if the caller has subnormals flushed to zero.
  const V scale = power_of_two_below(minimum(largest, splat<V>(1 / tiny)));
  const V inverse = 1 / scale;

  const V first = real_part(a[0]) * inverse;
  const V low = minimum(first / 2, first * 2), high = maximum(first / 2, first * 2);
  V offset = first;
  for (int j = 0; j < n; ++j) {
    for (int i = j; i < n; ++i) a[j * n + i] = a[j * n + i] * inverse;
    const V entry = real_part(a[j * n + j]);
    offset = (entry >= low) & (entry <= high) ? offset : V{};
  }
  for (int j = 0; j < n; ++j) a[j * n + j] = a[j * n + j] - from_real<E>(offset);
  return {offset, scale, probe != 0};
}

// The last column of a complex matrix needs a reflector too, to make its one entry real.
template <class E>
OPCHECK_INLINE int reflector_count(int n) {
  return kIsComplex<E> ? n - 1 : n - 2;
}

// For a column that starts with `head`, and whose squares but that of Re head add up to `unwanted`:
// the tau and v = (1, factor x[1], ...) for which (I - tau v v^H)^H x = (beta, 0, ...). Returns
// beta.
template <class E, class V = Real<E>>
OPCHECK_INLINE V find_reflector(E head, V unwanted, E& tau, E& factor) {
  [[maybe_unused]] const V im = imag_part(head);
  const V re = real_part(head), one = splat<V>(1);
  const Mask<V> needed = unwanted > Limits<V>::kNegligibleSquare;
  const V beta = copy_sign(square_root(needed ? mul_add(re, re, unwanted) : one), -re);
  const V pivot = re - beta;
  if constexpr (kIsComplex<E>) {
    const V size = mul_add(pivot, pivot, im * im);
    tau = {needed ? -pivot / beta : V{}, needed ? -im / beta : V{}};
    factor = {needed ? pivot / size : V{}, needed ? -im / size : V{}};
  } else {
    tau = needed ? -pivot / beta : V{};
    factor = needed ? one / pivot : V{};
  }
  return needed ? beta : re;
}

// Overwrites x with that v, and returns beta.
template <class E, class V = Real<E>>
OPCHECK_INLINE V make_reflector(int length, E* x, E& tau) {
  V unwanted = imag_part(x[0]) * imag_part(x[0]);
  for (int i = 1; i < length; ++i) unwanted += abs_squared(x[i]);
  E factor;
  const V beta = find_reflector(x[0], unwanted, tau, factor);
  x[0] = from_real<E>(splat<V>(1));
  for (int i = 1; i < length; ++i) x[i] = x[i] * factor;
  return beta;
}

// B = H^H B H for the trailing block B, whose columns are `stride` apart. With
// w = tau B v - (|tau|^2 v^H B v / 2) v, that is B - v w^H - w v^H.
template <class E, class V = Real<E>>
OPCHECK_INLINE void reflect_block(int size, int stride, E* __restrict block, const E* __restrict v,
                                  E tau, E* __restrict w) {
  for (int i = 0; i < size; ++i) w[i] = E{};
  E projection{};
  for (int j = 0; j < size; ++j) {
    const E* column = block + j * stride;
    // Two sums halve the wait for each multiply-add.
    E even = v[j] * real_part(column[j]), odd = w[j];
    int i = j + 1;
    for (; i + 1 < size; i += 2) {
      even = mul_add(conjugate(column[i]), v[i], even);
      odd = mul_add(conjugate(column[i + 1]), v[i + 1], odd);
      w[i] = mul_add(column[i], v[j], w[i]);
      w[i + 1] = mul_add(column[i + 1], v[j], w[i + 1]);
    }
    if (i < size) {
      even = mul_add(conjugate(column[i]), v[i], even);
      w[i] = mul_add(column[i], v[j], w[i]);
    }
    w[j] = (even + odd) * tau;
    projection = mul_add(conjugate(w[j]), v[j], projection);
  }
  const E correction = tau * projection * splat<V>(-0.5);
  for (int i = 0; i < size; ++i) w[i] = mul_add(correction, v[i], w[i]);
  for (int j = 0; j < size; ++j) {
    E* column = block + j * stride;
    const E minus_v = -conjugate(v[j]), minus_w = -conjugate(w[j]);
    int i = j;
#ifndef __CUDACC__
    if constexpr (std::is_floating_point_v<E>) {
      // A real matrix on its own fills the registers along its columns instead.
      using Wide = Vec<E, 16 / sizeof(E)>;
      for (; i + kWidth<Wide> <= size; i += kWidth<Wide>) {
        const Wide first = mul_add(load<Wide>(w + i), splat<Wide>(minus_v), load<Wide>(column + i));
        store(column + i, mul_add(load<Wide>(v + i), splat<Wide>(minus_w), first));
      }
    }
#endif
    for (; i < size; ++i) {
      column[i] = mul_add(v[i], minus_w, mul_add(w[i], minus_v, column[i]));
    }
  }
}

// Vectors are multiplied by Q this many at a time: their sums overlap, and share each reflector.
inline constexpr int kPanel = 4;

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::eigh
