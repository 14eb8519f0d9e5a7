// A linear layer in masked tiles. One routine serves the three products.
#include "kernel.h"

using T = Bf16;
constexpr Index kBlock = 16;

struct Matrix {
  const T* data;
  Index down, across;
};

template <class Out>
static void product(Matrix a, Matrix b, Matrix bias, Out* y, Index rows, Index cols, Index depth) {
  for (Index top = 0; top < rows; top += kBlock) {
    const Index height = min(kBlock, rows - top);
    for (Index left = 0; left < cols; left += kBlock) {
      float tile[kBlock][kBlock] = {};
      for (Index d = 0; d < depth; ++d) {
        float factors[kBlock];
        for (Index j = 0; j < kBlock; ++j) {
          const Index col = left + j;
          factors[j] = load(b.data + d * b.down + col * b.across, col < cols, 0.0f);
        }
        for (Index i = 0; i < height; ++i) {
          const float factor = a.data[(top + i) * a.down + d * a.across];
          for (Index j = 0; j < kBlock; ++j) {
            tile[i][j] += factor * factors[j];
          }
        }
      }
      for (Index i = 0; i < height; ++i) {
        for (Index j = 0; j < kBlock; ++j) {
          const Index col = left + j;
          const float shift = load(bias.data + col * bias.across, bias.data && col < cols, 0.0f);
          store(y + (top + i) * cols + col, tile[i][j] + shift, col < cols);
        }
      }
    }
  }
}

extern "C" void forward(Tensor<T> x, Tensor<T> w, Tensor<T> b, T* y) {
  const Matrix inputs{x.data, x.stride[0], x.stride[1]}, weights{w.data, w.stride[1], w.stride[0]};
  product(inputs, weights, {b.data, 0, b.stride[0]}, y, x.size[0], w.size[0], x.size[1]);
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, Tensor<T> w, Tensor<T>, const T*, float* dx,
                         float* dw, float* db) {
  const Index rows = x.size[0], cols = w.size[0], depth = x.size[1];
  const Matrix inputs{x.data, x.stride[0], x.stride[1]}, weights{w.data, w.stride[0], w.stride[1]};
  product({g.data, g.stride[0], g.stride[1]}, weights, {}, dx, rows, depth, cols);
  product({g.data, g.stride[1], g.stride[0]}, inputs, {}, dw, cols, depth, rows);
  for (Index col = 0; col < cols; ++col) {
    float total = 0.0f;
    for (Index row = 0; row < rows; ++row) {
      total += g.data[row * g.stride[0] + col * g.stride[1]];
    }
    db[col] = total;
  }
}
