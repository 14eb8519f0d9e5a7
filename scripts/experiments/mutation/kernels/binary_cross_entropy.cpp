// Binary cross entropy on logits, averaged along each row.
#include "kernel.h"

using T = float;
constexpr Index kBlock = 64;

extern "C" void forward(Tensor<T> x, Tensor<T> t, T* y) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index row = 0; row < rows; ++row) {
    float total = 0.0f;
    for (Index start = 0; start < n; start += kBlock) {
      const Index end = min(start + kBlock, n);
      float part = 0.0f;
      for (Index col = start; col < end; ++col) {
        const float logit = x.data[row * x.stride[0] + col * x.stride[1]];
        const float target = t.data[row * t.stride[0] + col * t.stride[1]];
        const float tail = log1pf(expf(-fabsf(logit)));
        part += (1.0f - target) * logit + (fmaxf(-logit, 0.0f) + tail);
      }
      total += part;
    }
    y[row] = total / n;
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, Tensor<T> t, const T*, float* dx, float* dt) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index row = 0; row < rows; ++row) {
    const float scale = g.data[row * g.stride[0]] / n;
    const Index base = row * n;
    for (Index col = 0; col < n; ++col) {
      const float logit = x.data[row * x.stride[0] + col * x.stride[1]];
      const float target = t.data[row * t.stride[0] + col * t.stride[1]];
      const float p = 1.0f / (1.0f + expf(-logit));
      dx[base + col] = (p - target) * scale;
      dt[base + col] = -logit * scale;
    }
  }
}
