// A running sum: each block is scanned by doubling, and a carry joins the blocks.
#include "kernel.h"

using T = Bf16;
constexpr Index kBlock = 64;

template <class Out>
static void scan(const T* in, Index in_step, Out* out, Index out_step, Index n) {
  float carry = 0.0f;
  for (Index start = 0; start < n; start += kBlock) {
    float values[kBlock];
    for (Index lane = 0; lane < kBlock; ++lane) {
      const Index col = start + lane;
      values[lane] = load(in + col * in_step, col < n, 0.0f);
    }
    for (Index reach = 1; reach < kBlock; reach *= 2) {
      for (Index lane = kBlock - 1; lane >= reach; --lane) {
        values[lane] += values[lane - reach];
      }
    }
    for (Index lane = 0; lane < kBlock; ++lane) {
      const Index col = start + lane;
      store(out + col * out_step, values[lane] + carry, col < n);
    }
    carry += values[kBlock - 1];
  }
}

extern "C" void forward(Tensor<T> x, T* y) {
  const Index rows = x.size[0], n = x.size[1];
  for (Index row = 0; row < rows; ++row) {
    scan(x.data + row * x.stride[0], x.stride[1], y + row * n, 1, n);
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T>, const T*, float* dx) {
  const Index rows = g.size[0], n = g.size[1];
  const Index last = n - 1;
  for (Index row = 0; row < rows; ++row) {
    const T* seed = g.data + row * g.stride[0] + last * g.stride[1];
    scan(seed, -g.stride[1], dx + row * n + last, -1, n);
  }
}
