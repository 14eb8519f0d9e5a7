// The Huber loss of all entries: a grid-stride loop, and a tree over the lanes.
#include "kernel.h"

using T = float;
constexpr Index kBlock = 128;

extern "C" void forward(Tensor<T> x, Tensor<T> t, T* loss, float delta) {
  const Index n = x.size[1], count = x.size[0] * n;
  float partial[kBlock] = {};
  for (Index lane = 0; lane < kBlock; ++lane) {
    for (Index place = lane; place < count; place += kBlock) {
      const Index row = place / n;
      const Index col = place % n;
      const float target = t.data[row * t.stride[0] + col * t.stride[1]];
      const float gap = fabsf(x.data[row * x.stride[0] + col * x.stride[1]] - target);
      partial[lane] += gap < delta ? 0.5f * gap * gap : delta * (gap - 0.5f * delta);
    }
  }
  for (Index half = kBlock / 2; half >= 1; half /= 2) {
    for (Index lane = 0; lane < half; ++lane) {
      partial[lane] += partial[lane + half];
    }
  }
  *loss = partial[0] / count;
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, Tensor<T> t, const T*, float* dx, float* dt,
                         float delta) {
  const Index rows = x.size[0], n = x.size[1];
  const float scale = *g.data / (rows * n);
  for (Index row = 0; row < rows; ++row) {
    for (Index col = 0; col < n; ++col) {
      const float target = t.data[row * t.stride[0] + col * t.stride[1]];
      const float gap = x.data[row * x.stride[0] + col * x.stride[1]] - target;
      const float slope = fminf(fmaxf(gap, -delta), delta) * scale;
      const Index place = row * n + col;
      dx[place] = slope;
      dt[place] = -slope;
    }
  }
}
