// Chooses the path. The limits are where the measured times cross, on AVX2.
#include "ormqr/ormqr.h"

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
Path forward_path(const Product<T>& product) {
  const Index lanes = active_vector_bytes() / sizeof(Real<T>);
  const Index order = product.order(), columns = product.columns();
  if (2 * product.count() >= lanes && order <= 16 && columns <= 16) return Path::kLanes;
  if (columns <= 2 && order > 32) return Path::kColumns;
  return order <= 256 ? Path::kStrips : Path::kBlocked;
}

template <class T>
Path backward_path(const Product<T>& product) {
  return product.order() <= 24 && product.columns() <= 32 ? Path::kLanes : Path::kBlocked;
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
