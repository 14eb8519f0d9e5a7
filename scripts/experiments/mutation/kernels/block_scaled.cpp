// A float8 product. a has a scale for each 1 × 128 entries, and b for each 128 × 128.
#include "kernel.h"

using T = float;
constexpr Index kBlock = 128;

extern "C" void forward(Tensor<Fp8> a, Tensor<Fp8> b, Tensor<T> sa, Tensor<T> sb, T* y) {
  const Index rows = a.size[0], n = b.size[0], depth = a.size[1];
  for (Index row = 0; row < rows; ++row) {
    for (Index col = 0; col < n; ++col) {
      float total = 0.0f;
      for (Index start = 0; start < depth; start += kBlock) {
        const Index end = min(start + kBlock, depth), block = start / kBlock;
        float part = 0.0f;
        for (Index k = start; k < end; ++k) {
          const float left = a.data[row * a.stride[0] + k * a.stride[1]];
          const float right = b.data[col * b.stride[0] + k * b.stride[1]];
          part += left * right;
        }
        const float of_a = sa.data[row * sa.stride[0] + block * sa.stride[1]];
        const float of_b = sb.data[col / kBlock * sb.stride[0] + block * sb.stride[1]];
        total += part * of_a * of_b;
      }
      const Index place = row * n + col;
      y[place] = total;
    }
  }
}
