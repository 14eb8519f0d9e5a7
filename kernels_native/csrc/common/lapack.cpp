#include "common/lapack.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "common/parallel.h"

namespace opcheck {
namespace {

// SciPy's OpenBLAS has buffers for this many callers at once, and corrupts the heap beyond them.
constexpr int kMaxCallers = 64;

struct Callers {
  std::mutex mutex;
  std::condition_variable one_left;
  int count = 0;
};

// Never destroyed, since a daemon thread may outlast it. A forked child has none of the callers.
Callers* callers = [] {
  pthread_atfork(nullptr, nullptr, [] { new (callers) Callers; });
  return new Callers;
}();

}  // namespace

BlasTurn::BlasTurn() {
  std::unique_lock lock(callers->mutex);
  callers->one_left.wait(lock, [] { return callers->count < kMaxCallers; });
  ++callers->count;
}

BlasTurn::~BlasTurn() {
  const std::lock_guard lock(callers->mutex);
  --callers->count;
  callers->one_left.notify_one();
}

void for_each_with_blas(Index count, Index order, Index grain,
                        const std::function<void(Index, Index)>& body) {
  constexpr Index kOrderWorthBlasThreads = 256;
  const bool inside = count < num_threads() && order >= kOrderWorthBlasThreads;
  const BlasThreads hold(inside ? num_threads() : 1);
  if (inside) return body(0, count);
  // Further threads would only wait for their turn, each holding a workspace.
  parallel_for(count, std::max(grain, ceil_div(count, kMaxCallers)), body);
}

}  // namespace opcheck
