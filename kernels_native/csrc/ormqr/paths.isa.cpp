// The vector paths share one translation unit, so that their common parts are compiled once.
#include "ormqr/columns.h"
#include "ormqr/lanes.h"
#include "ormqr/panels.h"
#include "ormqr/strips.h"

namespace opcheck::ormqr::OPCHECK_ISA {

#define INSTANTIATE(T)                                                        \
  template void forward_in_lanes(const Product<T>&, const MatrixBatch<T>&);   \
  template void forward_in_strips(const Product<T>&, const MatrixBatch<T>&);  \
  template void forward_by_columns(const Product<T>&, const MatrixBatch<T>&); \
  template void backward_in_lanes(const Product<T>&, const Gradients<T>&);
OPCHECK_FOR_EACH_ORMQR_TYPE(INSTANTIATE)
template void multiply_in_panels(const Product<float>&, Index, MatrixView<float>, bool);
template void multiply_in_panels(const Product<double>&, Index, MatrixView<double>, bool);

}  // namespace opcheck::ormqr::OPCHECK_ISA
