// The layout of DLPack 1.x's records, and of the table of C functions through which a framework
// lends and adopts tensors. Using it needs none of torch's headers or libraries.
#pragma once

#include <cstdint>

namespace opcheck::dlpack {

inline constexpr std::uint32_t kMajorVersion = 1;
inline constexpr std::int32_t kCpu = 1;

struct Dtype {
  enum Kind : std::uint8_t { kFloat = 2, kBfloat = 4, kComplex = 5 };
  Kind kind;
  std::uint8_t bits;
  std::uint16_t lanes = 1;

  bool operator==(const Dtype&) const = default;
};

// Strides count elements.
struct View {
  void* data;
  std::int32_t device_type, device_number, rank;
  Dtype dtype;
  const std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

struct Owner {
  std::uint32_t major_version, minor_version;
  void* context;
  void (*release)(Owner*);
  std::uint64_t flags;
  View view;
};

// Each function returns 0, or sets a Python error.
struct Exchange {
  std::uint32_t major_version, minor_version;
  const void* unused[3];
  int (*adopt)(Owner*, void** python_object);
  int (*lend)(void* python_object, View*);  // May be null.
};

}  // namespace opcheck::dlpack
