// The functions on arrays fill outputs that the caller made. They return None, or the reason,
// position and LAPACK status of the first matrix that failed, for the Python layer to put into
// words.
#include "common/bindings.h"

#include <optional>

#include "common/tensors.h"
#include "eigh/eigh.h"

namespace opcheck::eigh {
namespace {

template <class Kernel>
py::object report_failure(Kernel kernel) {
  try {
    const ReleasedGil unlocked;
    kernel();
  } catch (const Failure& failure) {
    const char* const reasons[] = {"non-finite", "unconverged", "phase"};
    return py::make_tuple(reasons[failure.reason], failure.position, failure.lapack_info);
  }
  return py::none();
}

template <class T>
MatrixBatch<T> with_shape(const MatrixBatch<T>& batch, Index count, Index rows, Index cols) {
  require(batch.count() == count && batch.rows() == rows && batch.cols() == cols,
          "an array has the wrong shape");
  return batch;
}

template <class T>
T* output_of(const py::array& array, Index size) {
  require(array.size() == size, "an output has the wrong size");
  return contiguous_data_of<T>(array);
}

py::array array_of(const py::object& object) {
  if (!py::isinstance<py::array>(object)) throw py::type_error("expected an array or None");
  return py::reinterpret_borrow<py::array>(object);
}

py::object forward(const py::array& x, bool lower, const py::array& values,
                   const py::object& vectors) {
  py::object result;
  visit_lapack_dtype(x, [&]<class T>(T) {
    const MatrixBatch<const T> matrices = matrices_of<const T>(x);
    const Index count = matrices.count(), n = matrices.rows();
    require(matrices.cols() == n, "the matrices are not square");
    const Problem<T> problem{
        matrices, lower, output_of<Real<T>>(values, count * n),
        vectors.is_none() ? nullptr : output_of<T>(array_of(vectors), x.size())};
    result = report_failure([&] { solve(problem); });
  });
  return result;
}

py::object forward_on_tensor(py::handle capsule, py::handle tensor, bool lower, bool with_vectors) {
  const auto run = [=](const dlpack::Exchange& exchange, TensorView x) {
    py::object result = py::none();
    visit_lapack_dtype(x, [&]<class T>(T) {
      const MatrixBatch<const T> matrices = matrices_of<const T>(x);
      require(matrices.cols() == matrices.rows(), "the matrices are not square");
      NewTensor values(exchange, x.leading(x.ndim() - 1), kDtypeOf<Real<T>>);
      std::optional<NewTensor> vectors;
      if (with_vectors) vectors.emplace(exchange, x.shape(), kDtypeOf<T>).make_column_major();
      const Problem<T> problem{matrices, lower, data_of<Real<T>>(values),
                               vectors ? data_of<T>(*vectors) : nullptr};
      if (!report_failure([&] { solve(problem); }).is_none()) return;
      result = values.hand_over();
      if (vectors) result = py::make_tuple(result, vectors->hand_over());
    });
    return result;
  };
  return on_tensors(capsule, run, tensor);
}

py::object backward(const py::array& values, const py::array& vectors, const py::array& grad_values,
                    const py::object& grad_vectors, bool lower, const py::array& grad_x) {
  py::object result;
  visit_lapack_dtype(vectors, [&]<class T>(T) {
    const MatrixBatch<const T> v = matrices_of<const T>(vectors);
    const Index count = v.count(), n = v.rows();
    const bool through_vectors = !grad_vectors.is_none();
    const GradientProblem<T> problem{
        with_shape(vectors_of<const Real<T>>(values), count, n, 1),
        with_shape(vectors_of<const Real<T>>(grad_values), count, n, 1),
        with_shape(v, count, n, n),
        through_vectors ? with_shape(matrices_of<const T>(array_of(grad_vectors)), count, n, n) : v,
        through_vectors,
        lower,
        output_of<T>(grad_x, vectors.size())};
    result = report_failure([&] { differentiate(problem); });
  });
  return result;
}

OPCHECK_BINDINGS(eigh, module) {
  module.def("eigh", &forward);
  module.def("eigh_on_tensor", &forward_on_tensor);
  module.def("eigh_backward", &backward);
}

}  // namespace
}  // namespace opcheck::eigh
