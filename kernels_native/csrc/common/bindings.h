// What a family's bindings.cpp needs. No other file includes pybind11, which is slow to compile.
//
// The Python layer gives users their error messages. The checks here and in each bindings.cpp make
// sure that no call into the module, however wrong, touches memory that it should not.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <cstdint>
#include <string>

#include "common/batch.h"
#include "common/complex.h"

namespace opcheck {

namespace py = pybind11;

struct Registration {
  explicit Registration(void (*bind)(py::module_&));
};

// OPCHECK_BINDINGS(family, module) { module.def(...); } adds functions to `_native`.
#define OPCHECK_BINDINGS(family, module)                                  \
  static void bind_##family(::pybind11::module_&);                        \
  static const ::opcheck::Registration register_##family(&bind_##family); \
  static void bind_##family(::pybind11::module_& module)

// Releases the GIL while it lives. Use it in place of py::gil_scoped_release, which aborts the
// process if a daemon thread is inside a kernel when Python exits.
class ReleasedGil {
 public:
  ReleasedGil();
  ~ReleasedGil();
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
};

// Raises ValueError unless the condition holds.
inline void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

// Whether the array holds T in this machine's byte order.
template <class T>
bool holds(const py::array& array) {
  constexpr char kind = kIsComplex<T>                 ? 'c'
                        : std::is_floating_point_v<T> ? 'f'
                        : std::is_same_v<T, bool>     ? 'b'
                        : std::is_signed_v<T>         ? 'i'
                                                      : 'u';
  const py::dtype dtype = array.dtype();
  const char foreign = PY_LITTLE_ENDIAN ? '>' : '<';
  return dtype.kind() == kind && dtype.itemsize() == sizeof(T) && dtype.byteorder() != foreign;
}

// Calls visit(T{}) for the first of Types that the array holds. Here and below, an Array is NumPy's
// or a TensorView.
template <class... Types, class Array, class Visitor>
void visit_dtype(const Array& array, Visitor&& visit) {
  if (!((holds<Types>(array) && (visit(Types{}), true)) || ...)) {
    throw py::type_error("no kernel for this dtype");
  }
}

template <class Array, class Visitor>
void visit_lapack_dtype(const Array& array, Visitor&& visit) {
  visit_dtype<float, double, Complex<float>, Complex<double>>(array, visit);
}

// The first element, after checking dtype and alignment. A T that is not const must be writable.
template <class T>
T* data_of(const py::array& array) {
  if (!holds<std::remove_const_t<T>>(array)) throw py::type_error("an array has the wrong dtype");
  require(std::is_const_v<T> || array.writeable(), "an output is read-only");
  require(array.size() == 0 || reinterpret_cast<std::uintptr_t>(array.data()) % alignof(T) == 0,
          "an array is not aligned");
  return static_cast<T*>(const_cast<void*>(array.data()));
}

template <class T>
T* contiguous_data_of(const py::array& array) {
  require(array.flags() & py::array::c_style, "an array is not contiguous");
  return data_of<T>(array);
}

// The stride of an axis in elements; 0 where it is never used, since NumPy leaves any value there.
inline Index stride_of(const py::array& array, py::ssize_t axis) {
  if (array.shape(axis) == 1 || array.size() == 0) return 0;
  require(array.strides(axis) % array.itemsize() == 0, "a stride splits an element");
  return array.strides(axis) / array.itemsize();
}

template <class Array>
BatchLayout layout_of(const Array& array, py::ssize_t batch_rank) {
  require(batch_rank >= 0, "an array has too few axes");
  BatchLayout layout;
  for (py::ssize_t axis = 0; axis < batch_rank; ++axis) {
    layout.append(array.shape(axis), stride_of(array, axis));
  }
  return layout;
}

// An array (..., rows, cols).
template <class T, class Array>
MatrixBatch<T> matrices_of(const Array& array) {
  const py::ssize_t row = array.ndim() - 2, col = row + 1;
  const BatchLayout layout = layout_of(array, row);
  return {{data_of<T>(array), array.shape(row), array.shape(col), stride_of(array, row),
           stride_of(array, col)},
          layout};
}

// An array (..., rows), as matrices with one column.
template <class T, class Array>
MatrixBatch<T> vectors_of(const Array& array) {
  const py::ssize_t row = array.ndim() - 1;
  const BatchLayout layout = layout_of(array, row);
  return {{data_of<T>(array), array.shape(row), 1, stride_of(array, row), 0}, layout};
}

}  // namespace opcheck
