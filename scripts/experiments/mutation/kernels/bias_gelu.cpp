// A bias, then GELU in its tanh form. Blocks of rows share the gradient of the bias.
#include "kernel.h"

using T = float;
constexpr Index kBlock = 16;

extern "C" void forward(Tensor<T> x, Tensor<T> b, T* y) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index row = 0; row < rows; ++row) {
    const T* in = x.data + row * x.stride[0];
    for (Index start = 0; start < n; start += kBlock) {
      for (Index lane = 0; lane < kBlock; ++lane) {
        const Index col = start + lane;
        if (col >= n) continue;
        const float z = in[col * x.stride[1]] + b.data[col * b.stride[0]];
        const float inner = 0.7978845608f * (z + 0.044715f * z * z * z);
        y[row * n + col] = 0.5f * z * (1.0f + tanhf(inner));
      }
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, Tensor<T> b, const T*, float* dx, float* db) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index col = 0; col < n; ++col) {
    db[col] = 0.0f;
  }
  for (Index start = 0; start < rows; start += kBlock) {
    const Index end = min(start + kBlock, rows);
    for (Index col = 0; col < n; ++col) {
      float part = 0.0f;
      for (Index row = start; row < end; ++row) {
        const float z = x.data[row * x.stride[0] + col * x.stride[1]] + b.data[col * b.stride[0]];
        const float t = tanhf(0.7978845608f * (z + 0.044715f * z * z * z));
        const float inner = 0.7978845608f * (1.0f + 0.134145f * z * z);
        const float slope = 0.5f * (1.0f + t) + 0.5f * z * (1.0f - t * t) * inner;
        const float pulled = g.data[row * g.stride[0] + col * g.stride[1]] * slope;
        dx[row * n + col] = pulled;
        part += pulled;
      }
      db[col] += part;
    }
  }
}
