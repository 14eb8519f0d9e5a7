// SwiGLU on a flat grid of masked blocks.
#include "kernel.h"

using T = Bf16;
constexpr Index kBlock = 256;

extern "C" void forward(Tensor<T> a, Tensor<T> b, T* y) {
  const Index n = a.size[1], count = a.size[0] * n;
  for (Index start = 0; start < count; start += kBlock) {
    for (Index lane = 0; lane < kBlock; ++lane) {
      const Index place = start + lane;
      if (place >= count) continue;
      const Index row = place / n;
      const Index col = place % n;
      const float gate = a.data[row * a.stride[0] + col * a.stride[1]];
      const float up = b.data[row * b.stride[0] + col * b.stride[1]];
      y[place] = gate / (1.0f + expf(-gate)) * up;
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> a, Tensor<T> b, const T*, float* da, float* db) {
  const Index rows = a.size[0], n = a.size[1];
  for (Index row = 0; row < rows; ++row) {
    for (Index start = 0; start < n; start += kBlock) {
      const Index end = min(start + kBlock, n);
      for (Index col = start; col < end; ++col) {
        const float seed = g.data[row * g.stride[0] + col * g.stride[1]];
        const float gate = a.data[row * a.stride[0] + col * a.stride[1]];
        const float up = b.data[row * b.stride[0] + col * b.stride[1]];
        const float sigmoid = 1.0f / (1.0f + expf(-gate));
        const float silu = gate * sigmoid;
        da[row * n + col] = seed * up * (sigmoid + silu * (1.0f - sigmoid));
        db[row * n + col] = seed * silu;
      }
    }
  }
}
