// ormqr: multiplies by Q = H_0 H_1 ... H_(k-1), where H_j = I - tau_j v_j v_j^H.
//
// Every path computes op(Q) C for a C of q rows. A product from the right becomes one from the left
// through C op(Q) = (op(Q)^H C^H)^H: the views are transposed, and `conjugated` does the rest.
#pragma once

#include <algorithm>

#include "common/batch.h"
#include "common/complex.h"
#include "common/isa.h"

namespace opcheck::ormqr {

template <class T>
struct Product {
  MatrixBatch<const T> vectors;  // q x k: v_j lies below the diagonal, with an implied 1 on it.
  MatrixBatch<const T> tau;      // k x 1
  MatrixBatch<const T> other;    // q x m
  bool adjoint;                  // op(Q) is Q^H.
  bool conjugated;               // Every q x m matrix is stored as its complex conjugate.

  OPCHECK_HD Index count() const { return other.count(); }
  OPCHECK_HD Index order() const { return other.rows(); }
  OPCHECK_HD Index columns() const { return other.cols(); }
  OPCHECK_HD Index reflectors() const { return tau.rows(); }
};

// The outputs are dense, in either order, and those for the vectors and tau start as zeros.
template <class T>
struct Gradients {
  MatrixBatch<const T> cotangent;
  MatrixBatch<T> vectors, tau, other;
};

// Every path is right for every shape. The best depends on the shapes, never on the threads.
enum class Path { kBest, kLanes, kStrips, kColumns, kBlocked, kPanels };

template <class T>
void forward(const Product<T>& product, const MatrixBatch<T>& out, Path path);
template <class T>
void backward(const Product<T>& product, const Gradients<T>& gradients, Path path);

// The paths need at least one matrix, one column and one reflector.
// clang-format off
OPCHECK_DECLARE_PER_ISA(
  template <class T> void forward_in_lanes(const Product<T>&, const MatrixBatch<T>& out);
  template <class T> void forward_in_strips(const Product<T>&, const MatrixBatch<T>& out);
  template <class T> void forward_by_columns(const Product<T>&, const MatrixBatch<T>& out);
  template <class T> void backward_in_lanes(const Product<T>&, const Gradients<T>&);
  template <class T> void multiply_in_panels(const Product<T>&, Index, MatrixView<T>, bool);
)
// clang-format on

// The path kPanels for one real matrix of the batch, perhaps in place.
template <class T>
void multiply_one(const Product<T>& product, Index matrix, MatrixView<T> out, bool threaded) {
  OPCHECK_DISPATCH(multiply_in_panels<T>)(product, matrix, out, threaded);
}

template <class T>
void forward_blocked(const Product<T>& product, const MatrixBatch<T>& out);
template <class T>
void backward_blocked(const Product<T>& product, const Gradients<T>& gradients);

// How many pieces of work, each of `columns` columns, take about 100 us together.
template <class T>
Index grain_for(const Product<T>& product, Index columns) {
  constexpr double kBytesPerGrain = 1e7;  // Each reflector passes over C, at 32 bytes a cycle.
  constexpr double kPassesToCopy = 8;
  const double passes = kPassesToCopy + product.reflectors() * (kIsComplex<T> ? 2.0 : 1.0);
  return 1 + static_cast<Index>(kBytesPerGrain / (passes * product.order() * columns * sizeof(T)));
}

#define OPCHECK_FOR_EACH_ORMQR_TYPE(apply) \
  apply(float) apply(double) apply(Complex<float>) apply(Complex<double>)

}  // namespace opcheck::ormqr
