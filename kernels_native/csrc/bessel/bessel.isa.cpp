// Takes arrays through narrow.h and wide.h a block at a time. Each step of the evaluation has its
// own loop over the block: in one long loop the processor would wait on each table look-up.
#include "bessel/bessel.h"

#include <algorithm>
#include <array>

#include "bessel/narrow.h"
#include "bessel/register_lanes.h"
#include "bessel/wide.h"
#include "common/once.h"

#ifdef __AVX512F__
#include "bessel/permuted.h"
#else
#include "bessel/steps.h"
#endif

namespace opcheck::bessel::OPCHECK_ISA {
namespace {

using Lanes = RegisterLanes;
using Real = Lanes::Real;
using Floats = Vec<float, Lanes::kCount>;

constexpr int kStep = Lanes::kCount;
constexpr int kBlock = 128;

// Evaluates kBlock values.
template <class T>
using BlockKernel = void (*)(const T* x, const T* cotangent, T* out);

OPCHECK_INLINE Real widen(const float* from) {
  // GCC would convert half a register at a time.
#ifdef __AVX2__
  return _mm256_cvtps_pd(load<Floats>(from));
#else
  return __builtin_convertvector(load<Floats>(from), Real);
#endif
}

template <class F, bool weighted, bool may_be_far>
OPCHECK_INLINE void narrow_loop(const float* x, const std::uint32_t* offsets,
                                const float* cotangent, float* out) {
  for (int i = 0; i < kBlock; i += kStep) {
    Real result = Narrow<F, Lanes>::template value<may_be_far>(widen(x + i), offsets + i);
    if constexpr (weighted) result *= widen(cotangent + i);
    store(out + i, __builtin_convertvector(result, Floats));
  }
}

template <class F, bool weighted>
void block(const float* x, const float* cotangent, float* out) {
  alignas(64) std::uint32_t offsets[kBlock];
  std::uint32_t last = 0;
  for (int i = 0; i < kBlock; ++i) {
    offsets[i] = cubic_offset(x[i]);
    last = maximum(last, offsets[i]);
  }
  if (last < cubic_offset(kFar)) {
    narrow_loop<F, weighted, false>(x, offsets, cotangent, out);
  } else {
    narrow_loop<F, weighted, true>(x, offsets, cotangent, out);
  }
}

template <class F, bool weighted>
void block(const double* x, const double* cotangent, double* out) {
  using Steps = Wide<F, Lanes>;
  alignas(64) std::uint64_t offsets[kBlock];
  alignas(64) double from_centre[kBlock], heads[kBlock], rests[kBlock];
  for (int i = 0; i < kBlock; i += kStep) {
    const auto place = Steps::locate(load<Real>(x + i));
    store(offsets + i, place.offset);
    store(from_centre + i, place.from_centre);
  }
  for (int i = 0; i < kBlock; i += kStep) {
    const auto piece = Steps::piece(offsets + i, load<Real>(from_centre + i));
    store(heads + i, piece.head);
    store(rests + i, piece.rest);
  }
  for (int i = 0; i < kBlock; i += kStep) {
    const typename Steps::Split piece{load<Real>(heads + i), load<Real>(rests + i)};
    if constexpr (weighted) {
      store(out + i, Steps::weighted(load<Real>(x + i), piece, load<Real>(cotangent + i)));
    } else {
      store(out + i, Steps::value(load<Real>(x + i), piece));
    }
  }
}

#ifdef __AVX512F__
// A value's own size chooses its method, so its bits do not depend on its neighbours.
template <class F, class T>
void value_block(const T* x, const T*, T* out) {
  using V = Vec<T>;
  using Near = Permuted<F, T>;
  // Magnitudes order as their bits do, with NaN last.
  const auto size_at = [x](int i) { return (Mask<V>)absolute(load<V>(x + i)); };
  const auto limit = (Mask<V>)splat<V>(kPermutedLimit);
  Mask<V> largest{};
  for (int i = 0; i < kBlock; i += kLanes<T>) largest = maximum(largest, size_at(i));

  const bool mixed = any_lane(largest >= limit);
  alignas(64) T others[kBlock];
  if (mixed) {
    Mask<V> least = largest;
    for (int i = 0; i < kBlock; i += kLanes<T>) least = minimum(least, size_at(i));
    if (!any_lane(least < limit)) return block<F, false>(x, nullptr, out);
    block<F, false>(x, nullptr, others);
  }
#pragma GCC unroll 1
  for (int first = 0; first < kBlock; first += Near::kWays * kLanes<T>) {
    V values[Near::kWays];
    OPCHECK_UNROLL
    for (int way = 0; way < Near::kWays; ++way) values[way] = load<V>(x + first + way * kLanes<T>);
    Near::evaluate(values);
    OPCHECK_UNROLL
    for (int way = 0; way < Near::kWays; ++way) {
      const int i = first + way * kLanes<T>;
      store(out + i, !mixed ? values[way] : size_at(i) < limit ? values[way] : load<V>(others + i));
    }
  }
}
#else
template <class F>
void growing_block(const float* x, float* out) {
  using Table = EqualSteps<F, Lanes>;
  static std::atomic<const Table*> slot;
  const Table& table = build_once(slot, [](Table& empty) {
    empty.fill([](const double* nodes, double* values, Index count) {
      evaluate<double>(std::is_same_v<F, I0> ? Operator::kI0 : Operator::kI1, nodes, nullptr,
                       values, count);
    });
  });
  alignas(64) std::int32_t offsets[kBlock];
  alignas(64) float sizes[kBlock];
  for (int i = 0; i < kBlock; i += kLanes<float>)
    Table::locate(load<Vec<float> >(x + i), sizes + i, offsets + i);
  for (int i = 0; i < kBlock; i += kStep) {
    Floats result = __builtin_convertvector(table.value(widen(sizes + i), offsets + i), Floats);
    if constexpr (F::symmetry == Symmetry::kOdd) result = copy_sign(result, load<Floats>(x + i));
    store(out + i, result);
  }
}

template <class F, class T>
void value_block(const T* x, const T*, T* out) {
  if constexpr (F::grows && std::is_same_v<T, float>) {
    growing_block<F>(x, out);
  } else {
    block<F, false>(x, nullptr, out);
  }
}
#endif

template <class T, class F, class Slope>
BlockKernel<T> value_or_slope(bool slope) {
  return slope ? BlockKernel<T>{block<Slope, true>} : value_block<F, T>;
}

template <class T>
BlockKernel<T> block_kernel(Operator op, bool slope) {
  if (op == Operator::kI0) return value_or_slope<T, I0, I0Slope>(slope);
  if (op == Operator::kI0e) return value_or_slope<T, I0e, I0eSlope>(slope);
  if (op == Operator::kI1) return value_or_slope<T, I1, I1Slope>(slope);
  return value_or_slope<T, I1e, I1eSlope>(slope);
}

template <class From, class To>
void copy(const From* from, To* to, int count) {
  if constexpr (std::is_same_v<From, To>) {
    std::copy_n(from, count, to);
  } else {
    int i = 0;
#ifdef __F16C__
    if constexpr (std::is_same_v<From, Float16>) {
      for (; i + 8 <= count; i += 8) {
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)(from + i))));
      }
    } else if constexpr (std::is_same_v<To, Float16>) {
      for (; i + 8 <= count; i += 8) {
        const __m128i halves =
            _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((__m128i*)(to + i), halves);
      }
    }
#endif
    for (; i < count; ++i) convert(from[i], to[i]);
  }
}

template <class Working, class T>
void in_blocks(BlockKernel<Working> kernel, const T* x, const T* cotangent, T* out, Index count) {
  Index done = 0;
  if constexpr (std::is_same_v<T, Working>) {
    for (; done + kBlock <= count; done += kBlock) {
      kernel(x + done, cotangent ? cotangent + done : nullptr, out + done);
    }
  }
  // A partial block runs the same code, so a value's bits do not depend on where it stands.
  alignas(64) Working values[kBlock] = {}, weights[kBlock] = {}, results[kBlock];
  for (; done < count; done += kBlock) {
    const int length = minimum<Index>(count - done, kBlock);
    copy(x + done, values, length);
    if (cotangent) copy(cotangent + done, weights, length);
    kernel(values, weights, results);
    copy(results, out + done, length);
  }
}

// Every result of one function in a 16-bit type, by the bits of its argument.
template <class T>
const std::array<T, 1 << 16>& results_of(Operator op) {
  using Table = std::array<T, 1 << 16>;
  static std::atomic<const Table*> slots[4];
  return build_once(slots[static_cast<int>(op)], [op](Table& table) {
    for (std::size_t i = 0; i < table.size(); ++i) table[i].bits = static_cast<std::uint16_t>(i);
    in_blocks<float, T>(block_kernel<float>(op, false), table.data(), nullptr, table.data(),
                        table.size());
  });
}

}  // namespace

template <class T>
void evaluate(Operator op, const T* x, const T* cotangent, T* out, Index count) {
  if constexpr (sizeof(T) == 2) {
    // A shorter array would not repay bringing the table into the cache.
    constexpr Index kLeastLookedUp = 1 << 14;
    if (!cotangent && count >= kLeastLookedUp) {
      const T* const results = results_of<T>(op).data();
#pragma GCC unroll 8
      for (Index i = 0; i < count; ++i) out[i] = results[x[i].bits];
      return;
    }
  }
  using Working = std::conditional_t<std::is_same_v<T, double>, double, float>;
  in_blocks(block_kernel<Working>(op, cotangent != nullptr), x, cotangent, out, count);
}

void second_derivative(Operator op, const double* x, const double* weight, double* out,
                       Index count) {
  // In the order of Operator.
  constexpr BlockKernel<double> kernels[]{block<I0Second, true>, block<I0eSecond, true>,
                                          block<I1Second, true>, block<I1eSecond, true>};
  in_blocks(kernels[static_cast<int>(op)], x, weight, out, count);
}

template void evaluate(Operator, const double*, const double*, double*, Index);
template void evaluate(Operator, const float*, const float*, float*, Index);
template void evaluate(Operator, const Float16*, const Float16*, Float16*, Index);
template void evaluate(Operator, const BFloat16*, const BFloat16*, BFloat16*, Index);

}  // namespace opcheck::bessel::OPCHECK_ISA
