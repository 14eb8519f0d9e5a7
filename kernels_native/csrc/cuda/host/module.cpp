// The Python module. Tensors arrive as DLPack capsules, which it reads and leaves to their owner.
#include <pybind11/pybind11.h>

#include "cuda/kernels.h"

namespace py = pybind11;

namespace opcheck::cuda {
namespace {

// The head of a DLManagedTensor: https://dmlc.github.io/dlpack/latest/c_api.html
struct DLPackTensor {
  char* data;
  std::int32_t device_type, device;
  std::int32_t rank;
  std::uint8_t code, bits;
  std::uint16_t lanes;
  const Index *shape, *strides;
  std::uint64_t byte_offset;
};

#ifdef OPCHECK_SIMULATED_GRID
constexpr std::int32_t kDeviceType = 1;  // kDLCPU
#else
constexpr std::int32_t kDeviceType = 2;  // kDLCUDA
#endif

Dtype dtype_of(const DLPackTensor& tensor) {
  constexpr struct {
    int code, bits;
    Dtype dtype;
  } known[] = {{0, 32, Dtype::kInt32},     {0, 64, Dtype::kInt64},       {2, 16, Dtype::kFloat16},
               {2, 32, Dtype::kFloat32},   {2, 64, Dtype::kFloat64},     {4, 16, Dtype::kBFloat16},
               {5, 64, Dtype::kComplex64}, {5, 128, Dtype::kComplex128}, {6, 8, Dtype::kBool}};
  for (const auto& row : known) {
    if (row.code == tensor.code && row.bits == tensor.bits && tensor.lanes == 1) return row.dtype;
  }
  throw py::type_error("the CUDA kernels do not take this dtype");
}

Tensor tensor_of(py::handle capsule) {
  const auto* source = static_cast<DLPackTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (source == nullptr) throw py::error_already_set();
  if (source->device_type != kDeviceType) throw py::value_error("a tensor is on the wrong device");
  if (source->rank > 3) throw py::value_error("a tensor has more than three axes");
  Tensor tensor{source->data + source->byte_offset, dtype_of(*source)};
  Index compact = 1;
  for (int axis = source->rank - 1; axis >= 0; --axis) {
    tensor.shape[axis] = source->shape[axis];
    tensor.strides[axis] = source->strides ? source->strides[axis] : compact;
    compact *= source->shape[axis];
  }
  return tensor;
}

// A capsule, or None.
struct Optional {
  Tensor tensor;
  bool present;

  explicit Optional(py::handle capsule)
      : tensor(capsule.is_none() ? Tensor{} : tensor_of(capsule)), present(!capsule.is_none()) {}
  operator const Tensor*() const { return present ? &tensor : nullptr; }
};

// (device, stream, allocate)
Queue queue_of(py::handle triple) {
  const auto parts = triple.cast<py::tuple>();
  const auto allocate = [make = py::object(parts[2])](Index bytes) {
    return reinterpret_cast<void*>(make(bytes).cast<std::uintptr_t>());
  };
  return {parts[0].cast<int>(), reinterpret_cast<void*>(parts[1].cast<std::uintptr_t>()), allocate};
}

// How each kind of parameter is read from Python.
template <class Parameter>
auto argument(py::handle value) {
  if constexpr (std::is_same_v<Parameter, const Queue&>) {
    return queue_of(value);
  } else if constexpr (std::is_same_v<Parameter, const Tensor&>) {
    return tensor_of(value);
  } else if constexpr (std::is_same_v<Parameter, const Tensor*>) {
    return Optional(value);
  } else {
    return value.cast<std::decay_t<Parameter>>();
  }
}

template <class>
using Handle = py::handle;

template <class... Parameters>
void define(py::module_& module, const char* name, void (*function)(Parameters...)) {
  module.def(name, [function](Handle<Parameters>... values) {
    function(argument<Parameters>(values)...);
  });
}

}  // namespace

PYBIND11_MODULE(OPCHECK_MODULE, module) {
  module.def("unavailable_reason", unavailable_reason);
  module.def("driver_version", driver_version);
  define(module, "bessel", bessel);
  define(module, "bessel_second_derivative", bessel_second_derivative);
  define(module, "mark_nans", mark_nans);
  define(module, "ormqr", ormqr);
  define(module, "ormqr_backward", ormqr_backward);
  define(module, "eigh", eigh);
  define(module, "eigh_backward", eigh_backward);
  define(module, "fold_segments", fold_segments);
}

}  // namespace opcheck::cuda
