// MXFP4: blocks of 32 share a power of two, and two 4-bit codes share a byte.
#include "kernel.h"

using T = Bf16;
constexpr Index kBlock = 32;

static int code_of(float value) {
  const float size = fabsf(value);
  int code = value < 0.0f ? 8 : 0;
  code += (size > 0.25f) + (size >= 0.75f) + (size > 1.25f) + (size >= 1.75f);
  code += (size > 2.5f) + (size >= 3.5f) + (size > 5.0f);
  return code;
}

extern "C" void forward(Tensor<T> x, unsigned char* q, unsigned char* scales) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index row = 0; row < rows; ++row) {
    for (Index start = 0; start < n; start += kBlock) {
      const Index base = row * n + start;
      float values[kBlock] = {};
      float top = 0.0f;
      for (Index lane = 0; lane < kBlock; ++lane) {
        values[lane] = x.data[row * x.stride[0] + (start + lane) * x.stride[1]];
        top = fmaxf(top, fabsf(values[lane]));
      }
      const int exponent = int(__builtin_bit_cast(unsigned, top) >> 23) - 2;
      const int biased = exponent < 1 ? 1 : exponent;
      const float inverse = exp2f(127.0f - biased);
      scales[base / kBlock] = biased;
      for (Index lane = 0; lane < kBlock; lane += 2) {
        const int low = code_of(values[lane] * inverse), high = code_of(values[lane + 1] * inverse);
        q[(base + lane) / 2] = low + high * 16;
      }
    }
  }
}
