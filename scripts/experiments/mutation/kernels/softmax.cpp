// Online softmax over masked blocks. The backward pass reads the saved output.
#include "kernel.h"

using T = Bf16;
constexpr Index kBlock = 128;

extern "C" void forward(Tensor<T> x, T* y) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index row = 0; row < rows; ++row) {
    const T* in = x.data + row * x.stride[0];
    float top = kLowest;
    float total = 0.0f;
    for (Index start = 0; start < n; start += kBlock) {
      float values[kBlock];
      float next = top;
      for (Index lane = 0; lane < kBlock; ++lane) {
        const Index col = start + lane;
        values[lane] = load(in + col * x.stride[1], col < n, -kInf);
        next = fmaxf(next, values[lane]);
      }
      total *= expf(top - next);
      for (Index lane = 0; lane < kBlock; ++lane) {
        total += expf(values[lane] - next);
      }
      top = next;
    }
    const float scale = 1.0f / total;
    for (Index col = 0; col < n; ++col) {
      y[row * n + col] = expf(in[col * x.stride[1]] - top) * scale;
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T>, const T* y, float* dx) {
  const Index rows = g.size[0], n = g.size[1];
  for (Index row = 0; row < rows; ++row) {
    const T* seed = g.data + row * g.stride[0];
    const Index base = row * n;
    float along = 0.0f;
    for (Index col = 0; col < n; ++col) {
      along += seed[col * g.stride[1]] * y[base + col];
    }
    for (Index col = 0; col < n; ++col) {
      dx[base + col] = y[base + col] * (seed[col * g.stride[1]] - along);
    }
  }
}
