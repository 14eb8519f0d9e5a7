// i0e(x) = exp(-|x|) I0(x): the power series up to |x| = 20, and the asymptotic series beyond.

#include <cmath>

namespace {

using Wide = long double;  // Its extra bits absorb the rounding of some forty terms.
constexpr Wide kNegligible = 1e-18L;

Wide power_series(Wide x) {
  Wide term = 1, sum = 1;
  for (int k = 1; term > kNegligible * sum; ++k) {
    term *= x * x / (4 * k * k);
    sum += term;
  }
  return sum * std::exp(-x);
}

// The series diverges, but from x = 20 on its terms become negligible before they grow again.
Wide asymptotic_series(Wide x) {
  Wide term = 1, sum = 1;
  for (int k = 1; term > kNegligible * sum; ++k) {
    term *= (2 * k - 1) * (2 * k - 1) / (8 * k * x);
    sum += term;
  }
  return sum / std::sqrt(2 * std::acos(-1.0L)) / std::sqrt(x);
}

}  // namespace

extern "C" void i0e(double* values, long count) {
  for (long i = 0; i < count; ++i) {
    const Wide x = std::fabs(values[i]);
    values[i] = x <= 20 ? power_series(x) : asymptotic_series(x);
  }
}
