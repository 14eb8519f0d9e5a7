// The module itself, and the two services that kernels borrow from Python.
#include "common/bindings.h"

#include <unordered_map>
#include <vector>

#include "common/isa.h"
#include "common/lapack.h"
#include "common/parallel.h"

namespace opcheck {
namespace {

std::vector<void (*)(py::module_&)>& families() {
  static std::vector<void (*)(py::module_&)> all;
  return all;
}

py::module_ blas_module() { return py::module_::import("opcheck.kernels_native._blas"); }

}  // namespace

Registration::Registration(void (*bind)(py::module_&)) { families().push_back(bind); }

void* find_routine(const std::string& name) {
  // A cache for each thread needs no lock, which could deadlock with the GIL or across a fork.
  thread_local std::unordered_map<std::string, void*> found;
  void*& address = found[name];
  if (!address) {
    const py::gil_scoped_acquire gil;
    address = py::capsule(blas_module().attr("find_routine")(name)).get_pointer();
  }
  return address;
}

BlasThreads::BlasThreads(int count) {
  const py::gil_scoped_acquire gil;
  blas_module().attr("hold_threads")(count);
}

BlasThreads::~BlasThreads() {
  const py::gil_scoped_acquire gil;
  try {
    blas_module().attr("release_threads")();
  } catch (py::error_already_set& error) {
    // A Ctrl-C that came during the kernel surfaces in the first Python code to run, which is this.
    // A destructor cannot throw it, so finish the job and post the interrupt again.
    if (!error.matches(PyExc_KeyboardInterrupt)) {
      error.discard_as_unraisable(__func__);
      return;
    }
    try {
      blas_module().attr("release_threads")();
    } catch (py::error_already_set& again) {
      again.discard_as_unraisable(__func__);
    }
    PyErr_SetInterrupt();
  }
}

}  // namespace opcheck

PYBIND11_MODULE(_native, module) {
  using namespace opcheck;
  module.def("num_threads", &num_threads);
  module.def("set_num_threads", &set_num_threads);
  module.def("active_isa", &active_isa_name);
  module.def("active_vector_bytes", &active_vector_bytes);
  module.def("select_isa", &select_isa);
  module.def("supported_isas", [] {
    py::list names;
    for (const std::string& name : supported_isa_names()) names.append(name);
    return names;
  });
  for (const auto bind : families()) bind(module);
}
