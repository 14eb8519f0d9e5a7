// Log-softmax in three passes, with a partial result in each lane.
#include "kernel.h"

using T = float;
constexpr Index kBlock = 32;

extern "C" void forward(Tensor<T> x, T* y) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index row = 0; row < rows; ++row) {
    const T* in = x.data + row * x.stride[0];
    float top = -kInf;
    for (Index col = 0; col < n; ++col) {
      top = fmaxf(top, in[col * x.stride[1]]);
    }
    float partial[kBlock] = {};
    for (Index start = 0; start < n; start += kBlock) {
      for (Index lane = 0; lane < kBlock; ++lane) {
        const Index col = start + lane;
        const float value = load(in + col * x.stride[1], col < n, -kInf);
        partial[lane] += expf(value - top);
      }
    }
    const float level = logf(sum(partial));
    for (Index col = 0; col < n; ++col) {
      const float shifted = in[col * x.stride[1]] - top;
      y[row * n + col] = shifted - level;
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T>, const T* y, float* dx) {
  const Index rows = g.size[0], n = g.size[1];
  for (Index row = 0; row < rows; ++row) {
    const T* seed = g.data + row * g.stride[0];
    float partial[kBlock] = {};
    for (Index start = 0; start < n; start += kBlock) {
      for (Index lane = 0; lane < kBlock; ++lane) {
        const Index col = start + lane;
        partial[lane] += load(seed + col * g.stride[1], col < n, 0.0f);
      }
    }
    const float total = sum(partial);
    for (Index col = 0; col < n; ++col) {
      const Index place = row * n + col;
      dx[place] = seed[col * g.stride[1]] - expf(y[place]) * total;
    }
  }
}
