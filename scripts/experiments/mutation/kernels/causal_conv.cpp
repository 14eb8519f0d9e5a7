// A causal convolution in time, with a filter for each channel.
#include "kernel.h"

using T = float;

extern "C" void forward(Tensor<T> x, Tensor<T> w, Tensor<T> b, T* y) {
  const Index batches = x.size[0], channels = x.size[1], n = x.size[2], taps = w.size[1];
  for (Index batch = 0; batch < batches; ++batch) {
    for (Index channel = 0; channel < channels; ++channel) {
      const T* in = x.data + batch * x.stride[0] + channel * x.stride[1];
      const T* filter = w.data + channel * w.stride[0];
      const Index base = (batch * channels + channel) * n;
      for (Index time = 0; time < n; ++time) {
        float total = 0.0f;
        for (Index tap = 0; tap < taps; ++tap) {
          const Index source = time + tap - (taps - 1);
          total += load(in + source * x.stride[2], source >= 0, 0.0f) * filter[tap * w.stride[1]];
        }
        y[base + time] = total + b.data[channel * b.stride[0]];
      }
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> x, Tensor<T> w, Tensor<T>, const T*, float* dx,
                         float* dw, float* db) {
  const Index batches = x.size[0], channels = x.size[1], n = x.size[2], taps = w.size[1];
  for (Index channel = 0; channel < channels; ++channel) {
    const T* filter = w.data + channel * w.stride[0];
    for (Index tap = 0; tap < taps; ++tap) {
      dw[channel * taps + tap] = 0.0f;
    }
    float of_bias = 0.0f;
    for (Index batch = 0; batch < batches; ++batch) {
      const T* in = x.data + batch * x.stride[0] + channel * x.stride[1];
      const T* seed = g.data + batch * g.stride[0] + channel * g.stride[1];
      const Index base = (batch * channels + channel) * n;
      for (Index time = 0; time < n; ++time) {
        float total = 0.0f;
        for (Index tap = 0; tap < taps; ++tap) {
          const Index target = time + (taps - 1) - tap;
          const float pulled = load(seed + target * g.stride[2], target < n, 0.0f);
          total += pulled * filter[tap * w.stride[1]];
          dw[channel * taps + tap] += pulled * in[time * x.stride[2]];
        }
        dx[base + time] = total;
        of_bias += seed[time * g.stride[2]];
      }
    }
    db[channel] = of_bias;
  }
}
