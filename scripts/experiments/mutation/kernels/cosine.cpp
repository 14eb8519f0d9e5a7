// The cosine of the angle between rows: a loop unrolled by four, and its tail.
#include "kernel.h"

using T = float;
constexpr Index kBlock = 4;

static float dot(const T* a, Index a_step, const T* b, Index b_step, Index n) {
  float partial[kBlock] = {};
  const Index whole = n / kBlock * kBlock;
  for (Index start = 0; start < whole; start += kBlock) {
    for (Index lane = 0; lane < kBlock; ++lane) {
      const Index col = start + lane;
      partial[lane] += a[col * a_step] * b[col * b_step];
    }
  }
  float total = sum(partial);
  for (Index col = whole; col < n; ++col) {
    total += a[col * a_step] * b[col * b_step];
  }
  return total;
}

extern "C" void forward(Tensor<T> a, Tensor<T> b, T* y, float* a_scales, float* b_scales,
                        float eps) {
  const Index rows = a.size[0], n = a.size[1];
  for (Index row = 0; row < rows; ++row) {
    const T* left = a.data + row * a.stride[0];
    const T* right = b.data + row * b.stride[0];
    a_scales[row] = 1.0f / sqrtf(dot(left, a.stride[1], left, a.stride[1], n) + eps);
    b_scales[row] = 1.0f / sqrtf(dot(right, b.stride[1], right, b.stride[1], n) + eps);
    y[row] = dot(left, a.stride[1], right, b.stride[1], n) * a_scales[row] * b_scales[row];
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> a, Tensor<T> b, const T* y, const float* a_scales,
                         const float* b_scales, float* da, float* db, float) {
  const Index rows = a.size[0], n = a.size[1];
  for (Index row = 0; row < rows; ++row) {
    const float seed = g.data[row * g.stride[0]];
    for (Index col = 0; col < n; ++col) {
      const float left = a.data[row * a.stride[0] + col * a.stride[1]] * a_scales[row];
      const float right = b.data[row * b.stride[0] + col * b.stride[1]] * b_scales[row];
      da[row * n + col] = seed * a_scales[row] * (right - y[row] * left);
      db[row * n + col] = seed * b_scales[row] * (left - y[row] * right);
    }
  }
}
