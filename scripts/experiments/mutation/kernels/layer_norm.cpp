// Layer norm, merging the moments of blocks as Chan's formula does.
#include "kernel.h"

using T = float;
constexpr Index kBlock = 64;

extern "C" void forward(Tensor<T> x, Tensor<T> w, Tensor<T> b, T* y, float* means, float* scales,
                        float eps) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index row = 0; row < rows; ++row) {
    const T* in = x.data + row * x.stride[0];
    float mean = 0.0f;
    float squares = 0.0f;
    for (Index start = 0; start < n; start += kBlock) {
      const Index end = min(start + kBlock, n);
      const Index count = end - start;
      float total = 0.0f;
      for (Index col = start; col < end; ++col) {
        total += in[col * x.stride[1]];
      }
      const float own = total / count;
      for (Index col = start; col < end; ++col) {
        const float centred = in[col * x.stride[1]] - own;
        squares += centred * centred;
      }
      const float gap = own - mean;
      const float share = float(count) / end;
      mean += gap * share;
      squares += gap * start * share * gap;
    }
    const float scale = 1.0f / sqrtf(squares / n + eps);
    means[row] = mean;
    scales[row] = scale;
    for (Index col = 0; col < n; ++col) {
      const float normed = (in[col * x.stride[1]] - mean) * scale;
      y[row * n + col] = normed * w.data[col * w.stride[0]] + b.data[col * b.stride[0]];
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, Tensor<T> w, Tensor<T>, const T*,
                         const float* means, const float* scales, float* dx, float* dw, float* db,
                         float) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index col = 0; col < n; ++col) {
    dw[col] = 0.0f;
    db[col] = 0.0f;
  }
  for (Index row = 0; row < rows; ++row) {
    const T* in = x.data + row * x.stride[0];
    float level = 0.0f;
    float along = 0.0f;
    for (Index col = 0; col < n; ++col) {
      const float seed = g.data[row * g.stride[0] + col * g.stride[1]];
      const float normed = (in[col * x.stride[1]] - means[row]) * scales[row];
      const float pulled = seed * w.data[col * w.stride[0]];
      level += pulled;
      along += pulled * normed;
      dw[col] += seed * normed;
      db[col] += seed;
      dx[row * n + col] = pulled;
    }
    for (Index col = 0; col < n; ++col) {
      const float normed = (in[col * x.stride[1]] - means[row]) * scales[row];
      const Index place = row * n + col;
      dx[place] = scales[row] * (dx[place] - (level + normed * along) / n);
    }
  }
}
