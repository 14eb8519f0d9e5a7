// Launches a kernel body on the GPU or, in a test build, on a simulated grid on the host.
//
// A body is a struct whose call operator reads threadIdx and its kin, as any kernel does.
#pragma once

#include <algorithm>

#include "common/complex.h"
#include "cuda/kernels.h"

#ifdef __CUDACC__
#include <cuda_runtime.h>
#define OPCHECK_DEVICE __device__
#else
#include "cuda/host/simulated_grid.h"
#define OPCHECK_DEVICE
#endif

namespace opcheck::cuda {

constexpr int kWarp = 32;
constexpr int kBlock = 128;
constexpr Index kSharedBytes = 48 * 1024;  // What every GPU gives a block without being asked.

struct Launch {
  Index blocks;
  Index shared_bytes = 0;
  bool has_barriers = false;
};

#ifdef __CUDACC__

inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // Or the next launch would report this error again.
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw std::runtime_error(std::string("CUDA failed ") + doing + ": " + cudaGetErrorString(status));
}

// Enough blocks to fill the device several times over. Kernels loop for the rest.
inline Index most_blocks(const Queue& queue) {
  int processors = 0;
  check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, queue.device),
        "to describe the device");
  return Index{32} * processors;
}

__device__ inline void* shared_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return bytes;
}

template <class Body>
__global__ void __launch_bounds__(kBlock) run(Body body) {
  body();
}

// The caller has made queue.device current, and restores the former one.
template <class Body>
void launch(const Queue& queue, Launch shape, const Body& body) {
  if (shape.blocks == 0) return;
  check(cudaSetDevice(queue.device), "to select the device");
  const auto stream = static_cast<cudaStream_t>(queue.stream);
  run<<<static_cast<unsigned>(shape.blocks), kBlock, shape.shared_bytes, stream>>>(body);
  check(cudaGetLastError(), "to launch a kernel");
}

#else

// So few that small tests already take every grid-stride loop round more than once.
inline Index most_blocks(const Queue&) { return 3; }

template <class Body>
void launch(const Queue&, Launch shape, const Body& body) {
  simulate(shape.blocks, kBlock, shape.shared_bytes, shape.has_barriers, body);
}

#endif

template <class T>
struct Tag {
  using type = T;
};

template <class Visitor>
void visit_lapack_dtype(Dtype dtype, Visitor visitor) {
  if (dtype == Dtype::kFloat32) return visitor(Tag<float>{});
  if (dtype == Dtype::kFloat64) return visitor(Tag<double>{});
  if (dtype == Dtype::kComplex64) return visitor(Tag<Complex<float>>{});
  if (dtype == Dtype::kComplex128) return visitor(Tag<Complex<double>>{});
  throw std::invalid_argument("expected float32, float64, complex64 or complex128");
}

}  // namespace opcheck::cuda
