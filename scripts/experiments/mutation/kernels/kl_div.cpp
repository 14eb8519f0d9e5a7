// The divergence of two distributions given as logarithms, averaged over the rows.
#include "kernel.h"

using T = Bf16;
constexpr Index kBlock = 128;

extern "C" void forward(Tensor<T> x, Tensor<T> t, float* loss) {
  const Index rows = x.size[0], n = x.size[1];
  float total = 0.0f;
  for (Index row = 0; row < rows; ++row) {
    const T* in = x.data + row * x.stride[0];
    const T* targets = t.data + row * t.stride[0];
    float partial[kBlock] = {};
    for (Index start = 0; start < n; start += kBlock) {
      for (Index lane = 0; lane < kBlock; ++lane) {
        const Index col = start + lane;
        const float value = load(in + col * x.stride[1], col < n, 0.0f);
        const float target = load(targets + col * t.stride[1], col < n, 0.0f);
        partial[lane] += expf(target) * (target - value);
      }
    }
    total += sum(partial);
  }
  *loss = total / rows;
}

extern "C" void backward(Tensor<float> g, Tensor<T> x, Tensor<T> t, const float*, float* dx,
                         float* dt) {
  const Index rows = x.size[0], n = x.size[1];
  const float scale = *g.data / rows;
  for (Index row = 0; row < rows; ++row) {
    const Index base = row * n;
    for (Index col = 0; col < n; ++col) {
      const float value = x.data[row * x.stride[0] + col * x.stride[1]];
      const float target = t.data[row * t.stride[0] + col * t.stride[1]];
      const float weight = expf(target) * scale;
      dx[base + col] = -weight;
      dt[base + col] = weight * (target - value + 1.0f);
    }
  }
}
