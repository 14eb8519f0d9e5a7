// A product with 4-bit weights, of which each 32 share a scale and a zero point.
#include "kernel.h"

using T = float;
using Byte = unsigned char;
constexpr Index kBlock = 32;

extern "C" void forward(Tensor<T> x, Tensor<Byte> w, Tensor<T> s, Tensor<Byte> z, T* y) {
  const Index rows = x.size[0], n = w.size[0], depth = x.size[1];
  for (Index row = 0; row < rows; ++row) {
    for (Index col = 0; col < n; ++col) {
      float total = 0.0f;
      for (Index start = 0; start < depth; start += kBlock) {
        const Index group = start / kBlock;
        const float scale = s.data[col * s.stride[0] + group * s.stride[1]];
        const int zero = z.data[col * z.stride[0] + group * z.stride[1]];
        float part = 0.0f;
        for (Index lane = 0; lane < kBlock; ++lane) {
          const Index k = start + lane;
          const int pair = w.data[col * w.stride[0] + k / 2 * w.stride[1]];
          const int code = pair >> (k % 2 * 4) & 15;
          const float value = x.data[row * x.stride[0] + k * x.stride[1]];
          part += value * (code - zero);
        }
        total += part * scale;
      }
      const Index place = row * n + col;
      y[place] = total;
    }
  }
}
