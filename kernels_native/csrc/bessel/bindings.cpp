#include "common/bindings.h"

#include <optional>

#include "bessel/bessel.h"
#include "common/buffer.h"
#include "common/parallel.h"
#include "common/tensors.h"

namespace opcheck {
template <>
inline constexpr dlpack::Dtype kDtypeOf<bessel::BFloat16>{dlpack::Dtype::kBfloat, 16};
}  // namespace opcheck

namespace opcheck::bessel {
namespace {

constexpr Index kGrain = 1 << 16;
// Beyond this many elements, NumPy's quicker copy repays the way through the operator.
constexpr Index kMostStrided = 4096;

Operator operator_named(const std::string& name) {
  if (name == "i0") return Operator::kI0;
  if (name == "i0e") return Operator::kI0e;
  if (name == "i1") return Operator::kI1;
  require(name == "i1e", "no such Bessel function");
  return Operator::kI1e;
}

template <class T>
using Kernel = void (*)(Operator, const T*, const T*, T*, Index);

template <class T>
void share_out(Kernel<T> kernel, Operator op, const T* values, const T* weights, T* results,
               Index count) {
  const ReleasedGil release;
  parallel_for(count, kGrain, [=](Index begin, Index end) {
    kernel(op, values + begin, weights ? weights + begin : nullptr, results + begin, end - begin);
  });
}

// NumPy holds the array as Stored, which for the 16-bit floats is uint16.
template <class T, class Stored>
void run(Operator op, const py::array& x, const py::array* cotangent, const py::array& out,
         Kernel<T> kernel = OPCHECK_DISPATCH(evaluate<T>)) {
  require(x.size() == out.size() && (!cotangent || cotangent->size() == out.size()),
          "the arrays differ in size");
  const auto* values = reinterpret_cast<const T*>(contiguous_data_of<const Stored>(x));
  const auto* weights = reinterpret_cast<const T*>(
      cotangent ? contiguous_data_of<const Stored>(*cotangent) : nullptr);
  auto* results = reinterpret_cast<T*>(contiguous_data_of<Stored>(out));
  share_out(kernel, op, values, weights, results, out.size());
}

void run(const std::string& name, const std::string& dtype, const py::array& x,
         const py::array* cotangent, const py::array& out) {
  const Operator op = operator_named(name);
  if (dtype == "float64") return run<double, double>(op, x, cotangent, out);
  if (dtype == "float32") return run<float, float>(op, x, cotangent, out);
  if (dtype == "float16") return run<Float16, std::uint16_t>(op, x, cotangent, out);
  require(dtype == "bfloat16", "no Bessel kernel for this dtype");
  run<BFloat16, std::uint16_t>(op, x, cotangent, out);
}

// The elements in C order: the tensor's own, or a copy in `room`, which is asked for only then.
template <class T>
const T* in_order(const TensorView& tensor, auto room) {
  const BatchLayout layout = layout_of(tensor, tensor.ndim());
  const T* const elements = data_of<const T>(tensor);
  if (layout.rank == 0 || (layout.rank == 1 && layout.strides[0] == 1)) return elements;
  require(layout.count <= kMostStrided, "too long to copy an element at a time");
  T* const copy = room();
  for (Index i = 0; i < layout.count; ++i) copy[i] = elements[layout.offset(i)];
  return copy;
}

py::object run_on_views(const dlpack::Exchange& exchange, Operator op, const TensorView& x,
                        const TensorView* cotangent) {
  require(!cotangent || std::ranges::equal(x.shape(), cotangent->shape()), "the shapes differ");
  NewTensor out(exchange, x.shape(), x.view.dtype);
  visit_dtype<float, double, Float16, BFloat16>(x, [&]<class T>(T) {
    T* const results = data_of<T>(out);
    std::optional<Buffer<T>> spare;
    const T* const values = in_order<T>(x, [&] { return results; });
    const T* const weights =
        cotangent ? in_order<T>(*cotangent, [&] { return spare.emplace(x.size()).data(); })
                  : nullptr;
    share_out<T>(OPCHECK_DISPATCH(evaluate<T>), op, values, weights, results, x.size());
  });
  return out.hand_over();
}

py::object forward_on_tensor(py::handle capsule, const std::string& name, py::handle tensor) {
  const auto run = [&](const dlpack::Exchange& exchange, TensorView x) {
    return run_on_views(exchange, operator_named(name), x, nullptr);
  };
  return on_tensors(capsule, run, tensor);
}

py::object backward_on_tensors(py::handle capsule, const std::string& name, py::handle tensor,
                               py::handle weights) {
  const auto run = [&](const dlpack::Exchange& exchange, TensorView x, TensorView cotangent) {
    return run_on_views(exchange, operator_named(name), x, &cotangent);
  };
  return on_tensors(capsule, run, tensor, weights);
}

}  // namespace

OPCHECK_BINDINGS(bessel, module) {
  module.def("bessel_on_tensor", &forward_on_tensor);
  module.def("bessel_backward_on_tensors", &backward_on_tensors);
  module.def("bessel", [](const std::string& name, const std::string& dtype, const py::array& out,
                          const py::array& x) { run(name, dtype, x, nullptr, out); });
  module.def(
      "bessel_backward",
      [](const std::string& name, const std::string& dtype, const py::array& out,
         const py::array& x, const py::array& cotangent) { run(name, dtype, x, &cotangent, out); });
  module.def("bessel_second_derivative", [](const std::string& name, const py::array& out,
                                            const py::array& x, const py::array& weight) {
    run<double, double>(operator_named(name), x, &weight, out, OPCHECK_DISPATCH(second_derivative));
  });
}

}  // namespace opcheck::bessel
