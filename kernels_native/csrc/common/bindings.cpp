// The module itself, and the two services that kernels borrow from Python.
#include "common/bindings.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <unordered_map>
#include <utility>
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

// Once Python is exiting, it ends a thread that asks for the GIL by unwinding its stack. That
// aborts in a destructor, and elsewhere frees objects without the GIL. So the thread sleeps until
// the end instead, as it does from Python 3.14. `call` uses only the C API, which throws nothing
// else.
template <class Call>
auto unless_exiting(Call call) {
  try {
    return call();
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

// Set while this thread has released the GIL. PyGILState_Ensure could find it too, but crashes once
// Python has been finalised.
thread_local PyThreadState* released_state = nullptr;

void release_gil() { released_state = PyEval_SaveThread(); }

void retake_gil() {
  unless_exiting([] { PyEval_RestoreThread(std::exchange(released_state, nullptr)); });
}

class HeldGil {
 public:
  HeldGil() {
    if (was_released_) retake_gil();
    state_ = unless_exiting([] { return PyGILState_Ensure(); });  // For any other thread.
  }
  ~HeldGil() {
    PyGILState_Release(state_);
    if (was_released_) release_gil();
  }

 private:
  const bool was_released_ = released_state != nullptr;
  PyGILState_STATE state_;
};

// Calls a function of common/blas.py. `format` describes the arguments, as for Py_BuildValue.
template <class... Arguments>
py::object call_blas(const char* function, const char* format, Arguments... arguments) {
  PyObject* const result = unless_exiting([&]() -> PyObject* {
    PyObject* const module = PyImport_ImportModule("opcheck.kernels_native.common.blas");
    if (!module) return nullptr;
    PyObject* const value = PyObject_CallMethod(module, function, format, arguments...);
    Py_DECREF(module);
    return value;
  });
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// OpenBLAS frees its buffers as the process exits, so a daemon thread must be out of it by then.
std::atomic<int> kernels_in_blas{0};

void wait_for_blas() {
  while (kernels_in_blas > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

Registration::Registration(void (*bind)(py::module_&)) { families().push_back(bind); }

ReleasedGil::ReleasedGil() { release_gil(); }
ReleasedGil::~ReleasedGil() { retake_gil(); }

void* find_routine(const std::string& name) {
  // A cache for each thread needs no lock, which could deadlock with the GIL or across a fork.
  thread_local std::unordered_map<std::string, void*> found;
  void*& address = found[name];
  if (!address) {
    const HeldGil gil;
    address = py::capsule(call_blas("find_routine", "s", name.c_str())).get_pointer();
  }
  return address;
}

BlasThreads::BlasThreads(int count) {
  const HeldGil gil;
  call_blas("hold_threads", "i", count);
  ++kernels_in_blas;
}

BlasThreads::~BlasThreads() {
  --kernels_in_blas;
  const HeldGil gil;
  try {
    call_blas("release_threads", "");
  } catch (py::error_already_set& error) {
    // A Ctrl-C that came during the kernel surfaces in the first Python code to run, which is this.
    // A destructor cannot throw it, so finish the job and post the interrupt again.
    if (!error.matches(PyExc_KeyboardInterrupt)) {
      error.discard_as_unraisable(__func__);
      return;
    }
    try {
      call_blas("release_threads", "");
    } catch (py::error_already_set& again) {
      again.discard_as_unraisable(__func__);
    }
    PyErr_SetInterrupt();
  }
}

}  // namespace opcheck

PYBIND11_MODULE(_native, module) {
  using namespace opcheck;
  Py_AtExit(&wait_for_blas);
  pthread_atfork(nullptr, nullptr, [] { kernels_in_blas = 0; });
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
