// What the benchmark's kernels share. It is never mutated, and includes nothing, to compile fast.
#pragma once

using Index = long;
constexpr float kInf = __builtin_inff();
constexpr float kLowest = -__FLT_MAX__;

extern "C" {
float expf(float), exp2f(float), logf(float), log2f(float), log1pf(float), sqrtf(float);
float tanhf(float), fabsf(float), fmaxf(float, float), fminf(float, float);
}

struct Bf16 {
  unsigned short bits;
  Bf16() = default;
  Bf16(float x) {
    const unsigned wide = __builtin_bit_cast(unsigned, x);
    bits = x != x ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return __builtin_bit_cast(float, unsigned{bits} << 16); }
  void operator+=(float x) { *this = *this + x; }
  void operator*=(float x) { *this = *this * x; }
};

// float8_e4m3fn. It rounds to the nearest even code, and gives NaN where that is past 448.
struct Fp8 {
  unsigned char bits;
  Fp8() = default;
  Fp8(float x) {
    const unsigned wide = __builtin_bit_cast(unsigned, x), size = wide & 0x7fffffff;
    const unsigned normal = (size + 0x7ffff + (size >> 20 & 1) >> 20) - (120 << 3);
    const unsigned subnormal = __builtin_bit_cast(unsigned, fabsf(x) + 16384.0f) & 15;
    const unsigned code = fabsf(x) < 0x1p-6f ? subnormal : normal;
    bits = (wide >> 24 & 0x80) | (code < 0x7f ? code : 0x7f);
  }
  operator float() const {
    const unsigned code = bits & 0x7f;
    const float size = code < 8 ? code * 0x1p-9f : __builtin_bit_cast(float, code + 960 << 20);
    return code == 0x7f ? __builtin_nanf("") : bits & 0x80 ? -size : size;
  }
};

// An argument, in any layout. Results are plain pointers to packed memory that was not cleared.
template <class T>
struct Tensor {
  const T* data;
  Index size[4], stride[4];
};

template <class T>
inline float load(const T* place, bool mask, float other) {
  return mask ? float(*place) : other;
}

template <class T>
inline void store(T* place, float value, bool mask) {
  if (mask) *place = value;
}

inline Index min(Index a, Index b) { return a < b ? a : b; }

template <class T, Index N>
inline float sum(const T (&lanes)[N]) {
  float total = 0;
  for (float lane : lanes) total += lane;
  return total;
}
