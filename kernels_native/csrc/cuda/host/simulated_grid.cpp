#include "cuda/host/simulated_grid.h"

#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "cuda/kernels.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...)
#define __sanitizer_finish_switch_fiber(...)
#endif

namespace opcheck::cuda {

Coordinate threadIdx, blockIdx, gridDim;

namespace {

constexpr int kWarpSize = 32;
constexpr std::size_t kStackBytes = 32 * 1024;

enum class State { kReady, kAtWarpBarrier, kAtBlockBarrier, kDone };

struct Fibre {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  State state = State::kDone;
};

// Python holds its lock during a launch, so there is one at a time.
struct {
  const std::function<void()>* body;
  std::vector<Fibre> fibres;
  std::vector<unsigned char> shared;
  ucontext_t scheduler;
  const void* scheduler_stack;
  std::size_t scheduler_stack_bytes;
  bool in_fibre;
  bool backwards;
} block;

void stop_as(State state) {
  if (!block.in_fibre) throw std::logic_error("a barrier in a kernel that declared none");
  Fibre& self = block.fibres[threadIdx.x];
  self.state = state;
  [[maybe_unused]] void* saved = nullptr;
  __sanitizer_start_switch_fiber(state == State::kDone ? nullptr : &saved, block.scheduler_stack,
                                 block.scheduler_stack_bytes);
  swapcontext(&self.context, &block.scheduler);
  __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
}

void fibre_main() {
  __sanitizer_finish_switch_fiber(nullptr, &block.scheduler_stack, &block.scheduler_stack_bytes);
  (*block.body)();
  stop_as(State::kDone);
}

void resume(int thread) {
  Fibre& fibre = block.fibres[thread];
  threadIdx.x = thread;
  block.in_fibre = true;
  [[maybe_unused]] void* saved = nullptr;
  __sanitizer_start_switch_fiber(&saved, fibre.stack.get(), kStackBytes);
  swapcontext(&block.scheduler, &fibre.context);
  __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
  block.in_fibre = false;
}

// If all of these threads wait at this kind of barrier, lets them go on.
bool release(int first, int count, State barrier) {
  const auto begin = block.fibres.begin() + first, end = begin + count;
  if (!std::all_of(begin, end, [&](const Fibre& f) { return f.state == barrier; })) return false;
  std::for_each(begin, end, [](Fibre& f) { f.state = State::kReady; });
  return true;
}

void prepare(Fibre& fibre) {
  getcontext(&fibre.context);
  fibre.context.uc_stack = {.ss_sp = fibre.stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&fibre.context, fibre_main, 0);
  fibre.state = State::kReady;
}

void run_fibres(int threads) {
  block.fibres.resize(threads);
  std::for_each(block.fibres.begin(), block.fibres.end(), prepare);
  const auto in_order = [](int i, int count) { return block.backwards ? count - 1 - i : i; };
  do {
    // A warp runs as far as it can, since only a block's barrier holds it to the others.
    for (int w = 0; w < threads / kWarpSize; ++w) {
      const int first = in_order(w, threads / kWarpSize) * kWarpSize;
      do {
        for (int i = 0; i < kWarpSize; ++i) resume(first + in_order(i, kWarpSize));
      } while (release(first, kWarpSize, State::kAtWarpBarrier));
    }
  } while (release(0, threads, State::kAtBlockBarrier));
  if (!release(0, threads, State::kDone)) {
    throw std::logic_error("threads wait at a barrier that the others do not reach");
  }
}

}  // namespace

void __syncthreads() { stop_as(State::kAtBlockBarrier); }
void __syncwarp() { stop_as(State::kAtWarpBarrier); }
void* shared_memory() { return block.shared.data(); }

void simulate(Index blocks, int threads, Index shared_bytes, bool has_barriers,
              const std::function<void()>& body) {
  block.body = &body;
  gridDim.x = blocks;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    block.shared = std::vector<unsigned char>(shared_bytes, 0xff);
    block.backwards = !block.backwards;
    if (has_barriers) {
      run_fibres(threads);
    } else {
      for (threadIdx.x = 0; threadIdx.x < unsigned(threads); ++threadIdx.x) body();
    }
  }
}

std::string unavailable_reason() { return "this module only simulates a device"; }
int driver_version() { return 0; }

}  // namespace opcheck::cuda
