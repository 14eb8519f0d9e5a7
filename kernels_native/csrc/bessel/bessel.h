// The Bessel kernels on contiguous arrays.
#pragma once

#include "bessel/half.h"
#include "common/isa.h"

namespace opcheck::bessel {

enum class Operator { kI0, kI0e, kI1, kI1e };

// out = op(x), or cotangent * op'(x) if there is a cotangent. `out` may be one of the inputs, but
// must not overlap them otherwise. T is double, float, Float16 or BFloat16.
OPCHECK_DECLARE_PER_ISA(template <class T> void evaluate(Operator op, const T* x,
                                                         const T* cotangent, T* out, Index count);)

// out = weight * op''(x), likewise.
OPCHECK_DECLARE_PER_ISA(void second_derivative(Operator op, const double* x, const double* weight,
                                               double* out, Index count);)

}  // namespace opcheck::bessel
