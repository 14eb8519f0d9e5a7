// A parallel loop. Its threads live for one call, so a forked child inherits no broken pool.
#pragma once

#include <functional>

#include "common/macros.h"

namespace opcheck {

int num_threads();
void set_num_threads(int count);

// Calls body(begin, end) on disjoint ranges that cover [0, count), each beginning at a multiple of
// `grain`. Starting a thread takes tens of microseconds, so a grain should be 50 us of work or
// more. If several ranges throw, the exception of the first is rethrown, as on one thread.
void parallel_for(Index count, Index grain, const std::function<void(Index, Index)>& body);

}  // namespace opcheck
