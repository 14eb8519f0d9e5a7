// Large matrices: a block of reflectors at a time, through matrix products in BLAS.
//
// With V the block's vectors, the projections that the unblocked method would find, one after
// another, solve the unit triangular system (I + E(V^H V) diag(tau)) A = V^H C, where E keeps entry
// (i, l) if reflector l acts before reflector i. Then C -= V diag(tau) A. Nothing divides by tau.
#include "common/buffer.h"
#include "common/lapack.h"
#include "ormqr/ormqr.h"
#include "ormqr/packing.h"
#include "ormqr/reflect.h"

namespace opcheck::ormqr {
namespace {

constexpr char kPlain = 'N', kAdjoint = 'C';

// gemm and trsm on matrices that are all row-major or all column-major. BLAS sees a row-major
// matrix transposed, so the factors of a product swap, and so do the sides and the triangles.
template <class T>
class Blas {
 public:
  explicit Blas(bool row_major) : row_major_(row_major) {}

  MatrixView<T> view(T* data, Index rows, Index cols) const {
    return dense_view(data, rows, cols, row_major_);
  }

  // c = alpha op(a) op(b) + beta c
  void multiply(Real<T> alpha, char op_a, MatrixView<T> a, char op_b, MatrixView<T> b, Real<T> beta,
                MatrixView<T> c) const {
    const LapackInt inner = lapack_int(op_a == kPlain ? a.cols : a.rows);
    if (row_major_) {
      std::swap(a, b);
      std::swap(op_a, op_b);
    }
    const Stored x = stored(a), y = stored(b), z = stored(c);
    const T scale = from_real<T>(alpha), keep = from_real<T>(beta);
    gemm_(&op_a, &op_b, &z.rows, &z.cols, &inner, &scale, a.data, &x.stride, b.data, &y.stride,
          &keep, c.data, &z.stride);
  }

  // b = inverse(a) b, for a triangular a with ones on its diagonal.
  void solve(bool lower, MatrixView<T> a, MatrixView<T> b) const {
    const Stored x = stored(a), y = stored(b);
    const T one = from_real<T>(1);
    trsm_(row_major_ ? "R" : "L", lower != row_major_ ? "L" : "U", "N", "U", &y.rows, &y.cols, &one,
          a.data, &x.stride, b.data, &y.stride);
  }

 private:
  struct Stored {
    LapackInt rows, cols, stride;
  };
  Stored stored(MatrixView<T> matrix) const {
    if (row_major_) matrix = matrix.transposed();
    // An axis of size 1 has a stride of 0, which BLAS refuses.
    return {lapack_int(matrix.rows), lapack_int(matrix.cols),
            lapack_int(std::max(matrix.col_stride, matrix.rows))};
  }

  using Flag = const char*;
  using Size = const LapackInt*;
  using Gemm = void(Flag, Flag, Size, Size, Size, const T*, T*, Size, T*, Size, const T*, T*, Size);
  using Trsm = void(Flag, Flag, Flag, Flag, Size, Size, const T*, T*, Size, T*, Size);
  Routine<Gemm> gemm_ = routine<T, Gemm>("gemm");
  Routine<Trsm> trsm_ = routine<T, Trsm>("trsm");
  bool row_major_;
};

// Calls visit(row, col) in the order of the matrix's memory.
template <class T, class Visitor>
void for_each_entry(const MatrixView<T>& matrix, Visitor visit) {
  if (matrix.row_stride == 1) {
    for (Index col = 0; col < matrix.cols; ++col) {
      for (Index row = 0; row < matrix.rows; ++row) visit(row, col);
    }
  } else {
    for (Index row = 0; row < matrix.rows; ++row) {
      for (Index col = 0; col < matrix.cols; ++col) visit(row, col);
    }
  }
}

template <class T>
bool is_zero(T x) {
  if constexpr (kIsComplex<T>) {
    return x.re == 0 && x.im == 0;
  } else {
    return x == 0;
  }
}

template <class T>
Index block_size(const Product<T>& product) {
  // Forming V^H V is wasted work, which grows with the block; gemm is slow on a thin one.
  const Index smaller = std::min(product.order(), product.columns());
  const Index best = smaller >= 768 ? 64 : smaller >= 96 ? 32 : 16;
  // The scratch is smaller than the inputs while the block is within `limit`; on a short matrix it
  // is too small to matter.
  const Index limit = std::min(product.order() / 2, product.columns());
  const Index least = product.order() <= 1024 ? 8 : 1;
  return std::min({best, std::max(limit, least), product.reflectors()});
}

// What gradient_sweep in reflect.h takes, where the method is explained.
template <class T>
struct Accumulators {
  MatrixView<T> record;
  bool accumulate;
  MatrixView<T> grad_vectors, grad_tau;
};

// Conjugating C on the way in and out would take two more passes over it. Conjugating the
// reflectors instead gives the same result, and the conjugates of their gradients.
template <class T>
class BlockedSweep {
 public:
  BlockedSweep(const Product<T>& product, const Blas<T>& blas, Index columns, bool with_gradient)
      : blas_(blas),
        conjugated_(product.conjugated),
        block_(block_size(product)),
        factors_(block_),
        vectors_(product.order() * block_),
        coupling_(block_ * block_),
        weights_(block_ * columns),
        partners_(with_gradient ? block_ * columns : 0),
        terms_(with_gradient ? product.order() * block_ : 0) {}

  void run(const Reflectors<T>& reflectors, MatrixView<T> matrix, const Accumulators<T>* sums) {
    const Index blocks = ceil_div(reflectors.count(), block_);
    for (Index step = 0; step < blocks; ++step) {
      const Index first = (reflectors.adjoint ? step : blocks - 1 - step) * block_;
      const Index count = std::min(block_, reflectors.count() - first);
      const MatrixView<T> c = matrix.block(first, 0, matrix.rows - first, matrix.cols);
      const MatrixView<T> v = load_block(reflectors, first, count);
      if (!sums) drop_identities(v);
      const MatrixView<T> w = project(v, c, reflectors.adjoint);
      if (sums) exchange_projections(*sums, first, w, reflectors.adjoint);
      for_each_entry(w, [&](Index i, Index col) { w(i, col) = weigh(factors_[i], w(i, col)); });
      if (sums && sums->accumulate) {
        add_vector_terms(v, c, w, reflectors.adjoint,
                         sums->grad_vectors.block(first, first, v.rows, count));
      }
      blas_.multiply(-1, kPlain, v, kPlain, w, 1, c);
    }
  }

 private:
  T oriented(T value) const { return conjugated_ ? conjugate(value) : value; }

  MatrixView<T> load_block(const Reflectors<T>& reflectors, Index first, Index count) {
    const MatrixView<T> v = blas_.view(vectors_.data(), reflectors.vectors.rows - first, count);
    copy_matrix(reflectors.vectors.block(first, first, v.rows, count), v);
    for (Index i = 0; i < count; ++i) {
      factors_[i] = oriented(reflectors.factor(first + i));
      for (Index row = 0; row <= i; ++row) v(row, i) = from_real<T>(row == i);
    }
    conjugate_if(conjugated_, v.row_stride == 1 ? v.transposed() : v);
    return v;
  }

  // A vector whose tau is zero has no effect, but if its projection overflowed, trsm would spread
  // NaN. Only the gradient needs that projection.
  void drop_identities(MatrixView<T> v) const {
    for (Index i = 0; i < v.cols; ++i) {
      if (is_zero(factors_[i])) {
        for (Index row = 0; row < v.rows; ++row) v(row, i) = T{};
      }
    }
  }

  MatrixView<T> project(MatrixView<T> v, MatrixView<T> c, bool ascending) {
    const MatrixView<T> coupling = blas_.view(coupling_.data(), v.cols, v.cols);
    const MatrixView<T> projections = blas_.view(weights_.data(), v.cols, c.cols);
    blas_.multiply(1, kAdjoint, v, kPlain, v, 0, coupling);
    for_each_entry(coupling,
                   [&](Index i, Index l) { coupling(i, l) = weigh(factors_[l], coupling(i, l)); });
    blas_.multiply(1, kAdjoint, v, kPlain, c, 0, projections);
    blas_.solve(ascending, coupling, projections);
    return projections;
  }

  // Records this side's projections, keeping the other side's, times conj(tau), in partners_.
  void exchange_projections(const Accumulators<T>& sums, Index first, MatrixView<T> own,
                            bool adjoint) {
    const MatrixView<T> record = sums.record.block(first, 0, own.rows, own.cols);
    const MatrixView<T> partners = blas_.view(partners_.data(), own.rows, own.cols);
    if (sums.accumulate) {
      for_each_entry(own, [&](Index i, Index col) {
        partners(i, col) = conjugate(factors_[i]) * record(i, col);
        T& sum = sums.grad_tau(first + i, 0);
        if (!adjoint) sum = sum - oriented(record(i, col) * conjugate(own(i, col)));
      });
    }
    copy_matrix(own.as_const(), record);
  }

  // Reflector i meets C less the earlier v_l w_l, so its term is -(C - sum of those) partner_i^H.
  void add_vector_terms(MatrixView<T> v, MatrixView<T> c, MatrixView<T> w, bool ascending,
                        MatrixView<T> grad) {
    const MatrixView<T> partners = blas_.view(partners_.data(), w.rows, w.cols);
    const MatrixView<T> earlier = blas_.view(coupling_.data(), v.cols, v.cols);
    const MatrixView<T> terms = blas_.view(terms_.data(), v.rows, v.cols);
    blas_.multiply(1, kPlain, w, kAdjoint, partners, 0, earlier);
    for_each_entry(earlier, [&](Index l, Index i) {
      if (ascending ? l >= i : l <= i) earlier(l, i) = T{};
    });
    blas_.multiply(-1, kPlain, c, kAdjoint, partners, 0, terms);
    blas_.multiply(1, kPlain, v, kPlain, earlier, 1, terms);
    for_each_entry(grad, [&](Index row, Index i) {
      if (row > i) grad(row, i) = grad(row, i) + oriented(terms(row, i));
    });
  }

  const Blas<T>& blas_;
  const bool conjugated_;
  const Index block_;
  const Buffer<T> factors_, vectors_, coupling_, weights_, partners_, terms_;
};

template <class T>
void for_each_matrix(const Product<T>& product, const std::function<void(Index, Index)>& body) {
  for_each_with_blas(product.count(), product.order(), grain_for(product, product.columns()), body);
}

}  // namespace

template <class T>
void forward_blocked(const Product<T>& product, const MatrixBatch<T>& out) {
  const Blas<T> blas(out.first.row_stride != 1);
  for_each_matrix(product, [&](Index begin, Index end) {
    BlockedSweep<T> sweep(product, blas, product.columns(), false);
    for (Index i = begin; i < end; ++i) {
      copy_matrix(product.other[i], out[i]);
      sweep.run({product.vectors[i], product.tau[i], product.adjoint}, out[i], nullptr);
    }
  });
}

template <class T>
void backward_blocked(const Product<T>& product, const Gradients<T>& gradients) {
  const Blas<T> blas(gradients.other.first.row_stride != 1);
  // Columns add to the gradients independently, so taking some at a time bounds the record.
  const Index panel = std::min<Index>(product.columns(), 1024);
  for_each_matrix(product, [&](Index begin, Index end) {
    BlockedSweep<T> blocked(product, blas, panel, true);
    const Buffer<T> record(product.reflectors() * panel);
    for (Index i = begin; i < end; ++i) {
      const Reflectors<T> reflectors{product.vectors[i], product.tau[i], product.adjoint};
      for (Index left = 0; left < product.columns(); left += panel) {
        const Index width = std::min(panel, product.columns() - left);
        const MatrixView<T> c = gradients.other[i].block(0, left, product.order(), width);
        const auto sweep = [&](MatrixView<const T> start, Reflectors<T> with, bool accumulate) {
          const Accumulators<T> sums{blas.view(record.data(), with.count(), width), accumulate,
                                     gradients.vectors[i], gradients.tau[i]};
          copy_matrix(start.block(0, left, c.rows, width), c);
          blocked.run(with, c, &sums);
        };
        sweep(gradients.cotangent[i], reflectors.adjointed(), false);
        sweep(product.other[i], reflectors, true);
        sweep(gradients.cotangent[i], reflectors.adjointed(), true);
      }
    }
  });
}

#define INSTANTIATE(T)                                                     \
  template void forward_blocked(const Product<T>&, const MatrixBatch<T>&); \
  template void backward_blocked(const Product<T>&, const Gradients<T>&);
OPCHECK_FOR_EACH_ORMQR_TYPE(INSTANTIATE)

}  // namespace opcheck::ormqr
