// Sums of floats in one pass over unsorted entries: float in double, and double with compensation.
//
// Finding duplicates would take ten times as long as the sum. They matter only if they overflow
// when merged, or if they are so large that the other terms are rounded away before they cancel. So
// the pass also bounds its own rounding error (the slack), and vouches for a sum only if nothing
// was near overflow and the slack is at most eps/2 of it. The caller merges the entries of the
// others.
#include "common/buffer.h"
#include "common/parallel.h"
#include "sparse/kernels.h"
#include "sparse/summers.h"

namespace opcheck::sparse::OPCHECK_ISA {
namespace {

// Checks a group of entries on every axis. Scattered sums mostly wait for the cache, and work that
// is mixed in with them costs nothing.
template <class I>
class GroupCheck {
 public:
  explicit GroupCheck(const Pattern& pattern) : pattern_(pattern) {
    for (const Axis& axis : pattern.axes) {
      if (axis.compressed) continue;
      const Index last = std::min<Index>(axis.extent - 1, std::numeric_limits<I>::max());
      axes_.push_back({static_cast<const Bits*>(axis.index), static_cast<Bits>(last)});
    }
  }

  OPCHECK_INLINE void operator()(Index entry) const {
    using V = Narrow<Bits>;
    V signs{};
    for (const auto [index, last] : axes_) {
      prefetch_stream(index, entry);
      for (int i = 0; i < kGroup; i += kWidth<V>) {
        signs |= range_signs(load<V>(index + entry + i), splat<V>(last));
      }
    }
    if (any_lane((Narrow<I>)signs < 0)) throw_out_of_range(pattern_, entry, entry + kGroup);
  }

 private:
  using Bits = std::make_unsigned_t<I>;
  struct Limited {
    const Bits* index;
    Bits last;
  };
  const Pattern& pattern_;
  std::vector<Limited> axes_;
};

// The axis whose indices are the outputs as they stand, if all indices have its width.
const Axis* output_axis(const Pattern& pattern) {
  const Axis* found = nullptr;
  for (const Axis& axis : pattern.axes) {
    if (axis.kept && (found || axis.compressed)) return nullptr;
    if (axis.kept) found = &axis;
  }
  for (const Axis& axis : pattern.axes) {
    if (found && !axis.compressed && axis.is_int64 != found->is_int64) return nullptr;
  }
  return found;
}

// Asks for the indices and values of the next block while the runs of this one are summed.
template <class T>
class Lookahead {
 public:
  Lookahead(const Pattern& pattern, const T* values, Index begin) {
    const auto address = [&](const void* array, Index width) {
      return reinterpret_cast<std::uintptr_t>(array) + (begin + Block::kCapacity) * width;
    };
    std::fill_n(streams_, kStreams, Stream{address(values, sizeof(T)), sizeof(T)});
    int count = 1;
    for (const Axis& axis : pattern.axes) {
      const std::uintptr_t width = axis.is_int64 ? 8 : 4;
      if (!axis.compressed && count < kStreams)
        streams_[count++] = {address(axis.index, width), width};
    }
  }

  OPCHECK_INLINE void operator()(int entry) const {
    for (const Stream& stream : streams_) {
      __builtin_prefetch(reinterpret_cast<const void*>(stream.start + entry * stream.width));
    }
  }

 private:
  // Further axes are left to the processor's own prefetching.
  static constexpr int kStreams = 3;
  struct Stream {
    std::uintptr_t start, width;
  } streams_[kStreams];
};

template <class T>
void add_block(const Pattern& pattern, Block& block, const T* values, Summer<T>& summer) {
  const Lookahead<T> lookahead(pattern, values, block.begin);
  read_block(pattern, block);
  const T* terms = values + block.begin;
  summer.watch(terms, block.size);
  // The summers load whole groups, which at the end of the array would read past it.
  T padded[Block::kCapacity + kRunGroup];
  if (block.size < Block::kCapacity || pattern.count - block.begin < block.size + kRunGroup) {
    std::fill_n(std::copy_n(terms, block.size, padded), kRunGroup, T{0});
    terms = padded;
  }
  if (block.runs > 0) return summer.add_runs(block, terms, lookahead);
  const int size = static_cast<int>(ceil_div(block.size, kGroup)) * kGroup;
  std::fill(block.output + block.size, block.output + size + kSumsAhead, block.output[0]);
  summer.scatter(block.output, terms, size, lookahead);
}

template <class T, class I>
void add_share(const Pattern& pattern, const Share& share, const I* outputs, const T* values,
               Summer<T>& summer) {
  const GroupCheck<I> check(pattern);
  Block block;
  for (block.begin = share.begin; block.begin < share.end; block.begin += Block::kCapacity) {
    const Index begin = block.begin;
    block.size = static_cast<int>(std::min<Index>(Block::kCapacity, share.end - begin));
    const bool far_from_end = share.end - begin >= Block::kCapacity + kSumsAhead;
    if (outputs && far_from_end && !has_long_runs(outputs + begin, block.size)) {
      summer.watch(values + begin, block.size);
      summer.scatter(outputs + begin, values + begin, block.size, [&](int i) { check(begin + i); });
    } else {
      add_block(pattern, block, values, summer);
    }
  }
}

template <class T>
void sum_share(const Pattern& pattern, const Share& share, const T* values,
               typename Summer<T>::Sum* running, T* sums, std::uint8_t* standings) {
  using Limits = std::numeric_limits<T>;
  std::fill(running + share.first_output, running + share.end_output, Summer<T>::start());
  Summer<T> summer(running, share.end_output - share.first_output);
  const Axis* const axis = output_axis(pattern);
  if (axis && axis->is_int64) {
    add_share(pattern, share, static_cast<const std::int64_t*>(axis->index), values, summer);
  } else {
    add_share(pattern, share, static_cast<const std::int32_t*>(axis ? axis->index : nullptr),
              values, summer);
  }

  // Rounding can at most double a term's effect on a sum in the dtype.
  const bool may_overflow =
      !(2 * summer.largest_term() * (share.end - share.begin) < Limits::max());
  const double least_certain = summer.slack() * (2 / Limits::epsilon());
  for (Index output = share.first_output, end = share.end_output; output < end; ++output) {
    const bool touched = Summer<T>::is_touched(running[output]);
    const T sum = Summer<T>::total(running[output]);
    sums[output] = sum;
    standings[output] = touched * (kCertain + (may_overflow | (absolute(sum) < least_certain)));
  }
}

}  // namespace

template <class T>
void sum_floats(const Pattern& pattern, const T* values, Index outputs, T* sums,
                std::uint8_t* standings) {
  const Buffer<typename Summer<T>::Sum> running(outputs);
  const std::vector<Share> shares = shares_of(pattern, outputs);
  parallel_for(shares.size(), 1, [&](Index begin, Index end) {
    for (Index share = begin; share < end; ++share) {
      sum_share(pattern, shares[share], values, running.data(), sums, standings);
    }
  });
}

template void sum_floats(const Pattern&, const float*, Index, float*, std::uint8_t*);
template void sum_floats(const Pattern&, const double*, Index, double*, std::uint8_t*);

}  // namespace opcheck::sparse::OPCHECK_ISA
