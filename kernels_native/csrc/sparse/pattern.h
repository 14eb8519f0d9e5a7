// Where the stored entries of a sparse array lie, and how kernels walk over them.
#pragma once

#include <algorithm>
#include <vector>

#include "common/isa.h"
#include "common/macros.h"

namespace opcheck::sparse {

struct Axis {
  // A coordinate for each entry. A compressed axis has `extent + 1` pointers instead: the entries
  // from index[i] up to index[i + 1] have the coordinate i.
  const void* index;
  bool is_int64;
  bool compressed;
  Index extent;
  // Whether a reduction keeps this axis.
  bool kept;

  Index operator[](Index i) const {
    return is_int64 ? static_cast<const std::int64_t*>(index)[i]
                    : static_cast<const std::int32_t*>(index)[i];
  }
};

// A pattern with a compressed axis has one other axis. Pointers are checked before a pattern is
// made; coordinates are checked as they are read, which spares a pass over memory.
struct Pattern {
  std::vector<Axis> axes;
  Index count;
};

// The entries [begin, end), which alone feed the outputs [first_output, end_output). Outputs are
// numbered in C order over the kept axes.
struct Share {
  Index begin, end, first_output, end_output;
};

// Divides a reduction into parts that threads can take, in a way that does not depend on how many
// threads there are. Only a compressed axis tells beforehand which entries feed which outputs.
std::vector<Share> shares_of(const Pattern& pattern, Index outputs);

// Some consecutive entries, few enough to stay in the first-level cache, and their outputs.
struct Block {
  static constexpr int kCapacity = 1024, kSpare = 16;

  Index begin;
  int size;
  // If 0, entry i goes to output[i]. Otherwise the entries up to run_end[0] go to output[0], those
  // from there up to run_end[1] to output[1], and so on.
  int runs = 0;
  // The spare room lets a kernel look ahead without a test for the end.
  alignas(64) Index output[kCapacity + kSpare];
  int run_end[kCapacity];
};

// These throw std::out_of_range for a coordinate outside its axis. `read_block` fills in a block
// whose `begin` and `size` are set, and which is new or held earlier entries of the pattern.
// `is_canonical` tells whether the entries are in strictly ascending order (by the compressed axis
// first), so that there is no duplicate.
OPCHECK_DECLARE_PER_ISA(void read_block(const Pattern& pattern, Block& block);
                        bool is_canonical(const Pattern& pattern);)

inline namespace OPCHECK_TARGET {

// Has its top bit set if the index is out of range: that of a negative index, or of the distance to
// `last` from one above it. Bits is unsigned, or a vector of such.
template <class Bits>
OPCHECK_INLINE Bits range_signs(Bits index, Bits last) {
  return index | (last - index);
}

// Judges from the first entries whether runs are long enough to beat taking an entry at a time.
template <class I>
bool has_long_runs(const I* outputs, int size) {
  constexpr int sample = 64, short_run = 8;
  if (size <= sample) return false;
  int changes = 0;
  for (int i = 0; i < sample; ++i) changes += outputs[i] != outputs[i + 1];
  return changes * short_run <= sample;
}

}  // namespace OPCHECK_TARGET

// Whether a compressed axis's pointers climb from 0 to `count`.
bool pointers_ascend(const Axis& axis, Index count);

// The coordinate of an entry on a compressed axis.
Index slice_holding(const Axis& axis, Index entry);

[[noreturn]] void throw_out_of_range(const Pattern& pattern, Index begin, Index end);

// Gives entries at the same position the same label, counting from 0, and returns how many labels
// there are; `firsts` gets the first entry with each. Labels follow the order of the positions if
// `ascending`, and else the order in which the positions first occur. No axis may be compressed.
Index label_positions(const Pattern& pattern, bool ascending, Index* labels, Index* firsts);

}  // namespace opcheck::sparse
