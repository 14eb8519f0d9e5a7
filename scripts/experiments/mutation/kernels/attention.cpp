// Causal flash attention. The backward pass recomputes the weights.
#include "kernel.h"

using T = Bf16;
constexpr Index kBlock = 32;

static float dot(const T* a, Index a_step, const T* b, Index b_step, Index depth) {
  float total = 0.0f;
  for (Index d = 0; d < depth; ++d) {
    total += a[d * a_step] * b[d * b_step];
  }
  return total;
}

extern "C" void forward(Tensor<T> q, Tensor<T> k, Tensor<T> v, T* y, float* outs, float* levels) {
  const Index heads = q.size[0], n = q.size[1], depth = q.size[2];
  const float scale = 1.0f / sqrtf(depth);
  for (Index head = 0; head < heads; ++head) {
    const T* keys = k.data + head * k.stride[0];
    const T* values = v.data + head * v.stride[0];
    for (Index row = 0; row < n; ++row) {
      const T* query = q.data + head * q.stride[0] + row * q.stride[1];
      const Index base = (head * n + row) * depth;
      for (Index d = 0; d < depth; ++d) {
        outs[base + d] = 0.0f;
      }
      float top = -kInf;
      float total = 0.0f;
      for (Index start = 0; start <= row; start += kBlock) {
        const Index count = min(kBlock, row + 1 - start);
        float scores[kBlock];
        float next = top;
        for (Index lane = 0; lane < count; ++lane) {
          const T* key = keys + (start + lane) * k.stride[1];
          scores[lane] = dot(query, q.stride[2], key, k.stride[2], depth) * scale;
          next = fmaxf(next, scores[lane]);
        }
        const float fade = expf(top - next);
        total *= fade;
        for (Index d = 0; d < depth; ++d) {
          outs[base + d] *= fade;
        }
        for (Index lane = 0; lane < count; ++lane) {
          const float p = expf(scores[lane] - next);
          total += p;
          for (Index d = 0; d < depth; ++d) {
            outs[base + d] += p * values[(start + lane) * v.stride[1] + d * v.stride[2]];
          }
        }
        top = next;
      }
      levels[head * n + row] = top + logf(total);
      for (Index d = 0; d < depth; ++d) {
        y[base + d] = outs[base + d] / total;
      }
    }
  }
}

extern "C" void backward(Tensor<T> g, Tensor<T> q, Tensor<T> k, Tensor<T> v, const T* y,
                         const float*, const float* levels, float* dq, float* dk, float* dv) {
  const Index heads = q.size[0], n = q.size[1], depth = q.size[2];
  const float scale = 1.0f / sqrtf(depth);
  for (Index place = 0; place < heads * n * depth; ++place) {
    dq[place] = 0.0f;
    dk[place] = 0.0f;
    dv[place] = 0.0f;
  }
  for (Index head = 0; head < heads; ++head) {
    for (Index row = 0; row < n; ++row) {
      const T* query = q.data + head * q.stride[0] + row * q.stride[1];
      const T* seed = g.data + head * g.stride[0] + row * g.stride[1];
      const Index base = (head * n + row) * depth;
      const float delta = dot(seed, g.stride[2], y + base, 1, depth);
      for (Index col = 0; col <= row; ++col) {
        const T* key = k.data + head * k.stride[0] + col * k.stride[1];
        const T* value = v.data + head * v.stride[0] + col * v.stride[1];
        const Index other = (head * n + col) * depth;
        const float score = dot(query, q.stride[2], key, k.stride[2], depth) * scale;
        const float p = expf(score - levels[head * n + row]);
        const float pulled = dot(seed, g.stride[2], value, v.stride[2], depth);
        const float slope = p * (pulled - delta) * scale;
        for (Index d = 0; d < depth; ++d) {
          dq[base + d] += slope * key[d * k.stride[2]];
          dk[other + d] += slope * query[d * q.stride[2]];
          dv[other + d] += p * seed[d * g.stride[2]];
        }
      }
    }
  }
}
