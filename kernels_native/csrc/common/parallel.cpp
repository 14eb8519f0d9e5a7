#include "common/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <stdexcept>
#include <thread>
#include <vector>

namespace opcheck {
namespace {

// More ranges than threads, so that a thread that starts late or is descheduled holds up little.
constexpr Index kRangesPerThread = 8;

std::atomic<int> thread_limit{1};

}  // namespace

int num_threads() { return thread_limit; }

void set_num_threads(int count) {
  if (count < 1) throw std::invalid_argument("the number of threads must be at least 1");
  thread_limit = count;
}

void parallel_for(Index count, Index grain, const std::function<void(Index, Index)>& body) {
  if (count <= 0) return;
  grain = std::max<Index>(grain, 1);
  const Index threads = std::min<Index>(num_threads(), ceil_div(count, grain));
  if (threads == 1) return body(0, count);

  const Index length = grain * ceil_div(ceil_div(count, grain), threads * kRangesPerThread);
  const Index ranges = ceil_div(count, length);
  std::vector<std::exception_ptr> errors(ranges);
  std::atomic<Index> next{0};
  const auto work = [&] {
    for (Index range; (range = next++) < ranges;) {
      try {
        body(range * length, std::min(count, (range + 1) * length));
      } catch (...) {
        errors[range] = std::current_exception();
        next = ranges;  // Every earlier range has been taken, and will finish.
      }
    }
  };

  std::vector<std::thread> workers;
  try {
    for (Index i = 1; i < threads; ++i) workers.emplace_back(work);
  } catch (const std::exception&) {
    // The system has no more threads to give; those that started share the work.
  }
  work();
  for (std::thread& worker : workers) worker.join();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace opcheck
