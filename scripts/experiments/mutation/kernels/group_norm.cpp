// Group norm with four groups and a weight, in two passes.
#include "kernel.h"

using T = Bf16;

constexpr Index kGroups = 4;

extern "C" void forward(Tensor<T> x, Tensor<T> w, T* y, float* means, float* scales, float eps) {
  const Index batches = x.size[0], channels = x.size[1], n = x.size[2];
  const Index members = channels / kGroups;
  const Index count = members * n;
  for (Index unit = 0; unit < batches * kGroups; ++unit) {
    const Index first = unit % kGroups * members;
    const T* in = x.data + unit / kGroups * x.stride[0] + first * x.stride[1];
    float total = 0.0f;
    for (Index place = 0; place < count; ++place) {
      total += in[place / n * x.stride[1] + place % n * x.stride[2]];
    }
    const float mean = total / count;
    float squares = 0.0f;
    for (Index place = 0; place < count; ++place) {
      const float centred = in[place / n * x.stride[1] + place % n * x.stride[2]] - mean;
      squares += centred * centred;
    }
    const float scale = 1.0f / sqrtf(squares / count + eps);
    means[unit] = mean;
    scales[unit] = scale;
    for (Index member = 0; member < members; ++member) {
      const float factor = scale * w.data[(first + member) * w.stride[0]];
      for (Index col = 0; col < n; ++col) {
        const float centred = in[member * x.stride[1] + col * x.stride[2]] - mean;
        y[unit * count + member * n + col] = centred * factor;
      }
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, Tensor<T> w, const T*, const float* means,
                         const float* scales, float* dx, float* dw, float) {
  const Index batches = x.size[0], channels = x.size[1], n = x.size[2];
  const Index members = channels / kGroups;
  const Index count = members * n;
  for (Index channel = 0; channel < channels; ++channel) {
    dw[channel] = 0.0f;
  }
  for (Index unit = 0; unit < batches * kGroups; ++unit) {
    const Index first = unit % kGroups * members;
    const T* in = x.data + unit / kGroups * x.stride[0] + first * x.stride[1];
    const T* seeds = g.data + unit / kGroups * g.stride[0] + first * g.stride[1];
    float level = 0.0f;
    float along = 0.0f;
    for (Index member = 0; member < members; ++member) {
      const float weight = w.data[(first + member) * w.stride[0]];
      for (Index col = 0; col < n; ++col) {
        const float seed = seeds[member * g.stride[1] + col * g.stride[2]];
        const float centred = in[member * x.stride[1] + col * x.stride[2]] - means[unit];
        const float part = seed * centred * scales[unit];
        level += seed * weight;
        along += part * weight;
        dw[first + member] += part;
        dx[unit * count + member * n + col] = seed * weight;
      }
    }
    for (Index place = 0; place < count; ++place) {
      const float centred = in[place / n * x.stride[1] + place % n * x.stride[2]] - means[unit];
      const float common = (level + centred * scales[unit] * along) / count;
      dx[unit * count + place] = scales[unit] * (dx[unit * count + place] - common);
    }
  }
}
