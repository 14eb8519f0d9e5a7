// Walks through the reflectors a few at a time, making each one contiguous.
#pragma once

#include "ormqr/packing.h"
#include "ormqr/reflect.h"

namespace opcheck::ormqr {
inline namespace OPCHECK_TARGET {

// Calls apply(block, top) in the order that the blocks act. A block touches only the rows from
// `top` on, and counts its rows from there. Strided ones are copied to `scratch`: `size` columns.
template <class T, class Apply>
void for_each_block(const Reflectors<T>& all, Index size, T* scratch, Apply apply) {
  for (Index done = 0; done < all.count(); done += size) {
    const Index count = std::min(size, all.count() - done);
    const Index top = std::min(all.at_step(done), all.at_step(done + count - 1));
    MatrixView<const T> vectors = all.vectors.block(top, top, all.vectors.rows - top, count);
    if (vectors.row_stride != 1) {
      const MatrixView<T> copy = dense_view(scratch, vectors.rows, count, false);
      copy_matrix(vectors, copy);
      vectors = copy.as_const();
    }
    apply(Reflectors<T>{vectors, all.tau.block(top, 0, count, 1), all.adjoint}, top);
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::ormqr
