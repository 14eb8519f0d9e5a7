#include "common/bindings.h"

#include "common/tensors.h"
#include "ormqr/ormqr.h"

namespace opcheck::ormqr {
namespace {

using Array = const py::array&;

void require_output_like(Array output, Array input) {
  require(std::equal(output.shape(), output.shape() + output.ndim(), input.shape(),
                     input.shape() + input.ndim()),
          "ormqr: an output has the wrong shape");
  require(output.flags() & py::array::c_style, "ormqr: an output is not contiguous");
}

template <class T>
MatrixBatch<T> seen_from(bool left, const auto& array) {
  return left ? matrices_of<T>(array) : matrices_of<T>(array).transposed();
}

template <class T>
Product<T> product_of(const auto& input, const auto& tau, const auto& other, bool left,
                      bool transpose) {
  Product<T> product{matrices_of<const T>(input), vectors_of<const T>(tau),
                     seen_from<const T>(left, other), left == transpose, !left};
  product.vectors.first.cols = std::min(product.vectors.rows(), product.vectors.cols());
  require(product.vectors.count() == product.count() && product.tau.count() == product.count() &&
              product.vectors.rows() == product.order() &&
              product.vectors.cols() == product.reflectors(),
          "ormqr: the shapes do not agree");
  return product;
}

template <class A>
void multiply(const A& input, const A& tau, const A& other, bool left, bool transpose, const A& out,
              Path path) {
  visit_lapack_dtype(input, [&]<class T>(T) {
    const Product<T> product = product_of<T>(input, tau, other, left, transpose);
    const MatrixBatch<T> result = seen_from<T>(left, out);
    const ReleasedGil released;
    forward(product, result, path);
  });
}

void run_forward(Array input, Array tau, Array other, bool left, bool transpose, Array out,
                 int path) {
  require_output_like(out, other);
  multiply(input, tau, other, left, transpose, out, static_cast<Path>(path));
}

py::object run_on_tensors(py::handle capsule, py::handle input, py::handle tau, py::handle other,
                          bool left, bool transpose) {
  const auto run = [=](const dlpack::Exchange& exchange, TensorView a, TensorView t, TensorView c) {
    const py::ssize_t batch = a.ndim() - 2;
    require(batch >= 0 && t.ndim() == batch + 1 && c.ndim() == batch + 2 &&
                std::ranges::equal(a.leading(batch), t.leading(batch)) &&
                std::ranges::equal(a.leading(batch), c.leading(batch)),
            "ormqr: the batch axes do not agree");
    NewTensor out(exchange, c.shape(), c.view.dtype);
    multiply<TensorView>(a, t, c, left, transpose, out, Path::kBest);
    return out.hand_over();
  };
  return on_tensors(capsule, run, input, tau, other);
}

template <class A>
void find_gradients(const A& cotangent, const A& input, const A& tau, const A& other, bool left,
                    bool transpose, const A& grad_input, const A& grad_tau, const A& grad_other,
                    Path path) {
  visit_lapack_dtype(input, [&]<class T>(T) {
    const Product<T> product = product_of<T>(input, tau, other, left, transpose);
    Gradients<T> gradients{seen_from<const T>(left, cotangent), matrices_of<T>(grad_input),
                           vectors_of<T>(grad_tau), seen_from<T>(left, grad_other)};
    gradients.vectors.first.cols = product.reflectors();
    const ReleasedGil released;
    backward(product, gradients, path);
  });
}

void run_backward(Array cotangent, Array input, Array tau, Array other, bool left, bool transpose,
                  Array grad_input, Array grad_tau, Array grad_other, int path) {
  require_output_like(grad_input, input);
  require_output_like(grad_tau, tau);
  require_output_like(grad_other, other);
  require_output_like(grad_other, cotangent);
  find_gradients(cotangent, input, tau, other, left, transpose, grad_input, grad_tau, grad_other,
                 static_cast<Path>(path));
}

py::object backward_on_tensors(py::handle capsule, py::handle cotangent, py::handle input,
                               py::handle tau, py::handle other, bool left, bool transpose) {
  const auto run = [=](const dlpack::Exchange& exchange, TensorView g, TensorView a, TensorView t,
                       TensorView c) -> py::object {
    require(std::ranges::equal(g.shape(), c.shape()), "ormqr: the cotangent has the wrong shape");
    NewTensor grad_input(exchange, a.shape(), a.view.dtype);
    NewTensor grad_tau(exchange, t.shape(), t.view.dtype);
    NewTensor grad_other(exchange, c.shape(), c.view.dtype);
    grad_input.zero();
    grad_tau.zero();
    find_gradients<TensorView>(g, a, t, c, left, transpose, grad_input, grad_tau, grad_other,
                               Path::kBest);
    return py::make_tuple(grad_input.hand_over(), grad_tau.hand_over(), grad_other.hand_over());
  };
  return on_tensors(capsule, run, cotangent, input, tau, other);
}

}  // namespace

OPCHECK_BINDINGS(ormqr, module) {
  module.def("ormqr", &run_forward);
  module.def("ormqr_on_tensors", &run_on_tensors);
  module.def("ormqr_backward", &run_backward);
  module.def("ormqr_backward_on_tensors", &backward_on_tensors);
}

}  // namespace opcheck::ormqr
