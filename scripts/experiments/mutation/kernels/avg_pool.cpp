// The mean of 3 x 3 windows, two apart, with a border of zeros.
#include "kernel.h"

using T = float;

extern "C" void forward(Tensor<T> x, T* y) {
  const Index planes = x.size[0], height = x.size[1], width = x.size[2];
  const Index rows = (height + 1) / 2;
  const Index cols = (width + 1) / 2;
  for (Index plane = 0; plane < planes; ++plane) {
    const T* in = x.data + plane * x.stride[0];
    for (Index row = 0; row < rows; ++row) {
      for (Index col = 0; col < cols; ++col) {
        float total = 0.0f;
        for (Index i = 2 * row - 1; i <= 2 * row + 1; ++i) {
          for (Index j = 2 * col - 1; j <= 2 * col + 1; ++j) {
            const bool inside = i >= 0 && i < height && j >= 0 && j < width;
            total += load(in + i * x.stride[1] + j * x.stride[2], inside, 0.0f);
          }
        }
        y[(plane * rows + row) * cols + col] = total / 9.0f;
      }
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, const T*, float* dx) {
  const Index planes = x.size[0], height = x.size[1], width = x.size[2];
  const Index rows = g.size[1], cols = g.size[2];
  for (Index plane = 0; plane < planes; ++plane) {
    const T* seed = g.data + plane * g.stride[0];
    for (Index i = 0; i < height; ++i) {
      for (Index j = 0; j < width; ++j) {
        float total = 0.0f;
        for (Index row = i / 2; row < min((i + 3) / 2, rows); ++row) {
          for (Index col = j / 2; col < min((j + 3) / 2, cols); ++col) {
            total += seed[row * g.stride[1] + col * g.stride[2]];
          }
        }
        dx[(plane * height + i) * width + j] = total / 9.0f;
      }
    }
  }
}
