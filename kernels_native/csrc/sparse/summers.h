// Adds blocks of floats to their running sums on the host, and bounds the error made on the way.
//
// `scatter` takes an output for each entry, and `add_runs` takes runs of entries with one output.
// Both read whole groups of terms, and call `before(i)` ahead of the group that starts at entry i.
// Maxima ignore NaN: a NaN term makes a NaN sum, whether or not duplicates are merged.
#pragma once

#include <bit>

#include "sparse/arithmetic.h"
#include "sparse/pattern.h"

namespace opcheck::sparse {
inline namespace OPCHECK_TARGET {

using Doubles = Vec<double>;
inline constexpr int kStep = kLanes<double>;
inline constexpr int kGroup = 2 * kStep;
inline constexpr double kDoubleEps = std::numeric_limits<double>::epsilon();

// A sum starts from -0.0, and no term is -0.0, so the sign tells whether it has had an entry.
inline constexpr double kUntouched = -0.0;
inline bool differs_from_untouched(double sum) {
  return std::bit_cast<std::uint64_t>(sum) != std::bit_cast<std::uint64_t>(kUntouched);
}

template <class T>
OPCHECK_INLINE Doubles load_doubles(const T* from) {
  Doubles lanes;
  for (int i = 0; i < kStep; ++i) lanes[i] = from[i];
  return lanes;
}

// How many entries ahead `scatter` asks for a running sum; it reads that many outputs past its end.
inline constexpr int kSumsAhead = Block::kSpare;
// The same for the arrays that are read in order.
inline constexpr int kStreamsAhead = 192;

// The element need not exist: a prefetch cannot fault, and the address is made without a pointer.
// What is read once should not push the running sums out of the second-level cache.
template <bool kReadOnce = true, class T>
OPCHECK_INLINE void prefetch(const T* array, Index index) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(array) + index * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kReadOnce ? 0 : 3);
}

// Without this, the bookkeeping on each entry leaves room for few cache misses at a time.
template <class Sum, class I, class T>
OPCHECK_INLINE void prefetch_group(const Sum* sums, const I* outputs, const T* terms) {
  prefetch(terms, kStreamsAhead);
#pragma GCC unroll 16
  for (int i = 0; i < kGroup; ++i) prefetch<false>(sums, outputs[kSumsAhead + i]);
}

// Calls add(even, odd) with the terms [begin, end), padded with zeros.
template <class T, class Before, class Adder>
OPCHECK_INLINE void feed_run(const T* terms, int begin, int end, const Before& before, Adder add) {
  for (; end - begin > kGroup; begin += kGroup) {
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
OPCHECK_INLINE auto half_of(V lanes, int which) {
  std::conditional_t<kWidth<V> == 2, Lane<V>, Vec<Lane<V>, kWidth<V> / 2>> half;
  std::memcpy(&half, reinterpret_cast<const char*>(&lanes) + which * sizeof half, sizeof half);
  return half;
}

template <class V, class Combine>
OPCHECK_INLINE Lane<V> fold_lanes(V lanes, Combine combine) {
  if constexpr (kIsVec<V>) {
    return fold_lanes(combine(half_of(lanes, 0), half_of(lanes, 1)), combine);
  } else {
    return lanes;
  }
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

// The largest magnitude of many scalars. `absolute` would load its mask for each of them, and the
// scattered sums are short of loads. Even and odd entries have chains of their own.
struct Extent {
  double high[2] = {}, low[2] = {};

  OPCHECK_INLINE void see(int entry, double x) {
    high[entry % 2] = maximum(x, high[entry % 2]);
    low[entry % 2] = minimum(x, low[entry % 2]);
  }
  double magnitude() const { return std::max({high[0], high[1], -low[0], -low[1]}); }
};

template <class T>
class Summer;

template <>
class Summer<float> {
 public:
  using Sum = double;
  static Sum start() { return kUntouched; }
  static bool is_touched(Sum sum) { return differs_from_untouched(sum); }
  static float total(Sum sum) { return static_cast<float>(sum + 0.0); }

  explicit Summer(Sum* sums) : sums_(sums) {}

  // Says where the terms of the next block lie, in case `slack` needs another look at them.
  void watch(const float* terms, int size) { spans_.push_back({terms, size, 0}); }

  template <class I, class Before>
  void scatter(const I* outputs, const float* terms, int size, const Before& before) {
    Sum* const sums = sums_;
    Smallest smallest;
    Extent partial_sums;
    for (int group = 0; group < size; group += kGroup) {
      before(group);
      prefetch_group(sums, outputs + group, terms + group);
      smallest.see(terms + group);
      double widened[kGroup];
      store(widened, load_doubles(terms + group) + 0.0);
      store(widened + kStep, load_doubles(terms + group + kStep) + 0.0);
#pragma GCC unroll 16
      for (int i = 0; i < kGroup; ++i) partial_sums.see(i, sums[outputs[group + i]] += widened[i]);
    }
    reach(peak_, partial_sums.magnitude());
    spans_.back().smallest = smallest.value();
  }

  template <class Before>
  void add_runs(const Block& block, const float* terms, const Before& before) {
    Sum* const sums = sums_;
    Smallest smallest;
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
  struct Smallest {
    using Bits = Vec<std::uint32_t>;
    Bits least = splat<Bits>(std::bit_cast<std::uint32_t>(HUGE_VALF) - 1);

    OPCHECK_INLINE void see(const float* group) {
      least = minimum((Bits)absolute(load<Vec<float>>(group)) - 1, least);
    }
    float value() const {
      return std::bit_cast<float>(fold_lanes(least, [](auto a, auto b) { return minimum(a, b); }) +
                                  1);
    }
  };

  Sum* sums_;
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

  explicit Summer(Sum* sums) : sums_(sums) {}

  void watch(const double*, int) {}

  template <class I, class Before>
  void scatter(const I* outputs, const double* terms, int size, const Before& before) {
    Sum* const sums = sums_;
    Doubles largest{};
    Extent sheds;
    for (int group = 0; group < size; group += kGroup) {
      before(group);
      prefetch_group(sums, outputs + group, terms + group);
      double copies[kGroup];
      for (int i = 0; i < kGroup; i += kStep) {
        const Doubles lanes = load<Doubles>(terms + group + i) + 0.0;
        reach(largest, lanes);
        store(copies + i, lanes);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kGroup; ++i) {
        Sum& sum = sums[outputs[group + i]];
        sum.add(copies[i]);
        sheds.see(i, sum.shed);
      }
    }
    account(size, largest_lane(largest), sheds.magnitude());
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
  // Only adding up what was shed rounds: by eps/2 of the most shed, at most four times an entry.
  void account(int entries, double largest_term, double most_shed) {
    reach(largest_term_, largest_term);
    slack_ += 2 * entries * kDoubleEps * most_shed;
  }

  Sum* sums_;
  double largest_term_ = 0, slack_ = 0;
};

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::sparse
