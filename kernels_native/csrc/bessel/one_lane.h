// The lanes of narrow.h and wide.h for a single value, as a CUDA thread has.
#pragma once

#include <cstdint>
#include <cstring>

#include "common/macros.h"

namespace opcheck::bessel {
inline namespace OPCHECK_TARGET {

struct OneLane {
  using Real = double;
  using Bits = std::uint64_t;
  struct Pair {
    Real first, second;
  };

  static OPCHECK_INLINE Real splat(double value) { return value; }

  static OPCHECK_INLINE Bits bits(Real x) {
    Bits result;
    std::memcpy(&result, &x, sizeof x);
    return result;
  }
  static OPCHECK_INLINE Real real(Bits x) {
    Real result;
    std::memcpy(&result, &x, sizeof x);
    return result;
  }

  // A row of a table for each lane; then entries k and k + 1 of those rows.
  static OPCHECK_INLINE const double* rows(const void* table, Bits byte_offset) {
    return static_cast<const double*>(table) + byte_offset / sizeof(double);
  }
  static OPCHECK_INLINE Pair pair(const double* row, int k) { return {row[k], row[k + 1]}; }
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::bessel
