// The mean cross entropy of the rows whose label is not ignored.
#include "kernel.h"

using T = float;
constexpr Index kBlock = 256;

constexpr Index kIgnored = -100;

extern "C" void forward(Tensor<T> x, Tensor<Index> labels, T* loss, float* levels) {
  const Index rows = x.size[0], n = x.size[1];
  float losses = 0.0f;
  Index used = 0;
  for (Index row = 0; row < rows; ++row) {
    const Index label = labels.data[row * labels.stride[0]];
    if (label == kIgnored) continue;
    const T* in = x.data + row * x.stride[0];
    float top = kLowest;
    float total = 0.0f;
    for (Index start = 0; start < n; start += kBlock) {
      const Index end = min(start + kBlock, n);
      float next = top;
      for (Index col = start; col < end; ++col) {
        next = fmaxf(next, in[col * x.stride[1]]);
      }
      float part = 0.0f;
      for (Index col = start; col < end; ++col) {
        part += expf(in[col * x.stride[1]] - next);
      }
      total = total * expf(top - next) + part;
      top = next;
    }
    levels[row] = top + logf(total);
    losses += levels[row] - in[label * x.stride[1]];
    used += 1;
  }
  *loss = losses / used;
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, Tensor<Index> labels, const T*,
                         const float* levels, float* dx) {
  const Index rows = x.size[0], n = x.size[1];
  Index used = 0;
  for (Index row = 0; row < rows; ++row) {
    used += labels.data[row * labels.stride[0]] != kIgnored;
  }
  const float scale = *g.data / used;
  for (Index row = 0; row < rows; ++row) {
    const Index label = labels.data[row * labels.stride[0]];
    for (Index col = 0; col < n; ++col) {
      float slope = 0.0f;
      if (label != kIgnored) {
        const float p = expf(x.data[row * x.stride[0] + col * x.stride[1]] - levels[row]);
        slope = (col == label ? p - 1.0f : p) * scale;
      }
      dx[row * n + col] = slope;
    }
  }
}
