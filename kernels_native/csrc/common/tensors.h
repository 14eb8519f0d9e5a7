// torch's CPU tensors, read and made with no NumPy array in between. On a small input those arrays
// would take longer than all of torch's own operator. See common/torch_direct.py.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <span>

#include "common/bindings.h"
#include "common/dlpack.h"

namespace opcheck {

using Shape = std::span<const std::int64_t>;

template <class T>
inline constexpr dlpack::Dtype kDtypeOf{
    kIsComplex<T> ? dlpack::Dtype::kComplex : dlpack::Dtype::kFloat, 8 * sizeof(T)};

// What the functions of bindings.h need from an array. It owns nothing.
struct TensorView {
  dlpack::View view;

  py::ssize_t ndim() const { return view.rank; }
  Index shape(py::ssize_t axis) const { return view.shape[axis]; }
  Shape leading(py::ssize_t rank) const { return {view.shape, static_cast<std::size_t>(rank)}; }
  Shape shape() const { return leading(ndim()); }
  Index size() const {
    return std::accumulate(view.shape, view.shape + view.rank, Index{1}, std::multiplies());
  }
};

template <class T>
bool holds(const TensorView& tensor) {
  return tensor.view.dtype == kDtypeOf<T>;
}

template <class T>
T* data_of(const TensorView& tensor) {
  require(holds<std::remove_const_t<T>>(tensor), "a tensor has the wrong dtype");
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.view.data) + tensor.view.byte_offset;
  require(address % alignof(T) == 0, "a tensor is not aligned");
  return reinterpret_cast<T*>(address);
}

inline Index stride_of(const TensorView& tensor, py::ssize_t axis) {
  return tensor.shape(axis) == 1 ? 0 : tensor.view.strides[axis];
}

// Touching a large output for the first time, 4 KB at a time, takes longer than a kernel does.
inline void prefer_huge_pages([[maybe_unused]] char* data, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Index kHugePage = 2 << 20;
  const Index skipped = -reinterpret_cast<std::uintptr_t>(data) % kHugePage;
  if (bytes >= 2 * kHugePage) madvise(data + skipped, bytes - skipped, MADV_HUGEPAGE);
#endif
}

// A new contiguous tensor, whose records and elements share one allocation.
class NewTensor : public TensorView {
 public:
  NewTensor(const dlpack::Exchange& exchange, Shape shape, dlpack::Dtype dtype)
      : exchange_(exchange) {
    constexpr std::size_t kAlignment = 64;  // As torch's own tensors have.
    const std::size_t rank = shape.size();
    const std::size_t header = sizeof(dlpack::Owner) + 2 * rank * sizeof(std::int64_t);
    Index bytes = dtype.bits / 8;
    for (const Index size : shape) {
      if (__builtin_mul_overflow(bytes, size, &bytes)) throw std::bad_alloc();
    }
    owner_.reset(static_cast<dlpack::Owner*>(std::malloc(header + kAlignment + bytes)));
    if (!owner_) throw std::bad_alloc();

    auto* const sizes = reinterpret_cast<std::int64_t*>(owner_.get() + 1);
    strides_ = std::copy(shape.begin(), shape.end(), sizes);
    for (Index axis = rank, stride = 1; axis-- > 0; stride *= sizes[axis]) strides_[axis] = stride;
    char* data = reinterpret_cast<char*>(owner_.get()) + header;
    data += -reinterpret_cast<std::uintptr_t>(data) % kAlignment;
    prefer_huge_pages(data, bytes);
    view = {data, dlpack::kCpu, 0, static_cast<std::int32_t>(rank), dtype, sizes, strides_, 0};
    *owner_ = {dlpack::kMajorVersion, 0, nullptr, Free::release, 0, view};
  }

  void zero() { std::memset(view.data, 0, size() * (view.dtype.bits / 8)); }

  // For a batch of square matrices.
  void make_column_major() { std::swap(strides_[ndim() - 2], strides_[ndim() - 1]); }

  py::object hand_over() {
    void* tensor;
    if (exchange_.adopt(owner_.release(), &tensor) != 0) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(static_cast<PyObject*>(tensor));
  }

 private:
  struct Free {
    static void release(dlpack::Owner* owner) { std::free(owner); }
    void operator()(dlpack::Owner* owner) const { release(owner); }
  };

  const dlpack::Exchange& exchange_;
  std::unique_ptr<dlpack::Owner, Free> owner_;
  std::int64_t* strides_;
};

inline TensorView borrow(const dlpack::Exchange& exchange, py::handle tensor) {
  TensorView lent;
  const bool refused = exchange.lend(tensor.ptr(), &lent.view) != 0;
  if (refused) PyErr_Clear();
  require(!refused && lent.view.device_type == dlpack::kCpu && lent.view.data &&
              std::ranges::count(lent.shape(), 0) == 0,
          "not a tensor with elements on the CPU");
  return lent;
}

// run(exchange, views...), or None if anything about the tensors is wrong or unusual. The operator
// then takes the call, and words the error if there is one.
template <class Run, class... Tensors>
py::object on_tensors(py::handle capsule, Run run, Tensors... tensors) {
  const auto* exchange = static_cast<const dlpack::Exchange*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (!exchange) throw py::error_already_set();
  if (exchange->major_version != dlpack::kMajorVersion || !exchange->lend) return py::none();
  try {
    return run(*exchange, borrow(*exchange, tensors)...);
  } catch (const py::builtin_exception&) {
  } catch (const std::bad_alloc&) {
  }
  return py::none();
}

}  // namespace opcheck
