// A scaled lookup of rows. The backward pass adds into the table's gradient.
#include "kernel.h"

using T = float;
constexpr Index kBlock = 32;

extern "C" void forward(Tensor<Index> ids, Tensor<T> table, T* y) {
  const Index rows = ids.size[0], n = ids.size[1], width = table.size[1];
  const float scale = sqrtf(width);
  for (Index row = 0; row < rows; ++row) {
    for (Index col = 0; col < n; ++col) {
      const Index id = ids.data[row * ids.stride[0] + col * ids.stride[1]];
      const T* entry = table.data + id * table.stride[0];
      const Index base = (row * n + col) * width;
      for (Index start = 0; start < width; start += kBlock) {
        const Index end = min(start + kBlock, width);
        for (Index d = start; d < end; ++d) {
          y[base + d] = entry[d * table.stride[1]] * scale;
        }
      }
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<Index> ids, Tensor<T> table, const T*, float* dtable) {
  const Index rows = ids.size[0], n = ids.size[1], width = table.size[1];
  const float scale = sqrtf(width);
  for (Index place = 0; place < table.size[0] * width; ++place) {
    dtable[place] = 0.0f;
  }
  for (Index row = 0; row < rows; ++row) {
    for (Index col = 0; col < n; ++col) {
      const Index id = ids.data[row * ids.stride[0] + col * ids.stride[1]];
      const T* seed = g.data + row * g.stride[0] + col * g.stride[1];
      const Index base = id * width;
      for (Index d = 0; d < width; ++d) {
        const float pulled = seed[d * g.stride[2]] * scale;
        dtable[base + d] += pulled;
      }
    }
  }
}
