// The 16-bit floats, to and from float32, without branches so that loops over them vectorise.
#pragma once

#include <cstdint>
#include <cstring>

#include "common/macros.h"

namespace opcheck::bessel {

struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

inline namespace OPCHECK_TARGET {

OPCHECK_INLINE std::uint32_t bits_of(float x) {
  std::uint32_t bits;
  std::memcpy(&bits, &x, sizeof x);
  return bits;
}

OPCHECK_INLINE float float_of(std::uint32_t bits) {
  float x;
  std::memcpy(&x, &bits, sizeof x);
  return x;
}

OPCHECK_INLINE std::uint32_t blend(bool condition, std::uint32_t yes, std::uint32_t no) {
  return no ^ ((yes ^ no) & (0u - condition));
}

OPCHECK_INLINE void convert(BFloat16 from, float& to) {
  to = float_of(std::uint32_t{from.bits} << 16);
}

// Rounds to nearest, ties to even.
OPCHECK_INLINE void convert(float from, BFloat16& to) {
  const std::uint32_t bits = bits_of(from);
  const bool nan = (bits & 0x7fffffff) > 0x7f800000;
  to.bits = (nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

OPCHECK_INLINE void convert(Float16 from, float& to) {
  const std::uint32_t size = from.bits & 0x7fffu;
  // The product moves the exponent to float32's bias, and normalises a subnormal.
  const std::uint32_t finite = bits_of(float_of(size << 13) * 0x1p112f);
  to = float_of(finite | blend(size >= 0x7c00, 0x7f800000, 0) | (from.bits & 0x8000u) << 16);
}

// Rounds to nearest, ties to even.
OPCHECK_INLINE void convert(float from, Float16& to) {
  const std::uint32_t size = bits_of(from) & 0x7fffffff;
  // Beside 0.5, a unit in float32's last place is float16's least subnormal.
  const std::uint32_t subnormal = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
  const std::uint32_t normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  std::uint32_t result = blend(size < bits_of(0x1p-14f), subnormal, normal);
  result = blend(size >= bits_of(0x1p16f), 0x7c00, result);
  result = blend(size > 0x7f800000, 0x7e00, result);
  to.bits = result | (bits_of(from) >> 16 & 0x8000);
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::bessel
