// A table that is computed on first use, and kept until the process ends.
#pragma once

#include <atomic>
#include <cfenv>
#include <memory>

#include "common/macros.h"

namespace opcheck {
inline namespace OPCHECK_TARGET {

// Threads that race each build one, and the first to finish wins. A lock could be left held in a
// forked child.
template <class Table, class Fill>
const Table& build_once(std::atomic<const Table*>& slot, Fill fill) {
  const Table* found = slot.load(std::memory_order_acquire);
  if (found) return *found;
  auto table = std::make_unique<Table>();
  // This caller may flush subnormals to zero, and the next may not.
  std::fenv_t callers;
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  fill(*table);
  std::fesetenv(&callers);
  return slot.compare_exchange_strong(found, table.get()) ? *table.release() : *found;
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck
