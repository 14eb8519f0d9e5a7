// LAPACK and BLAS, taken from SciPy on first use. Whatever is declared here may take the GIL for a
// moment, so use it before a parallel_for and not inside one.
#pragma once

#include <limits>
#include <stdexcept>
#include <string>

#include "common/complex.h"

namespace opcheck {

using LapackInt = int;

// The routine of this name ("dsyevd", "sgemm") in scipy.linalg.cython_lapack or cython_blas. Every
// argument is a pointer, and there are no hidden string lengths.
void* find_routine(const std::string& name);

// routine<T, Signature>("syevd", "heevd") adds the letter of T to the real or the complex name.
template <class T, class Signature>
Signature* routine(const char* real_name, const char* complex_name = nullptr) {
  constexpr bool single = sizeof(Real<T>) == sizeof(float);
  const char letter = kIsComplex<T> ? (single ? 'c' : 'z') : (single ? 's' : 'd');
  const std::string name = kIsComplex<T> && complex_name ? complex_name : real_name;
  return reinterpret_cast<Signature*>(find_routine(letter + name));
}

inline LapackInt lapack_int(Index value) {
  if (value > std::numeric_limits<LapackInt>::max()) {
    throw std::length_error("a size of " + std::to_string(value) +
                            " is too large for LAPACK's 32-bit integers");
  }
  return static_cast<LapackInt>(value);
}

// While this lives BLAS uses `count` threads: 1 around a parallel_for, num_threads() around a
// single large call. Afterwards the process has its own setting back. They do not nest.
class BlasThreads {
 public:
  explicit BlasThreads(int count);
  ~BlasThreads();
  BlasThreads(const BlasThreads&) = delete;
  BlasThreads& operator=(const BlasThreads&) = delete;
};

}  // namespace opcheck
