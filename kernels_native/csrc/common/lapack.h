// LAPACK and BLAS, taken from SciPy on first use. Whatever is declared here may take the GIL for a
// moment, so use it before a parallel_for and not inside one.
#pragma once

#include <functional>
#include <limits>
#include <stdexcept>
#include <string>

#include "common/complex.h"

namespace opcheck {

using LapackInt = int;

// The routine of this name ("dsyevd", "sgemm") in scipy.linalg.cython_lapack or cython_blas. Every
// argument is a pointer, and there are no hidden string lengths.
void* find_routine(const std::string& name);

// The right to be inside BLAS, which takes a limited number of callers in the whole process. The
// constructor waits for it, so the GIL must have been released.
class BlasTurn {
 public:
  BlasTurn();
  ~BlasTurn();
  BlasTurn(const BlasTurn&) = delete;
  BlasTurn& operator=(const BlasTurn&) = delete;
};

// Every call to BLAS or LAPACK goes through this.
template <class Signature>
class Routine {
 public:
  explicit Routine(const std::string& name)
      : address_(reinterpret_cast<Signature*>(find_routine(name))) {}

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    const BlasTurn turn;
    address_(arguments...);
  }

 private:
  Signature* address_;
};

// routine<T, Signature>("syevd", "heevd") adds the letter of T to the real or the complex name.
template <class T, class Signature>
Routine<Signature> routine(const char* real_name, const char* complex_name = nullptr) {
  constexpr bool single = sizeof(Real<T>) == sizeof(float);
  const char letter = kIsComplex<T> ? (single ? 'c' : 'z') : (single ? 's' : 'd');
  const std::string name = kIsComplex<T> && complex_name ? complex_name : real_name;
  return Routine<Signature>(letter + name);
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

// A parallel_for over matrices of this order, whose body calls routines. Threads take whole
// matrices if there are enough; otherwise BLAS shares out each call.
void for_each_with_blas(Index count, Index order, Index grain,
                        const std::function<void(Index, Index)>& body);

}  // namespace opcheck
