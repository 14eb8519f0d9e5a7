// Uninitialised scratch memory, aligned to a cache line.
#pragma once

#include <cstddef>
#include <new>

#include "common/macros.h"

namespace opcheck {

template <class T>
class Buffer {
 public:
  explicit Buffer(Index count) {
    std::size_t bytes;
    if (__builtin_mul_overflow(count, sizeof(T), &bytes)) throw std::bad_alloc();
    data_ = static_cast<T*>(::operator new(bytes, kAlignment));
  }
  ~Buffer() { ::operator delete(data_, kAlignment); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  T* data() const { return data_; }
  T& operator[](Index i) const { return data_[i]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  T* data_;
};

}  // namespace opcheck
