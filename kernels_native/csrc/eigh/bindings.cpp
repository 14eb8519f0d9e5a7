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

py::object forward_on_tensor(py::handle capsule, bool with_vectors, py::handle tensor, bool lower) {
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

// `grad_vectors` may be null. The caller has checked that `grad_x` is contiguous.
template <class A>
py::object find_gradient(const A& values, const A& vectors, const A& grad_values,
                         const A* grad_vectors, bool lower, const A& grad_x) {
  py::object result;
  visit_lapack_dtype(vectors, [&]<class T>(T) {
    const MatrixBatch<const T> v = matrices_of<const T>(vectors);
    const Index count = v.count(), n = v.rows();
    const GradientProblem<T> problem{
        with_shape(vectors_of<const Real<T>>(values), count, n, 1),
        with_shape(vectors_of<const Real<T>>(grad_values), count, n, 1),
        with_shape(v, count, n, n),
        grad_vectors ? with_shape(matrices_of<const T>(*grad_vectors), count, n, n) : v,
        grad_vectors != nullptr,
        lower,
        data_of<T>(grad_x)};
    result = report_failure([&] { differentiate(problem); });
  });
  return result;
}

py::object backward(const py::array& values, const py::array& vectors, const py::array& grad_values,
                    const py::object& grad_vectors, bool lower, const py::array& grad_x) {
  require(grad_x.size() == vectors.size(), "an output has the wrong size");
  require(grad_x.flags() & py::array::c_style, "an array is not contiguous");
  const py::array given = grad_vectors.is_none() ? vectors : array_of(grad_vectors);
  return find_gradient(values, vectors, grad_values, grad_vectors.is_none() ? nullptr : &given,
                       lower, grad_x);
}

py::object backward_on_tensors(py::handle capsule, py::handle values, py::handle vectors,
                               py::handle grad_values, py::handle grad_vectors, bool lower) {
  const bool through_vectors = !grad_vectors.is_none();
  const auto run = [=](const dlpack::Exchange& exchange, TensorView w, TensorView v,
                       TensorView grad_w, TensorView grad_v) {
    NewTensor grad_x(exchange, v.shape(), v.view.dtype);
    const py::object failure =
        find_gradient<TensorView>(w, v, grad_w, through_vectors ? &grad_v : nullptr, lower, grad_x);
    return failure.is_none() ? grad_x.hand_over() : py::none();
  };
  return on_tensors(capsule, run, values, vectors, grad_values,
                    through_vectors ? grad_vectors : vectors);
}

OPCHECK_BINDINGS(eigh, module) {
  module.def("eigh", &forward);
  module.def("eigh_on_tensor", &forward_on_tensor);
  module.def("eigh_backward", &backward);
  module.def("eigh_backward_on_tensors", &backward_on_tensors);
}

}  // namespace
}  // namespace opcheck::eigh
