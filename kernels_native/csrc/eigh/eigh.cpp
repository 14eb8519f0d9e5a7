// Chooses a path by the order of the matrices and shares the batch among threads. Large matrices go
// to LAPACK, in part or whole, and their gradients to gemm.
#include "eigh/eigh.h"

#include <algorithm>
#include <cmath>

#include "common/buffer.h"
#include "common/lapack.h"
#include "common/parallel.h"
#include "eigh/groups.h"
#include "ormqr/ormqr.h"

namespace opcheck::eigh {
namespace {

// Without them, BLAS may well have wider vectors than our own code.
bool has_wide_vectors() { return active_vector_bytes() > 16; }

// Matrices to a thread: about 100 us of work, and whole registers on every instruction set.
Index lane_grain(Index n) { return n > kMaxLaneOrder ? 1 : 16 * ceil_div(4096, n * n * (n + 16)); }

void for_each_large(Index count, Index n, const std::function<void(Index, Index)>& body) {
  for_each_with_blas(count, n, ceil_div(Index{1} << 18, n * n * n), body);
}

template <class T>
class Syevd {
  using R = Real<T>;
  using Int = LapackInt;
  using ForReal = void(const char*, const char*, const Int*, T*, const Int*, R*, T*, const Int*,
                       Int*, const Int*, Int*);
  using ForComplex = void(const char*, const char*, const Int*, T*, const Int*, R*, T*, const Int*,
                          R*, const Int*, Int*, const Int*, Int*);
  using Signature = std::conditional_t<kIsComplex<T>, ForComplex, ForReal>;

 public:
  struct Sizes {
    Int work, real_work, int_work;
  };

  Syevd(Index n, bool with_vectors, char uplo)
      : routine_(routine<T, Signature>("syevd", "heevd")),
        job_(with_vectors ? 'V' : 'N'),
        uplo_(uplo),
        n_(lapack_int(n)) {
    // LAPACK's own sum for the workspace would overflow without a word.
    if (with_vectors) lapack_int(2 * n * n + 6 * n + 1);

    // With sizes of -1 the routine computes nothing and reports the workspace that it wants.
    T matrix{}, work{};
    R values{}, real_work{};
    Int int_work = 0;
    run(&matrix, &values, &work, &real_work, &int_work, {-1, -1, -1});
    sizes = {round_up(real_part(work)), round_up(real_work), int_work};
  }

  Int run(T* a, R* w, T* work, R* real_work, Int* int_work, Sizes size) const {
    Int info = 0;
    if constexpr (kIsComplex<T>) {
      routine_(&job_, &uplo_, &n_, a, &n_, w, work, &size.work, real_work, &size.real_work,
               int_work, &size.int_work, &info);
    } else {
      routine_(&job_, &uplo_, &n_, a, &n_, w, work, &size.work, int_work, &size.int_work, &info);
    }
    return info;
  }

  Sizes sizes;

 private:
  // A size comes back as a floating-point number, and float32 may have rounded it down.
  static Int round_up(R size) {
    return lapack_int(static_cast<Index>(std::nextafter(size, 2 * size)));
  }

  Routine<Signature> routine_;
  char job_, uplo_;
  Int n_;
};

// Copies the conjugate of one triangle into the same triangle of a row-major matrix, and says
// whether it is finite.
template <class T>
bool copy_triangle(MatrixView<const T> x, bool lower, T* a) {
  const Index n = x.rows;
  bool finite = true;
  for (Index i = 0; i < n; ++i) {
    for (Index j = lower ? 0 : i; j < (lower ? i + 1 : n); ++j) {
      const T entry = i == j ? from_real<T>(real_part(x(i, j))) : conjugate(x(i, j));
      finite &= std::isfinite(real_part(entry)) && std::isfinite(imag_part(entry));
      a[i * n + j] = entry;
    }
  }
  return finite;
}

template <class T>
void solve_with_lapack(const Problem<T>& problem) {
  const Index n = problem.x.rows();
  // LAPACK is column-major, so it sees the row-major copy transposed: the stored triangle swaps,
  // and the conjugate of a Hermitian matrix becomes the matrix itself. Nothing is moved to do so.
  const Syevd<T> syevd(n, problem.vectors != nullptr, problem.lower ? 'U' : 'L');

  for_each_large(problem.x.count(), n, [&](Index begin, Index end) {
    const Buffer<T> work(syevd.sizes.work), scratch(problem.vectors ? 0 : n * n);
    const Buffer<Real<T>> real_work(syevd.sizes.real_work);
    const Buffer<LapackInt> int_work(syevd.sizes.int_work);
    for (Index position = begin; position < end; ++position) {
      T* a = problem.vectors ? problem.vectors + position * n * n : scratch.data();
      if (!copy_triangle(problem.x[position], problem.lower, a)) {
        throw Failure{Failure::kNonFinite, position};
      }
      const LapackInt info = syevd.run(a, problem.values + position * n, work.data(),
                                       real_work.data(), int_work.data(), syevd.sizes);
      if (info != 0) throw Failure{Failure::kUnconverged, position, info};
    }
  });
}

// z = Q z. The reflectors start below the diagonal, so Q leaves the first row alone.
template <class T>
void multiply_by_q(Index n, const Reduced<T>& reduced, T* z, bool threaded) {
  const MatrixView<T> rows{z + 1, n - 1, n, 1, n};
  const ormqr::Product<T> product{{{reduced.reflectors + 1, n - 1, n - 2, 1, n}, {}},
                                  {{reduced.tau, n - 2, 1, 1, 1}, {}},
                                  {rows.as_const(), {}},
                                  false,
                                  false};
  ormqr::multiply_one(product, 0, rows, threaded);
}

// Of syevd's three steps, LAPACK takes only the one between our reduction and our product with Q.
template <class T>
void solve_around_lapack(const Problem<T>& problem) {
  using Int = LapackInt;
  using Stedc =
      void(const char*, const Int*, T*, T*, T*, const Int*, T*, const Int*, Int*, const Int*, Int*);
  const auto stedc = routine<T, Stedc>("stedc");
  const auto reduce = OPCHECK_DISPATCH(reduce_in_registers<T>);
  const Int n = lapack_int(problem.x.rows());
  const Index count = problem.x.count();
  const Int work_size = problem.vectors ? 1 + 4 * n + n * n : 1, int_work_size = 3 + 5 * n;

  for_each_large(count, n, [&](Index begin, Index end) {
    const Buffer<T> reflectors(n * n), tau(n), subdiagonal(n), work(work_size);
    const Buffer<Int> int_work(int_work_size);
    for (Index position = begin; position < end; ++position) {
      T* const values = problem.values + position * n;
      T* const z = problem.vectors ? problem.vectors + position * n * n : nullptr;
      const Reduced<T> reduced{reflectors.data(), tau.data(), values, subdiagonal.data()};
      const auto [offset, scale] = reduce(problem, position, reduced);
      Int info = 0;
      stedc(z ? "I" : "N", &n, values, subdiagonal.data(), z, &n, work.data(), &work_size,
            int_work.data(), &int_work_size, &info);
      if (info != 0) throw Failure{Failure::kUnconverged, position, info};
      for (Int i = 0; i < n; ++i) values[i] = (values[i] + offset) * scale;
      if (z) multiply_by_q(n, reduced, z, count < num_threads() && end - begin == count);
    }
  });
}

template <class T>
void solve_large(const Problem<T>& problem) {
  if constexpr (!kIsComplex<T>) {
    if (has_wide_vectors() && problem.x.rows() <= kMaxOwnReduction<T>) {
      return solve_around_lapack(problem);
    }
  }
  solve_with_lapack(problem);
}

template <class T>
struct BlasProduct {
  using Int = LapackInt;
  using Gemm = void(const char*, const char*, const Int*, const Int*, const Int*, const T*,
                    const T*, const Int*, const T*, const Int*, const T*, T*, const Int*);
  Routine<Gemm> gemm = routine<T, Gemm>("gemm");

  template <char kLeft, char kRight>
  void run(Index order, const T* a, const T* b, T* product) const {
    const char left = kLeft, right = kRight;
    const Int n = lapack_int(order);
    const T one = from_real<T>(1), zero{};
    gemm(&left, &right, &n, &n, &n, &one, a, &n, b, &n, &zero, product, &n);
  }
};

}  // namespace

template <class T>
void solve(const Problem<T>& problem) {
  const Index n = problem.x.rows(), count = problem.x.count();
  if (n == 0 || count == 0) return;
  if (n > (has_wide_vectors() ? kMaxOwnOrder : kMaxOwnBaselineOrder)) return solve_large(problem);
  const auto kernel = OPCHECK_DISPATCH(solve_in_registers<T>);
  parallel_for(count, lane_grain(n), [&](Index begin, Index end) { kernel(problem, begin, end); });
}

template <class T>
void differentiate(const GradientProblem<T>& problem) {
  const Index n = problem.vectors.rows(), count = problem.vectors.count();
  if (n == 0 || count == 0) return;
  if (n > kMaxLaneGradientOrder) {
    const BlasProduct<T> product;
    return for_each_large(count, n, [&](Index begin, Index end) {
      differentiate_groups<T>(problem, begin, end, product);
    });
  }
  const auto kernel = OPCHECK_DISPATCH(differentiate_in_lanes<T>);
  parallel_for(count, 4 * lane_grain(n),
               [&](Index begin, Index end) { kernel(problem, begin, end); });
}

#define OPCHECK_INSTANTIATE(T)            \
  template void solve(const Problem<T>&); \
  template void differentiate(const GradientProblem<T>&);
OPCHECK_INSTANTIATE(float)
OPCHECK_INSTANTIATE(double)
OPCHECK_INSTANTIATE(Complex<float>)
OPCHECK_INSTANTIATE(Complex<double>)

}  // namespace opcheck::eigh
