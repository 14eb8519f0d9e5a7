// The unbiased variance of each column, in two passes over masked tiles.
#include "kernel.h"

using T = float;
constexpr Index kBlock = 32;

extern "C" void forward(Tensor<T> x, T* y, float* means) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index start = 0; start < n; start += kBlock) {
    const Index width = min(kBlock, n - start);
    float totals[kBlock] = {};
    for (Index row = 0; row < rows; ++row) {
      for (Index lane = 0; lane < width; ++lane) {
        totals[lane] += x.data[row * x.stride[0] + (start + lane) * x.stride[1]];
      }
    }
    for (Index lane = 0; lane < width; ++lane) {
      means[start + lane] = totals[lane] / rows;
    }
    float squares[kBlock] = {};
    for (Index row = 0; row < rows; ++row) {
      for (Index lane = 0; lane < width; ++lane) {
        const Index col = start + lane;
        const float centred = x.data[row * x.stride[0] + col * x.stride[1]] - means[col];
        squares[lane] += centred * centred;
      }
    }
    for (Index lane = 0; lane < kBlock; ++lane) {
      store(y + start + lane, squares[lane] / (rows - 1.0f), lane < width);
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, const T*, const float* means, float* dx) {
  const Index rows = x.size[0], n = x.size[1];
  const float scale = 2.0f / (rows - 1.0f);
  for (Index row = 0; row < rows; ++row) {
    const Index base = row * n;
    for (Index col = 0; col < n; ++col) {
      const float centred = x.data[row * x.stride[0] + col * x.stride[1]] - means[col];
      dx[base + col] = g.data[col * g.stride[0]] * scale * centred;
    }
  }
}
