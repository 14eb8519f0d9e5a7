// Attention of one query for each sequence, over a cache of pages.
#include "kernel.h"

using T = float;

extern "C" void forward(Tensor<T> q, Tensor<T> k, Tensor<T> v, Tensor<Index> table,
                        Tensor<Index> lengths, T* y) {
  const Index rows = q.size[0], width = q.size[1], page = k.size[1];
  const float scale = 1.0f / sqrtf(width);
  for (Index row = 0; row < rows; ++row) {
    const Index length = lengths.data[row * lengths.stride[0]];
    const Index base = row * width;
    float top = kLowest;
    float total = 0.0f;
    for (Index d = 0; d < width; ++d) {
      y[base + d] = 0.0f;
    }
    for (Index start = 0; start < length; start += page) {
      const Index id = table.data[row * table.stride[0] + start / page * table.stride[1]];
      for (Index lane = 0; lane < page && start + lane < length; ++lane) {
        const T* key = k.data + id * k.stride[0] + lane * k.stride[1];
        const T* value = v.data + id * v.stride[0] + lane * v.stride[1];
        float score = 0.0f;
        for (Index d = 0; d < width; ++d) {
          score += q.data[row * q.stride[0] + d * q.stride[1]] * key[d * k.stride[2]];
        }
        const float next = fmaxf(top, score * scale);
        const float kept = expf(top - next);
        const float weight = expf(score * scale - next);
        total = total * kept + weight;
        top = next;
        for (Index d = 0; d < width; ++d) {
          y[base + d] = y[base + d] * kept + weight * value[d * v.stride[2]];
        }
      }
    }
    for (Index d = 0; d < width && length; ++d) {
      y[base + d] = y[base + d] / total;
    }
  }
}
