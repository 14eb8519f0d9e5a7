// Reads indices a block at a time, in loops that the compiler vectorises.
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>

#include "sparse/pattern.h"

namespace opcheck::sparse::OPCHECK_ISA {
namespace {

template <class Visitor>
auto visit_index(const Axis& axis, Index begin, Visitor visit) {
  return axis.is_int64 ? visit(static_cast<const std::int64_t*>(axis.index) + begin)
                       : visit(static_cast<const std::int32_t*>(axis.index) + begin);
}

template <class I>
bool in_range(const I* index, int size, Index extent) {
  using Bits = std::make_unsigned_t<I>;
  const Bits last = std::min<Index>(extent - 1, std::numeric_limits<I>::max());
  Bits signs = 0;
  for (int i = 0; i < size; ++i) signs |= range_signs(Bits(index[i]), last);
  return static_cast<I>(signs) >= 0;
}

void check_range(const Pattern& pattern, Index begin, int size) {
  for (const Axis& axis : pattern.axes) {
    const auto check = [&](auto* index) { return in_range(index, size, axis.extent); };
    if (!axis.compressed && !visit_index(axis, begin, check)) {
      throw_out_of_range(pattern, begin, begin + size);
    }
  }
}

// Calls visit(coordinate, end) for each slice of a compressed axis that has entries in the block.
// `from`, if given, is a slice that starts no later than the block.
template <class Visitor>
void for_each_slice(const Axis axis, Index begin, int size, Visitor visit, Index from = -1) {
  int done = 0;
  for (Index slice = from < 0 ? slice_holding(axis, begin) : from; done < size; ++slice) {
    const int end = static_cast<int>(std::min<Index>(axis[slice + 1] - begin, size));
    if (end > done) visit(slice, done = end);
  }
}

// Makes `axis` the innermost of those that number the outputs.
void append_axis(const Axis& axis, Block& block) {
  Index* const output = block.output;
  const int size = block.size;
  const Index extent = axis.extent;
  if (axis.compressed) {
    int i = 0;
    for_each_slice(axis, block.begin, size, [&](Index slice, int end) {
      for (; i < end; ++i) output[i] = output[i] * extent + slice;
    });
  } else {
    visit_index(axis, block.begin, [=](auto* index) {
      for (int i = 0; i < size; ++i) output[i] = output[i] * extent + index[i];
    });
  }
}

// `output` may be the block's own.
template <class I>
void find_runs(const I* output, Block& block) {
  const int size = block.size;
  std::uint8_t ends_run[Block::kCapacity] = {};
  for (int i = 0; i < size - 1; ++i) ends_run[i] = output[i] != output[i + 1];
  ends_run[size - 1] = 1;

  int runs = 0;
  for (int start = 0; start < size; start += 64) {
    std::uint64_t bits = 0;
    for (int word = 0; word < 8; ++word) {
      std::uint64_t flags;
      std::memcpy(&flags, ends_run + start + 8 * word, sizeof flags);
      if constexpr (std::endian::native == std::endian::big) flags = __builtin_bswap64(flags);
      // The product gathers the lowest bit of each byte in the top byte.
      bits |= (flags * 0x0102040810204080u >> 56) << 8 * word;
    }
    for (; bits; bits &= bits - 1) {
      const int last = start + std::countr_zero(bits);
      block.output[runs] = output[last];
      block.run_end[runs++] = last + 1;
    }
  }
  block.runs = runs;
}

// Sets ascends[i] if entry begin + i + 1 comes after entry begin + i.
void compare_neighbours(const Pattern& pattern, Index begin, int size, std::uint8_t* ascends) {
  std::memset(ascends, 0, size);
  for (auto axis = pattern.axes.rbegin(); axis != pattern.axes.rend(); ++axis) {
    if (axis->compressed) continue;
    visit_index(*axis, begin, [=](auto* __restrict index) {
      for (int i = 0; i < size; ++i) {
        ascends[i] = (index[i + 1] > index[i]) | ((index[i + 1] == index[i]) & ascends[i]);
      }
    });
  }
  for (const Axis& axis : pattern.axes) {
    if (!axis.compressed) continue;
    for_each_slice(axis, begin, size + 1, [&](Index, int end) {
      if (end <= size) ascends[end - 1] = 1;
    });
  }
}

}  // namespace

void read_block(const Pattern& pattern, Block& block) {
  const int size = block.size;
  check_range(pattern, block.begin, size);
  const Axis* last_kept = nullptr;
  int kept = 0;
  for (const Axis& axis : pattern.axes) {
    if (axis.kept) last_kept = &axis, ++kept;
  }

  // The last block's final slice spares a search.
  const Index last_slice = block.runs > 0 ? block.output[block.runs - 1] : -1;
  block.runs = 0;
  if (kept == 0) {
    block.runs = 1, block.output[0] = 0, block.run_end[0] = size;
  } else if (kept > 1) {
    std::fill_n(block.output, size, 0);
    for (const Axis& axis : pattern.axes) {
      if (axis.kept) append_axis(axis, block);
    }
    if (has_long_runs(block.output, size)) find_runs(block.output, block);
  } else if (last_kept->compressed) {
    int runs = 0;
    for_each_slice(
        *last_kept, block.begin, size,
        [&](Index slice, int end) {
          block.output[runs] = slice;
          block.run_end[runs++] = end;
        },
        last_slice);
    block.runs = runs;
  } else {
    visit_index(*last_kept, block.begin, [&](auto* index) {
      if (has_long_runs(index, size)) return find_runs(index, block);
      std::copy_n(index, size, block.output);
    });
  }
}

bool is_canonical(const Pattern& pattern) {
  bool canonical = true;
  for (Index begin = 0; begin < pattern.count; begin += Block::kCapacity) {
    const Index left = pattern.count - begin;
    check_range(pattern, begin, static_cast<int>(std::min<Index>(Block::kCapacity, left)));
    if (!canonical) continue;
    const int pairs = static_cast<int>(std::min<Index>(Block::kCapacity, left - 1));
    std::uint8_t ascends[Block::kCapacity];
    compare_neighbours(pattern, begin, pairs, ascends);
    canonical = std::memchr(ascends, 0, pairs) == nullptr;
  }
  return canonical;
}

}  // namespace opcheck::sparse::OPCHECK_ISA
