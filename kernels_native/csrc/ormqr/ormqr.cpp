// Chooses the path. The limits are where the measured times cross.
#include "ormqr/ormqr.h"

#include "common/parallel.h"
#include "ormqr/packing.h"

namespace opcheck::ormqr {
namespace {

template <class T>
bool is_empty(const Product<T>& product) {
  return product.count() == 0 || product.order() == 0 || product.columns() == 0;
}

template <class T>
void copy_batch(const MatrixBatch<const T>& from, const MatrixBatch<T>& to) {
  for (Index i = 0; i < to.count(); ++i) copy_matrix(from[i], to[i]);
}

template <class T>
Index lane_count() {
  return active_vector_bytes() / sizeof(Real<T>);
}

// Whether a register's worth of matrices stays in the level 2 cache.
template <class T>
bool group_fits_cache(const Product<T>& product) {
  constexpr double kCacheBytes = 320 * 1024;
  const double width = static_cast<double>(product.reflectors()) + product.columns();
  return width * product.order() * sizeof(T) * lane_count<T>() <= kCacheBytes;
}

template <class T>
Path forward_path(const Product<T>& product) {
  const Index lanes = lane_count<T>(), order = product.order(), columns = product.columns();
  if (product.count() >= lanes && group_fits_cache(product)) {
    // Strips need no transposition, but pay more for each matrix and waste lanes on a narrow one.
    const bool strips_transpose = product.other.first.col_stride != 1;
    if (order * columns <= 256 || columns < 2 * lanes || (strips_transpose && order <= 32)) {
      return Path::kLanes;
    }
  }
  // BLAS may have wider vectors than the baseline has.
  const Index bytes = active_vector_bytes();
  // A strip of the first order fits the level 1 cache, and one of the second the level 2 cache.
  const bool is_short = order <= (bytes == 16 ? 40 : 32 * 1024 / (4 * bytes));
  const bool is_long = bytes == 16 ? !is_short : order > 2048;
  // Lanes across a few columns would be mostly empty, and gemm is slow on so thin a matrix.
  constexpr bool kSingle = sizeof(Real<T>) == 4;
  const Index few = is_short ? 4 : !kSingle ? 6 : order > 2048 ? 12 : 8;
  if (columns <= few && order > 64) return Path::kColumns;
  if (is_long) return Path::kBlocked;
  if (!kIsComplex<T> && order >= 96 && columns >= 64 && product.reflectors() >= 12) {
    return Path::kPanels;
  }
  return is_short || columns < 64 ? Path::kStrips : Path::kBlocked;
}

template <class T>
Path backward_path(const Product<T>& product) {
  // On a small matrix even one lane is faster than the many calls to BLAS.
  const bool worth_lanes = 2 * product.count() >= lane_count<T>() || product.order() <= 20;
  return worth_lanes && group_fits_cache(product) ? Path::kLanes : Path::kBlocked;
}

template <class T>
void forward_in_panels(const Product<T>& product, const MatrixBatch<T>& out) {
  if constexpr (kIsComplex<T>) {
    forward_blocked(product, out);
  } else {
    // Threads take whole matrices if there are enough, and otherwise share the columns of each.
    const bool few = product.count() < num_threads();
    const Index grain = few ? product.count() : grain_for(product, product.columns());
    parallel_for(product.count(), grain, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) multiply_one(product, i, out[i], few);
    });
  }
}

}  // namespace

template <class T>
void forward(const Product<T>& product, const MatrixBatch<T>& out, Path path) {
  const Path best = forward_path(product);
  if (is_empty(product)) return;
  if (product.reflectors() == 0) return copy_batch(product.other, out);
  switch (path == Path::kBest ? best : path) {
    case Path::kLanes:
      return OPCHECK_DISPATCH(forward_in_lanes<T>)(product, out);
    case Path::kStrips:
      return OPCHECK_DISPATCH(forward_in_strips<T>)(product, out);
    case Path::kColumns:
      return OPCHECK_DISPATCH(forward_by_columns<T>)(product, out);
    case Path::kPanels:
      return forward_in_panels(product, out);
    default:
      return forward_blocked(product, out);
  }
}

template <class T>
void backward(const Product<T>& product, const Gradients<T>& gradients, Path path) {
  if (is_empty(product)) return;
  if (product.reflectors() == 0) return copy_batch(gradients.cotangent, gradients.other);
  if ((path == Path::kBest ? backward_path(product) : path) == Path::kLanes) {
    return OPCHECK_DISPATCH(backward_in_lanes<T>)(product, gradients);
  }
  backward_blocked(product, gradients);
}

#define INSTANTIATE(T)                                                   \
  template void forward(const Product<T>&, const MatrixBatch<T>&, Path); \
  template void backward(const Product<T>&, const Gradients<T>&, Path);
OPCHECK_FOR_EACH_ORMQR_TYPE(INSTANTIATE)

}  // namespace opcheck::ormqr
