// The CPU kernels of eigh, eigvalsh and their gradient.
#pragma once

#include "common/batch.h"
#include "common/complex.h"
#include "common/isa.h"

namespace opcheck::eigh {

// The order alone chooses the path, so a matrix gives the same bits in any batch.
inline constexpr Index kMaxLaneOrder = 64;
// Above this LAPACK's blocking and threads begin to pay.
inline constexpr Index kMaxOwnOrder = 384, kMaxOwnBaselineOrder = 160;
// Above this a real matrix is so far beyond the level 2 cache that LAPACK reduces it faster.
template <class T>
inline constexpr Index kMaxOwnReduction = sizeof(T) == 4 ? 1024 : 768;
inline constexpr Index kMaxLaneGradientOrder = 16;

// Thrown for the first matrix of the batch that has no result.
struct Failure {
  enum Reason { kNonFinite, kUnconverged, kPhase };
  Reason reason;
  Index position;
  int lapack_info = 0;
};

// The outputs are contiguous, and each eigenvector is too: V is column-major, as LAPACK leaves it.
template <class T>
struct Problem {
  MatrixBatch<const T> x;
  bool lower;
  Real<T>* values;
  T* vectors;  // Null for eigvalsh.
};

template <class T>
struct GradientProblem {
  MatrixBatch<const Real<T>> values, grad_values;
  MatrixBatch<const T> vectors, grad_vectors;
  bool through_vectors;  // If not, grad_vectors is not read.
  bool lower;
  T* grad_x;  // Contiguous and row-major.
};

// A real matrix as Q T Q^T, stored as in tridiagonal.h. The caller owns the memory.
template <class T>
struct Reduced {
  T *reflectors, *tau, *diagonal, *subdiagonal;
};

// An eigenvalue of the matrix is (one of T + offset) * scale.
template <class T>
struct Scaling {
  T offset, scale;
};

template <class T>
void solve(const Problem<T>& problem);
template <class T>
void differentiate(const GradientProblem<T>& problem);

// These work on the matrices in [begin, end), on the calling thread.
OPCHECK_DECLARE_PER_ISA(template <class T>
                        void solve_in_registers(const Problem<T>& problem, Index begin, Index end);
                        template <class T>
                        void differentiate_in_lanes(const GradientProblem<T>& problem, Index begin,
                                                    Index end);)
OPCHECK_DECLARE_PER_ISA(template <class T> Scaling<T> reduce_in_registers(const Problem<T>& problem,
                                                                          Index position,
                                                                          const Reduced<T>& out);)

}  // namespace opcheck::eigh
