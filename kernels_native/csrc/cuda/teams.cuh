// Gives each of many tasks to a team of threads: one thread, one warp or one block.
//
// An algorithm written for a Team serves all three. Its scratch memory is shared memory where that
// suffices and global memory elsewhere, so no size is too large.
#pragma once

#include "cuda/grid.cuh"

namespace opcheck::cuda {

struct Team {
  int rank, size;

  // Every thread of the team must reach it.
  OPCHECK_DEVICE void sync() const {
    if (size == kWarp) __syncwarp();
    if (size == kBlock) __syncthreads();
  }

  // Shares out the steps 0 to count - 1, and waits until all are done.
  template <class Step>
  OPCHECK_DEVICE void each(Index count, Step step) const {
    for (Index i = rank; i < count; i += size) step(i);
    sync();
  }
};

template <class Word, class Task>
struct TeamBody {
  Task task;
  Index tasks;
  int size;
  Index words;
  Word* global;

  OPCHECK_DEVICE void operator()() const {
    const Team team{static_cast<int>(threadIdx.x) % size, size};
    const Index in_block = threadIdx.x / size, per_block = kBlock / size;
    const Index in_grid = blockIdx.x * per_block + in_block;
    Word* const scratch =
        global ? global + in_grid * words : static_cast<Word*>(shared_memory()) + in_block * words;
    for (Index i = in_grid; i < tasks; i += gridDim.x * per_block) {
      task(team, i, scratch);
      team.sync();  // The next task overwrites the scratch.
    }
  }
};

// The team for a task of which this many steps can run at once.
inline int team_for(Index parallel_steps) {
  return parallel_steps <= 16 ? 1 : parallel_steps <= 1024 ? kWarp : kBlock;
}

// Runs task(team, i, scratch) for each i. words_for(team size) is the length of the scratch.
template <class Word, class Task, class Words>
void launch_teams(const Queue& queue, Index tasks, int size, Words words_for, const Task& task) {
  // An odd length spreads the teams over the banks of shared memory.
  const auto block_bytes = [&](int team) {
    return (words_for(team) | 1) * Index{sizeof(Word)} * (kBlock / team);
  };
  while (size < kBlock && block_bytes(size) > kSharedBytes) size = size == 1 ? kWarp : kBlock;
  const Index bytes = block_bytes(size);
  Launch shape{std::min(ceil_div(tasks, kBlock / size), most_blocks(queue)), bytes, size > 1};
  Word* global = nullptr;
  if (bytes > kSharedBytes && tasks > 0) {
    constexpr Index kWorkspaceBytes = Index{1} << 28;
    shape.blocks = std::clamp<Index>(kWorkspaceBytes / bytes, 1, shape.blocks);
    shape.shared_bytes = 0;
    global = static_cast<Word*>(queue.allocate(shape.blocks * bytes));
  }
  launch(queue, shape, TeamBody<Word, Task>{task, tasks, size, words_for(size) | 1, global});
}

// How many real words hold `count` elements of T.
template <class T>
OPCHECK_HD constexpr Index words_of(Index count) {
  return kIsComplex<T> ? 2 * count : count;
}

}  // namespace opcheck::cuda
