#include "common/bindings.h"

#include "bessel/bessel.h"
#include "common/parallel.h"

namespace opcheck::bessel {
namespace {

constexpr Index kGrain = 1 << 16;

Operator operator_named(const std::string& name) {
  if (name == "i0") return Operator::kI0;
  if (name == "i0e") return Operator::kI0e;
  if (name == "i1") return Operator::kI1;
  require(name == "i1e", "no such Bessel function");
  return Operator::kI1e;
}

// NumPy holds the array as Stored, which for the 16-bit floats is uint16.
template <class T, class Stored>
void run(Operator op, const py::array& x, const py::array* cotangent, const py::array& out,
         void (*kernel)(Operator, const T*, const T*, T*, Index) = OPCHECK_DISPATCH(evaluate<T>)) {
  require(x.size() == out.size() && (!cotangent || cotangent->size() == out.size()),
          "the arrays differ in size");
  const auto* values = reinterpret_cast<const T*>(contiguous_data_of<const Stored>(x));
  const auto* weights = reinterpret_cast<const T*>(
      cotangent ? contiguous_data_of<const Stored>(*cotangent) : nullptr);
  auto* results = reinterpret_cast<T*>(contiguous_data_of<Stored>(out));
  const Index count = out.size();

  const ReleasedGil release;
  parallel_for(count, kGrain, [=](Index begin, Index end) {
    kernel(op, values + begin, weights ? weights + begin : nullptr, results + begin, end - begin);
  });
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

}  // namespace

OPCHECK_BINDINGS(bessel, module) {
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
