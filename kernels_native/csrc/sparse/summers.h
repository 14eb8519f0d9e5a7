// Adds blocks of floats to their running sums on the host, and bounds the error made on the way.
//
// `scatter` takes an output for each entry, and `add_runs` takes runs of entries with one output.
// Both read whole groups of terms, and call `before(i)` ahead of the group that starts at entry i.
// Maxima ignore NaN: a NaN term makes a NaN sum, whether or not duplicates are merged.
#pragma once

#include <bit>

#include "common/prefetch.h"
#include "sparse/arithmetic.h"
#include "sparse/pattern.h"

namespace opcheck::sparse {
inline namespace OPCHECK_TARGET {

using Doubles = Vec<double>;
inline constexpr int kStep = kLanes<double>;
inline constexpr int kRunGroup = 2 * kStep;
// Scattered sums are mostly scalar work, which 64-byte instructions would slow down.
template <class T>
using Narrow = Vec<T, std::min(OPCHECK_VECTOR_BYTES, 32) / sizeof(T)>;
inline constexpr int kGroup = kWidth<Narrow<float>>;
inline constexpr double kDoubleEps = std::numeric_limits<double>::epsilon();

// A sum starts from -0.0, and no term is -0.0, so the sign tells whether it has had an entry.
inline constexpr double kUntouched = -0.0;
inline bool differs_from_untouched(double sum) {
  return std::bit_cast<std::uint64_t>(sum) != std::bit_cast<std::uint64_t>(kUntouched);
}

template <class V = Doubles, class T>
OPCHECK_INLINE V load_doubles(const T* from) {
  if constexpr (std::is_same_v<T, double>) {
    return load<V>(from);
    // GCC would convert half a register at a time.
#ifdef __AVX512F__
  } else if constexpr (sizeof(V) == 64) {
    return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#endif
#ifdef __AVX2__
  } else if constexpr (sizeof(V) == 32) {
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#endif
  } else {
    return __builtin_convertvector(load<Vec<float, kWidth<V>>>(from), V);
  }
}

// How many entries ahead `scatter` asks for a running sum; it reads that many outputs past its end.
inline constexpr int kSumsAhead = Block::kSpare;
// The same for the arrays that are read in order.
inline constexpr int kStreamsAhead = 192;

// What is read once should not push the running sums out of the second-level cache. Saying so
// helps on an EPYC with AVX2, and takes up to twice as long on a Xeon with AVX-512.
template <class T>
OPCHECK_INLINE void prefetch_stream(const T* array, Index entry) {
  prefetch<(OPCHECK_VECTOR_BYTES < 64)>(array, entry + kStreamsAhead);
}

template <class Sum>
bool fits_cache(Index outputs) {
  return outputs <= level_2_cache_bytes() / Index{sizeof(Sum)};
}

// Without this, the bookkeeping on each entry leaves room for few cache misses at a time.
// Sums that stay in the second-level cache are quicker to add with no prefetch.
template <class Sum, class I, class T>
OPCHECK_INLINE void prefetch_group(const Sum* sums, bool cached, const I* outputs, const T* terms) {
  prefetch_stream(terms, 0);
  if (cached) return;
#pragma GCC unroll 16
  for (int i = 0; i < kGroup; ++i) prefetch(sums, outputs[kSumsAhead + i]);
}

// Calls add(even, odd) with the terms [begin, end), padded with zeros.
template <class T, class Before, class Adder>
OPCHECK_INLINE void feed_run(const T* terms, int begin, int end, const Before& before, Adder add) {
  for (; end - begin > kRunGroup; begin += kRunGroup) {
    before(begin);
    add(load_doubles(terms + begin), load_doubles(terms + begin + kStep));
  }
  before(begin);
  Doubles lane;
  for (int i = 0; i < kStep; ++i) lane[i] = i;
  const Doubles left = splat<Doubles>(end - begin);
  const Doubles even = load_doubles(terms + begin), odd = load_doubles(terms + begin + kStep);
  add(lane < left ? even : Doubles{}, lane + kStep < left ? odd : Doubles{});
}

template <class V>
OPCHECK_INLINE Compensated<double> sum_lanes(Compensated<V> lanes) {
  if constexpr (kIsVec<V>) {
    using Half = Compensated<decltype(half_of(lanes.sum, 0))>;
    Half low{half_of(lanes.sum, 0), half_of(lanes.shed, 0)};
    low.add(Half{half_of(lanes.sum, 1), half_of(lanes.shed, 1)});
    return sum_lanes(low);
  } else {
    return lanes;
  }
}

template <class V>
OPCHECK_INLINE void reach(V& peak, V value) {
  peak = maximum(absolute(value), peak);
}

template <class V>
OPCHECK_INLINE Lane<V> largest_lane(V lanes) {
  return fold_lanes(lanes, [](auto a, auto b) { return maximum(a, b); });
}

template <class T>
class Summer;

template <>
class Summer<float> {
 public:
  using Sum = double;
  static Sum start() { return kUntouched; }
  static bool is_touched(Sum sum) { return differs_from_untouched(sum); }
  static float total(Sum sum) { return static_cast<float>(sum + 0.0); }

  Summer(Sum* sums, Index outputs) : sums_(sums), cached_(fits_cache<Sum>(outputs)) {}

  // Says where the terms of the next block lie, in case `slack` needs another look at them.
  void watch(const float* terms, int size) { spans_.push_back({terms, size, 0}); }

  template <class I, class Before>
  void scatter(const I* outputs, const float* terms, int size, const Before& before) {
    Sum* const sums = sums_;
    Smallest<Narrow<float>> smallest;
    Vec<double, 2> peaks[2] = {};
    for (int group = 0; group < size; group += kGroup) {
      before(group);
      prefetch_group(sums, cached_, outputs + group, terms + group);
      smallest.see(terms + group);
      double widened[kGroup];
      store(widened, load_doubles<Narrow<double>>(terms + group) + 0.0);
      store(widened + kGroup / 2, load_doubles<Narrow<double>>(terms + group + kGroup / 2) + 0.0);
#pragma GCC unroll 16
      for (int i = 0; i < kGroup; i += 2) {
        const double first = sums[outputs[group + i]] += widened[i];
        const double second = sums[outputs[group + i + 1]] += widened[i + 1];
        reach(peaks[i / 2 % 2], Vec<double, 2>{first, second});
      }
    }
    reach(peak_, largest_lane(maximum(peaks[0], peaks[1])));
    spans_.back().smallest = smallest.value();
  }

  template <class Before>
  void add_runs(const Block& block, const float* terms, const Before& before) {
    Sum* const sums = sums_;
    Smallest<Vec<float>> smallest;
    Vec<float> largest{};
    const auto see = [&](int i) {
      before(i);
      smallest.see(terms + i);
      reach(largest, load<Vec<float>>(terms + i));
    };
    double peak = peak_;
    int longest = 0;
    for (int run = 0, begin = 0; run < block.runs; begin = block.run_end[run++]) {
      Doubles even{}, odd{};
      feed_run(terms, begin, block.run_end[run], see,
               [&](Doubles a, Doubles b) { even += a, odd += b; });
      const double sum = fold_lanes(even + odd, [](auto a, auto b) { return a + b; });
      reach(peak, sums[block.output[run]] += sum);
      longest = std::max(longest, block.run_end[run] - begin);
    }
    peak_ = maximum(peak, static_cast<double>(largest_lane(largest)) * longest);
    spans_.back().smallest = smallest.value();
  }

  // A term is the difference of two partial sums.
  double largest_term() const { return 2 * peak_; }

  // Up to the peak, every multiple of its last place is a double, so terms that are such multiples
  // add exactly. Each smaller term can cause roundings at ever higher places, which together are
  // worth less than that last place.
  double slack() const {
    const double last_place = peak_ * kDoubleEps;
    const double small = last_place * (2.0 / std::numeric_limits<float>::epsilon());
    Index small_terms = 0;
    for (const Span& span : spans_) {
      if (span.smallest >= small) continue;
      int found = 0;
      for (int i = 0; i < span.size; ++i) {
        found += (span.terms[i] != 0) & (absolute(span.terms[i]) < small);
      }
      small_terms += found;
    }
    return last_place * small_terms;
  }

 private:
  struct Span {
    const float* terms;
    int size;
    float smallest;
  };

  // The least magnitude but zero. Magnitudes order as their bits do, and subtracting 1 from those
  // sends zero to the top.
  template <class V>
  struct Smallest {
    using Bits = Vec<std::uint32_t, kWidth<V>>;
    Bits least = splat<Bits>(std::bit_cast<std::uint32_t>(HUGE_VALF) - 1);

    OPCHECK_INLINE void see(const float* group) {
      least = minimum((Bits)absolute(load<V>(group)) - 1, least);
    }
    float value() const {
      return std::bit_cast<float>(fold_lanes(least, [](auto a, auto b) { return minimum(a, b); }) +
                                  1);
    }
  };

  Sum* sums_;
  bool cached_;
  // No partial sum has been larger.
  double peak_ = 0;
  std::vector<Span> spans_;
};

template <>
class Summer<double> {
 public:
  using Sum = Compensated<double>;
  static Sum start() { return {kUntouched, 0}; }
  static bool is_touched(Sum sum) { return differs_from_untouched(sum.sum); }
  static double total(Sum sum) { return sum.total(); }

  Summer(Sum* sums, Index outputs)
      : sums_(sums), cached_(fits_cache<Sum>(outputs)), crowded_(outputs < kLeastApart) {}

  void watch(const double*, int) {}

  template <class I, class Before>
  void scatter(const I* outputs, const double* terms, int size, const Before& before) {
    Sum* const sums = sums_;
    using V = Narrow<double>;
    V largest{}, sheds{};
    for (int group = 0; group < size; group += kGroup) {
      before(group);
      prefetch_group(sums, cached_, outputs + group, terms + group);
      OPCHECK_UNROLL
      for (int i = group; i < group + kGroup; i += kWidth<V>) {
        const V lanes = load<V>(terms + i) + 0.0;
        reach(largest, lanes);
        reach(sheds, add_apart(sums, outputs + i, lanes));
      }
    }
    account(size, largest_lane(largest), largest_lane(sheds));
  }

  template <class Before>
  void add_runs(const Block& block, const double* terms, const Before& before) {
    Sum* const sums = sums_;
    Doubles largest{};
    double shed = 0;
    int longest = 0;
    for (int run = 0, begin = 0; run < block.runs; begin = block.run_end[run++]) {
      Compensated<Doubles> lanes{};
      feed_run(terms, begin, block.run_end[run], before, [&](Doubles a, Doubles b) {
        lanes.add(a), lanes.add(b);
        reach(largest, a), reach(largest, b);
      });
      Sum& sum = sums[block.output[run]];
      sum.add(sum_lanes(lanes));
      reach(shed, sum.shed);
      longest = std::max(longest, block.run_end[run] - begin);
    }
    // Within a run of n, each term sheds at most eps/2 of a partial sum of at most n terms.
    const double term = largest_lane(largest);
    account(block.size, term, shed + longest * longest * kDoubleEps * term);
  }

  double largest_term() const { return largest_term_; }
  double slack() const { return slack_; }

 private:
  // With fewer outputs, two lanes meet so often that the test for it is mispredicted.
  static constexpr Index kLeastApart = 64;

  // Adds each lane to its own output, and returns what those have shed. Compensation takes seven
  // additions, so they share registers unless two lanes have the same output.
  template <class I, class V>
  OPCHECK_INLINE V add_apart(Sum* sums, const I* outputs, V terms) const {
    using Pair = Vec<double, 2>;
    V sheds;
    if constexpr (kWidth<V> == 4) {
      const auto places = load<Vec<I, 4>>(outputs);
      const auto equal = (places == pick_lanes<1, 2, 3, 0>(places, places)) |
                         (places == pick_lanes<2, 3, 0, 1>(places, places));
      if (__builtin_expect(!(crowded_ || any_lane(equal)), true)) {
        double* at[4];
        OPCHECK_UNROLL
        for (int i = 0; i < 4; ++i) at[i] = &sums[outputs[i]].sum;
        const V even = join(load<Pair>(at[0]), load<Pair>(at[2]));
        const V odd = join(load<Pair>(at[1]), load<Pair>(at[3]));
        Compensated<V> lanes{pick_lanes<0, 4, 2, 6>(even, odd), pick_lanes<1, 5, 3, 7>(even, odd)};
        lanes.add(terms);
        const V updated[]{pick_lanes<0, 4, 2, 6>(lanes.sum, lanes.shed),
                          pick_lanes<1, 5, 3, 7>(lanes.sum, lanes.shed)};
        OPCHECK_UNROLL
        for (int i = 0; i < 4; ++i) store(at[i], half_of(updated[i % 2], i / 2));
        return lanes.shed;
      }
    }
    OPCHECK_UNROLL
    for (int i = 0; i < kWidth<V>; ++i) {
      sums[outputs[i]].add(terms[i]);
      sheds[i] = sums[outputs[i]].shed;
    }
    return sheds;
  }

  template <class Pair>
  static OPCHECK_INLINE auto join(Pair low, Pair high) {
#ifdef __AVX2__
    return (Vec<double, 4>)_mm256_set_m128d(high, low);
#else
    return Vec<double, 4>{low[0], low[1], high[0], high[1]};
#endif
  }

  // Only adding up what was shed rounds: by eps/2 of the most shed, at most four times an entry.
  void account(int entries, double largest_term, double most_shed) {
    reach(largest_term_, largest_term);
    slack_ += 2 * entries * kDoubleEps * most_shed;
  }

  Sum* sums_;
  bool cached_, crowded_;
  double largest_term_ = 0, slack_ = 0;
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::sparse
