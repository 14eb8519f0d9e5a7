// Rotary embedding, on the two halves of each head.
#include "kernel.h"

using T = Bf16;

extern "C" void forward(Tensor<T> x, Tensor<T> cos, Tensor<T> sin, T* y) {
  const Index heads = x.size[0], n = x.size[1], half = x.size[2] / 2;
  for (Index head = 0; head < heads; ++head) {
    for (Index row = 0; row < n; ++row) {
      const T* in = x.data + head * x.stride[0] + row * x.stride[1];
      const Index base = (head * n + row) * 2 * half;
      for (Index d = 0; d < half; ++d) {
        const float c = cos.data[row * cos.stride[0] + d * cos.stride[1]];
        const float s = sin.data[row * sin.stride[0] + d * sin.stride[1]];
        const float a = in[d * x.stride[2]];
        const float b = in[(half + d) * x.stride[2]];
        y[base + d] = a * c - b * s;
        y[base + half + d] = b * c + a * s;
      }
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, Tensor<T> cos, Tensor<T> sin, const T*,
                         float* dx, float* dcos, float* dsin) {
  const Index heads = x.size[0], n = x.size[1], half = x.size[2] / 2;
  for (Index row = 0; row < n; ++row) {
    for (Index d = 0; d < half; ++d) {
      const float c = cos.data[row * cos.stride[0] + d * cos.stride[1]];
      const float s = sin.data[row * sin.stride[0] + d * sin.stride[1]];
      float of_cos = 0.0f;
      float of_sin = 0.0f;
      for (Index head = 0; head < heads; ++head) {
        const T* in = x.data + head * x.stride[0] + row * x.stride[1];
        const T* seed = g.data + head * g.stride[0] + row * g.stride[1];
        const Index base = (head * n + row) * 2 * half;
        const float a = in[d * x.stride[2]];
        const float b = in[(half + d) * x.stride[2]];
        const float p = seed[d * g.stride[2]];
        const float q = seed[(half + d) * g.stride[2]];
        dx[base + d] = p * c + q * s;
        dx[base + half + d] = q * c - p * s;
        of_cos += p * a + q * b;
        of_sin += q * a - p * b;
      }
      dcos[row * half + d] = of_cos;
      dsin[row * half + d] = of_sin;
    }
  }
}
