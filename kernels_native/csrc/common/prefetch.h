// Asks for memory ahead of its use.
#pragma once

#include "common/macros.h"

namespace opcheck {
inline namespace OPCHECK_TARGET {

// The element need not exist: a prefetch cannot fault, and the address is made without a pointer.
template <bool kReadOnce = false, class T>
OPCHECK_INLINE void prefetch(const T* array, Index index) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(array) + index * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kReadOnce ? 0 : 3);
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck
