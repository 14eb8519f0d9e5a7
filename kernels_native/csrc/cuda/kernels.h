// What the CUDA module offers to Python. No CUDA type appears here, so any C++ compiler reads it.
//
// Python checks the users' arguments, flattens batches and allocates the outputs. Each function
// queues its work on the given stream, and returns without waiting for it.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>

#include "common/macros.h"

namespace opcheck::cuda {

enum class Dtype {
  kBool,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128
};

// Device memory of rank 3 at most. Strides count elements, and missing axes have size 1.
struct Tensor {
  void* data = nullptr;
  Dtype dtype = Dtype::kFloat32;
  Index shape[3] = {1, 1, 1};
  Index strides[3] = {0, 0, 0};
};

// A Tensor whose element type is known, as a kernel takes it.
template <class T>
struct View {
  T* data;
  Index first, second, third;

  View(const Tensor& tensor)
      : data(static_cast<T*>(tensor.data)),
        first(tensor.strides[0]),
        second(tensor.strides[1]),
        third(tensor.strides[2]) {}

  OPCHECK_INLINE T& operator()(Index i, Index j = 0, Index k = 0) const {
    return data[i * first + j * second + k * third];
  }
};

struct Queue {
  int device;
  void* stream;
  // Scratch memory from the caller's allocator, which reuses it only in the order of the stream.
  std::function<void*(Index bytes)> allocate;
};

// What eigh reports for each matrix.
enum Status : std::int32_t { kFine, kNonFinite, kUnconverged, kDependsOnPhase };

// Empty if the current device can be used; otherwise why not.
std::string unavailable_reason();
// The newest CUDA version that the driver supports, as 1000 * major + 10 * minor.
int driver_version();

// Contiguous vectors. With a cotangent, `out` is the gradient.
void bessel(const Queue& queue, const std::string& name, const Tensor& x, const Tensor* cotangent,
            const Tensor& out);
// In float64: out = weight * f''(x).
void bessel_second_derivative(const Queue& queue, const std::string& name, const Tensor& x,
                              const Tensor& weight, const Tensor& out);
void mark_nans(const Queue& queue, const Tensor& x, const Tensor& out);

// `other` and `out` are (batch, q, m): Python hands the product from the right over transposed.
void ormqr(const Queue& queue, const Tensor& input, const Tensor& tau, const Tensor& other,
           bool left, bool transpose, const Tensor& out);
// `grad_input` starts as zeros.
void ormqr_backward(const Queue& queue, const Tensor& cotangent, const Tensor& input,
                    const Tensor& tau, const Tensor& other, bool left, bool transpose,
                    const Tensor& grad_input, const Tensor& grad_tau, const Tensor& grad_other);

void eigh(const Queue& queue, const Tensor& x, bool lower, const Tensor& values,
          const Tensor* vectors, const Tensor& status);
void eigh_backward(const Queue& queue, const Tensor& values, const Tensor& vectors,
                   const Tensor& grad_values, const Tensor* grad_vectors, bool lower,
                   const Tensor& grad_x, const Tensor& status);

// out[s] folds values[starts[s]] to values[starts[s + 1] - 1]. `kind` is "add" (in the dtype, in
// order), "sum" (compensated), "max" or "min".
void fold_segments(const Queue& queue, const std::string& kind, const Tensor& values,
                   const Tensor& starts, const Tensor& out);

}  // namespace opcheck::cuda
