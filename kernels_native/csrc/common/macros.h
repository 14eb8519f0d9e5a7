// Macros that let one header serve the host, each instruction set, and a CUDA device.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define OPCHECK_HD __host__ __device__
#else
#define OPCHECK_HD
#endif

// Forced inlining keeps vectors in registers. Under the sanitizers it only slows the build.
#ifdef OPCHECK_SANITIZE
#define OPCHECK_INLINE OPCHECK_HD inline
#else
#define OPCHECK_INLINE OPCHECK_HD inline __attribute__((always_inline))
#endif

// Before a loop with a short, constant count, so that its arrays become registers.
#if defined(OPCHECK_SANITIZE)
#define OPCHECK_UNROLL
#elif defined(__CUDACC__)
#define OPCHECK_UNROLL _Pragma("unroll")
#else
#define OPCHECK_UNROLL _Pragma("GCC unroll 16")
#endif

#define OPCHECK_JOIN_EXPANDED(a, b) a##b
#define OPCHECK_JOIN(a, b) OPCHECK_JOIN_EXPANDED(a, b)

// Arithmetic in a header goes in `inline namespace OPCHECK_TARGET`. Each instruction set then has
// its own symbols, and the linker cannot hand one the code of another.
#ifdef OPCHECK_ISA
#define OPCHECK_TARGET OPCHECK_JOIN(for_, OPCHECK_ISA)
#else
#define OPCHECK_TARGET for_any
#endif

#ifndef OPCHECK_VECTOR_BYTES
#define OPCHECK_VECTOR_BYTES 16
#endif

namespace opcheck {

using Index = std::int64_t;

OPCHECK_HD constexpr Index ceil_div(Index a, Index b) { return a / b + (a % b != 0); }

}  // namespace opcheck
