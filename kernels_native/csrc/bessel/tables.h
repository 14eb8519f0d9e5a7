// The layout of the tables in coefficients.h. Kernels read a row two entries at a time.
#pragma once

#include "common/macros.h"

// A table is a function's static, the one form of constant array that host and device both accept.
#define OPCHECK_BESSEL_TABLE(Row, name, count, ...)            \
  OPCHECK_INLINE const Row* name() {                           \
    alignas(64) static constexpr Row rows[count]{__VA_ARGS__}; \
    return rows;                                               \
  }

namespace opcheck::bessel {

constexpr int kDegree = 9;

// A polynomial's coefficients from the constant upward, then the constant again as head and rest.
struct Piece {
  double entries[kDegree + 3];
};

// A cubic's coefficients from the constant upward.
struct Cubic {
  double entries[4];
};

// A power of two with a fractional exponent, as head and rest.
struct Power {
  double entries[2];
};

// One number for each piece of permuted.h: two AVX-512 registers.
template <class T>
struct Column {
  T entries[128 / sizeof(T)];
};

template <class T>
struct PermutedTables;

}  // namespace opcheck::bessel
