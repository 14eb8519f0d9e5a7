// A complex number whose parts are scalars or vectors, for host and device.
//
// It has the layout of std::complex, but multiplies by the plain formula, without the library call
// that recovers infinities. The functions here also take real numbers, so one algorithm serves
// both.
#pragma once

#include "common/simd.h"

namespace opcheck {

template <class R>
struct Complex {
  R re, im;
};

template <class T>
struct RealType {
  using type = T;
};
template <class R>
struct RealType<Complex<R>> {
  using type = R;
};
template <class T>
using Real = typename RealType<T>::type;

template <class T>
inline constexpr bool kIsComplex = !std::is_same_v<T, Real<T>>;

inline namespace OPCHECK_TARGET {

// A register's worth of T. A complex one is a vector of real parts and a vector of imaginary parts.
template <class T, int N = kLanes<Real<T>>>
using Pack = std::conditional_t<kIsComplex<T>, Complex<Vec<Real<T>, N>>, Vec<Real<T>, N>>;

template <class T>
OPCHECK_INLINE T conjugate(T x) {
  if constexpr (kIsComplex<T>) x.im = -x.im;
  return x;
}

template <class T>
OPCHECK_INLINE Real<T> real_part(T x) {
  if constexpr (kIsComplex<T>) {
    return x.re;
  } else {
    return x;
  }
}

template <class T>
OPCHECK_INLINE T from_real(Real<T> x) {
  if constexpr (kIsComplex<T>) {
    return {x, Real<T>{}};
  } else {
    return x;
  }
}

template <class T>
OPCHECK_INLINE Real<T> abs_squared(T x) {
  if constexpr (kIsComplex<T>) {
    return mul_add(x.re, x.re, x.im * x.im);
  } else {
    return x * x;
  }
}

template <class R>
OPCHECK_INLINE Complex<R> operator-(Complex<R> a) {
  return {-a.re, -a.im};
}

template <class R>
OPCHECK_INLINE Complex<R> operator+(Complex<R> a, Complex<R> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class R>
OPCHECK_INLINE Complex<R> operator-(Complex<R> a, Complex<R> b) {
  return {a.re - b.re, a.im - b.im};
}

template <class R>
OPCHECK_INLINE Complex<R> operator*(Complex<R> a, Complex<R> b) {
  return {mul_add(a.re, b.re, -(a.im * b.im)), mul_add(a.re, b.im, a.im * b.re)};
}

template <class R>
OPCHECK_INLINE Complex<R> operator*(Complex<R> a, R b) {
  return {a.re * b, a.im * b};
}

template <class R>
OPCHECK_INLINE Complex<R> operator*(R a, Complex<R> b) {
  return b * a;
}

template <class R>
OPCHECK_INLINE Complex<R> mul_add(Complex<R> a, Complex<R> b, Complex<R> c) {
  return {mul_add(a.re, b.re, mul_add(-a.im, b.im, c.re)),
          mul_add(a.re, b.im, mul_add(a.im, b.re, c.im))};
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck
