// A test aid: runs kernel bodies on the host, one block after another, with CUDA's own names.
//
// Each thread is a fibre that runs until it meets a barrier. Blocks take their threads in rising
// and falling order by turns, so that a missing barrier lets some thread read too early. Shared
// memory is an allocation of the exact size, filled with NaN, where AddressSanitizer sees overruns.
// It says nothing about speed, or about what nvcc makes of the code.
#pragma once

#include <functional>

#include "common/macros.h"

namespace opcheck::cuda {

struct Coordinate {
  unsigned x;
};
extern Coordinate threadIdx, blockIdx, gridDim;

void __syncthreads();
void __syncwarp();
void* shared_memory();

// Throws if some threads wait at a barrier that the others never reach.
void simulate(Index blocks, int threads, Index shared_bytes, bool has_barriers,
              const std::function<void()>& body);

}  // namespace opcheck::cuda
