// RMS norm over masked blocks. It saves the scale of each row.
#include "kernel.h"

using T = Bf16;
constexpr Index kBlock = 64;

extern "C" void forward(Tensor<T> x, Tensor<T> w, T* y, float* scales, float eps) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index row = 0; row < rows; ++row) {
    const T* in = x.data + row * x.stride[0];
    float partial[kBlock] = {};
    for (Index start = 0; start < n; start += kBlock) {
      for (Index lane = 0; lane < kBlock; ++lane) {
        const Index col = start + lane;
        const float value = load(in + col * x.stride[1], col < n, 0.0f);
        partial[lane] += value * value;
      }
    }
    const float scale = 1.0f / sqrtf(sum(partial) / n + eps);
    scales[row] = scale;
    for (Index col = 0; col < n; ++col) {
      y[row * n + col] = in[col * x.stride[1]] * scale * w.data[col * w.stride[0]];
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, Tensor<T> w, const T*, const float* scales,
                         float* dx, float* dw, float) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index col = 0; col < n; ++col) {
    dw[col] = 0.0f;
  }
  for (Index row = 0; row < rows; ++row) {
    const T* in = x.data + row * x.stride[0];
    const T* seed = g.data + row * g.stride[0];
    const float scale = scales[row];
    float along = 0.0f;
    for (Index col = 0; col < n; ++col) {
      const float part = seed[col * g.stride[1]] * (in[col * x.stride[1]] * scale);
      along += part * w.data[col * w.stride[0]];
      dw[col] += part;
    }
    for (Index col = 0; col < n; ++col) {
      const float pulled = seed[col * g.stride[1]] * w.data[col * w.stride[0]];
      dx[row * n + col] = scale * (pulled - in[col * x.stride[1]] * scale * along / n);
    }
  }
}
