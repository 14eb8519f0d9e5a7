// Quantises each row to float8, with a scale of its own.
#include "kernel.h"

using T = Bf16;
constexpr Index kBlock = 32;

extern "C" void forward(Tensor<T> x, Fp8* q, float* scales, float eps) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index row = 0; row < rows; ++row) {
    const T* line = x.data + row * x.stride[0];
    float top = 0.0f;
    for (Index start = 0; start < n; start += kBlock) {
      for (Index lane = 0; lane < kBlock; ++lane) {
        const Index col = start + lane;
        const float size = fabsf(load(line + col * x.stride[1], col < n, 0.0f));
        top = size > top || size != size ? size : top;
      }
    }
    const float scale = (top < eps ? eps : top) / 448.0f;
    const float inverse = 1.0f / scale;
    const Index base = row * n;
    scales[row] = scale;
    for (Index start = 0; start < n; start += kBlock) {
      for (Index lane = 0; lane < kBlock; ++lane) {
        const Index col = start + lane;
        const float scaled = load(line + col * x.stride[1], col < n, 0.0f) * inverse;
        store(q + base + col, scaled, col < n);
      }
    }
  }
}
