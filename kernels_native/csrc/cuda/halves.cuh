// The 16-bit floats are stored as they are, and computed with as float.
#pragma once

#include "bessel/half.h"
#include "cuda/grid.cuh"

namespace opcheck::cuda {

using opcheck::bessel::BFloat16;
using opcheck::bessel::Float16;

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <class T>
using Working = std::conditional_t<kIsHalf<T>, float, T>;

template <class T>
OPCHECK_INLINE Working<T> widened(T x) {
  if constexpr (kIsHalf<T>) {
    float wide;
    opcheck::bessel::convert(x, wide);
    return wide;
  } else {
    return x;
  }
}

template <class T>
OPCHECK_INLINE T narrowed(Working<T> x) {
  if constexpr (kIsHalf<T>) {
    T narrow;
    opcheck::bessel::convert(x, narrow);
    return narrow;
  } else {
    return x;
  }
}

template <class Visitor>
void visit_float_dtype(Dtype dtype, Visitor visitor) {
  if (dtype == Dtype::kFloat16) return visitor(Tag<Float16>{});
  if (dtype == Dtype::kBFloat16) return visitor(Tag<BFloat16>{});
  if (dtype == Dtype::kFloat32) return visitor(Tag<float>{});
  if (dtype == Dtype::kFloat64) return visitor(Tag<double>{});
  throw std::invalid_argument("expected float16, bfloat16, float32 or float64");
}

}  // namespace opcheck::cuda
