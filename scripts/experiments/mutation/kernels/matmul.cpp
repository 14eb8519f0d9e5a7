// A batched product of matrices, whose sums are split into chunks that add to the result.
#include "kernel.h"

using T = float;
constexpr Index kBlock = 256;

struct Matrix {
  const T* data;
  Index down, across;
};

static void product(Matrix a, Matrix b, float* y, Index rows, Index cols, Index depth) {
  for (Index place = 0; place < rows * cols; ++place) {
    y[place] = 0.0f;
  }
  const Index chunks = (depth + kBlock - 1) / kBlock;
  for (Index chunk = 0; chunk < chunks; ++chunk) {
    const Index start = chunk * kBlock;
    const Index end = min(start + kBlock, depth);
    for (Index row = 0; row < rows; ++row) {
      for (Index col = 0; col < cols; ++col) {
        float part = 0.0f;
        for (Index d = start; d < end; ++d) {
          const float factor = a.data[row * a.down + d * a.across];
          part += factor * b.data[d * b.down + col * b.across];
        }
        y[row * cols + col] += part;
      }
    }
  }
}

extern "C" void forward(Tensor<T> a, Tensor<T> b, T* y) {
  const Index batches = a.size[0], rows = a.size[1], depth = a.size[2], cols = b.size[2];
  for (Index batch = 0; batch < batches; ++batch) {
    const Matrix left{a.data + batch * a.stride[0], a.stride[1], a.stride[2]};
    const Matrix right{b.data + batch * b.stride[0], b.stride[1], b.stride[2]};
    product(left, right, y + batch * rows * cols, rows, cols, depth);
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> a, Tensor<T> b, const T*, float* da, float* db) {
  const Index batches = a.size[0], rows = a.size[1], depth = a.size[2], cols = b.size[2];
  for (Index batch = 0; batch < batches; ++batch) {
    const Matrix seed{g.data + batch * g.stride[0], g.stride[1], g.stride[2]};
    const Matrix left{a.data + batch * a.stride[0], a.stride[2], a.stride[1]};
    const Matrix right{b.data + batch * b.stride[0], b.stride[2], b.stride[1]};
    product(seed, right, da + batch * rows * depth, rows, depth, cols);
    product(left, seed, db + batch * depth * cols, depth, cols, rows);
  }
}
